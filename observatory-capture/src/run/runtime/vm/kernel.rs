//! The guest's kernel: the user's, or else the host's own.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use observatory_core::model::Text;

use super::image;
use crate::{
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
            let fix =
                "name one with --kernel, or install one, as with `apt install linux-image-amd64`";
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
            Ok((path.canonicalize()?, bytes))
        };
        let (path, bytes) = read().with_context(|| format!("cannot read the kernel {name}"))?;
        ensure!(
            image::is_elf(&bytes) || image::is_bzimage(&bytes),
            "{name} is not a Linux kernel; --kernel takes an x86-64 bzImage or vmlinux"
        );
        Ok(Self { release: image::release(&bytes), path, bytes })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// For the recording, since the guest's kernel shapes what its monitor does.
    pub(crate) fn setting(&self) -> Text {
        format!("kernel={}", self.release.as_deref().unwrap_or("unknown")).into()
    }

    /// The path of this kernel as an uncompressed ELF file.
    pub(crate) fn as_elf(&self, run_dir: &RunDir) -> Result<PathBuf> {
        if image::is_elf(&self.bytes) {
            return Ok(self.path.clone());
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
