//! The stock Debian kernels that the lab boots.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::{
    arch::Arch,
    cache,
    debian::{Archive, Archives, Suite},
    process::{Run, command},
};

#[derive(Clone, Copy, ValueEnum)]
pub enum Version {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// The kernel of Debian unstable
    Newest,
}

impl Version {
    pub fn name(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Newest => "newest",
        }
    }

    fn suite(self) -> Suite {
        match self {
            Self::V6_1 => Suite::Bookworm,
            Self::V6_12 => Suite::Backports,
            Self::Newest => Suite::Sid,
        }
    }

    fn packages(self, arch: Arch, archive: &Archive) -> Result<Vec<String>> {
        let image = archive.resolve(&format!("linux-image-{}", arch.debian()), "linux-image-")?;
        Ok(match self {
            Self::V6_1 | Self::V6_12 => vec![image],
            // Its image package is empty, and depends on these.
            Self::Newest => {
                ["base", "binary", "modules"].map(|part| image.replacen("image", part, 1)).to_vec()
            }
        })
    }
}

/// An unpacked kernel package.
pub struct Kernel {
    /// Holds `boot` and `lib/modules`.
    pub root: PathBuf,
    release: String,
    suite: Suite,
    arch: Arch,
}

impl Kernel {
    pub fn fetch(version: Version, arch: Arch, archives: &mut Archives) -> Result<Self> {
        let root = cache::entry(&arch.cached(&format!("linux-{}", version.name())), |root| {
            let archive = archives.of(version.suite(), arch)?;
            for package in version.packages(arch, archive)? {
                archive.unpack(&package, root)?;
            }
            if !root.join("lib").exists() {
                symlink("usr/lib", root.join("lib"))?;
            }
            let release = release_in(root)?;
            fill_boot(root, &release)?;
            command("depmod").arg("--basedir").arg(root).arg(release).run()
        })?;
        Ok(Self { release: release_in(&root)?, suite: version.suite(), arch, root })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The kernel's map, which `observatory` makes from its debug package. That takes 6 GB for a few minutes.
    pub fn map(&self, observatory: &Path) -> Result<PathBuf> {
        let folder = cache::entry(&format!("map-{}", self.release), |folder| {
            let debug = cache::scratch()?;
            Archive::open(self.suite, self.arch)?
                .unpack(&format!("linux-image-{}-dbg", self.release), debug.path())?;
            command(observatory)
                .arg("kernel-map")
                .arg(debug.path())
                .arg("-o")
                .arg(folder.join("kernel.map"))
                .run()
        })?;
        Ok(folder.join("kernel.map"))
    }

    /// The contents of these modules and of those that they need, in the order to load them.
    pub fn modules(&self, names: &[&str]) -> Result<Vec<Vec<u8>>> {
        let plan = command("modprobe")
            .args(["--config", "/dev/null", "--set-version", &self.release, "--dirname"])
            .arg(&self.root)
            .args(["--show-depends", "--all"])
            .args(names)
            .text()?;
        let mut files = Vec::new();
        for file in plan.lines().filter_map(|line| line.trim().strip_prefix("insmod ")) {
            if !files.contains(&file) {
                files.push(file);
            }
        }
        // With --force, xz passes an uncompressed module through.
        files.iter().map(|file| command("xz").args(["-dc", "--force", file]).read()).collect()
    }
}

/// Newer packages keep these files beside the modules, and copy them to `boot` when installed.
fn fill_boot(root: &Path, release: &str) -> Result<()> {
    fs::create_dir_all(root.join("boot"))?;
    for name in ["vmlinuz", "config"] {
        let installed = root.join(format!("boot/{name}-{release}"));
        if !installed.exists() {
            fs::copy(root.join("lib/modules").join(release).join(name), installed)
                .with_context(|| format!("the packages of Linux {release} hold no {name}"))?;
        }
    }
    Ok(())
}

fn release_in(root: &Path) -> Result<String> {
    let folder = fs::read_dir(root.join("lib/modules"))?.next().context("it has no modules")??;
    Ok(folder.file_name().to_string_lossy().into_owned())
}
