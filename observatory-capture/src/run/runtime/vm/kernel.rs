//! The guest's kernel: the user's, or else the host's own.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use observatory_common::kernel::arch::by_arch;
use observatory_core::model::{Arch, Text};

use super::image;
use crate::{
    arch::ARCH,
    host,
    run::{
        runtime::{RunDir, Unavailable},
        scenario::Settings,
    },
};

/// The image that a guest with these settings boots.
pub(crate) fn choose(settings: &Settings) -> Result<PathBuf, Unavailable> {
    match &settings.kernel {
        Some(path) if path.is_file() => Ok(path.clone()),
        Some(path) => Err(Unavailable::new(
            format!("the kernel {} is not a file", path.display()),
            "check --kernel",
        )),
        None => running().or_else(newest_installed).ok_or_else(|| {
            let fix = format!(
                "name one with --kernel, or install one, as with `apt install linux-image-{}`",
                ARCH.go_name()
            );
            Unavailable::new("/boot has no kernel for the guest", fix)
        }),
    }
}

fn running() -> Option<PathBuf> {
    let release = host::kernel::release();
    let places = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    places.into_iter().map(PathBuf::from).find(|path| path.is_file())
}

fn newest_installed() -> Option<PathBuf> {
    let files = fs::read_dir("/boot").ok()?.flatten();
    let images = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"vmlinuz-"));
    images
        .map(|file| file.path())
        .max_by_key(|path| path.metadata().and_then(|it| it.modified()).ok())
}

pub(crate) struct Kernel {
    path: PathBuf,
    bytes: Vec<u8>,
    release: Option<String>,
}

impl Kernel {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let read = || -> Result<_> {
            let mut file = File::open(path)?;
            let limit = image::MAX_BYTES;
            ensure!(file.metadata()?.len() <= limit, "it is larger than {} MiB", limit >> 20);
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            if let Some(stream) = image::compressed_stream(&bytes) {
                bytes = image::unpack(stream)?;
            }
            Ok((path.canonicalize()?, bytes))
        };
        let (path, bytes) = read().with_context(|| format!("cannot read the kernel {name}"))?;
        let wanted = by_arch("an x86-64 bzImage or vmlinux", "an aarch64 Image or vmlinuz");
        let arch = image::architecture(&bytes);
        let arch =
            arch.with_context(|| format!("{name} is not a Linux kernel; --kernel takes {wanted}"))?;
        ensure!(
            arch == ARCH,
            "{name} is a kernel for {arch}, and this host is {ARCH}; --kernel takes {wanted}"
        );
        ensure!(
            arch == Arch::X86_64 || !image::is_elf(&bytes),
            "no monitor boots an ELF kernel on Arm, as {name} is; --kernel takes {wanted}"
        );
        Ok(Self { release: image::release(&bytes), path, bytes })
    }

    /// The path of a copy that is compressed only if it unpacks itself, as a bzImage does.
    pub(crate) fn as_bootable(&self, run_dir: &RunDir) -> Result<PathBuf> {
        fs::write(run_dir.path("kernel"), &self.bytes)?;
        Ok(run_dir.path("kernel"))
    }

    /// For the recording, since the guest's kernel shapes what its monitor does.
    pub(crate) fn setting(&self) -> Text {
        format!("kernel={}", self.release.as_deref().unwrap_or("unknown")).into()
    }

    /// The path of this kernel uncompressed: an ELF file on x86, and an Image on Arm.
    pub(crate) fn as_uncompressed(&self, run_dir: &RunDir) -> Result<PathBuf> {
        if !image::is_bzimage(&self.bytes) {
            return self.as_bootable(run_dir);
        }
        let elf = image::extract_elf(&self.bytes).with_context(|| {
            format!("cannot unpack {}; give --kernel a vmlinux", self.path.display())
        })?;
        fs::write(run_dir.path("vmlinux"), elf)?;
        Ok(run_dir.path("vmlinux"))
    }

    /// Its modules: beside the image, as in an unpacked package, or installed.
    pub(crate) fn modules_folder(&self) -> Option<PathBuf> {
        let release = self.release.as_ref()?;
        let roots = [self.path.ancestors().nth(2), Some(Path::new("/"))];
        let folders =
            roots.into_iter().flatten().map(|root| root.join("lib/modules").join(release));
        folders.into_iter().find(|folder| folder.join("modules.dep").is_file())
    }
}
