//! What a boot of the lab is made of.

use std::{ffi::OsStr, path::PathBuf};

use anyhow::{Result, ensure};

use super::{
    boot::Boot,
    emulator::Emulator,
    kernel::Kernel,
    runtimes::{self, Runtimes},
    userland,
};
use crate::{
    arch::Arch,
    debian::{self, Archives, Suite},
    tools::{self, Tool},
};

const TOOLS: &[Tool] =
    &[("modprobe", "kmod"), ("xz", "xz-utils"), ("apparmor_parser", "apparmor"), ("runc", "runc")];
const SYSTEMD: &[Tool] = &[("/lib/systemd/systemd", "systemd")];

/// A host folder that the lab may write to.
pub struct Share {
    pub tag: String,
    pub folder: PathBuf,
}

impl Share {
    pub fn words(&self) -> [&OsStr; 2] {
        [self.tag.as_ref(), self.folder.as_ref()]
    }
}

/// Everything that a boot needs, fetched.
pub struct Lab {
    pub boot: Boot,
    pub emulator: Emulator,
    pub kernel: Kernel,
    pub runtimes: Runtimes,
    pub busybox: PathBuf,
    /// The folder that the VM has as its root.
    pub userland: PathBuf,
}

impl Lab {
    pub fn prepare(boot: Boot) -> Result<Self> {
        Self::prepare_from(boot, &mut Archives::default())
    }

    pub fn prepare_all(boots: impl Iterator<Item = Boot>) -> Result<Vec<Self>> {
        let mut archives = Archives::default();
        boots.map(|boot| Self::prepare_from(boot, &mut archives)).collect()
    }

    fn prepare_from(boot: Boot, archives: &mut Archives) -> Result<Self> {
        let arch = boot.arch;
        ensure!(
            arch == Arch::HOST || !boot.systemd,
            "--systemd boots this machine's own; leave out --arch"
        );
        let init = if boot.systemd { SYSTEMD } else { &[] };
        tools::require(&[debian::TOOLS, TOOLS, init].concat())?;
        let busybox = runtimes::package("busybox-static", Suite::Bookworm, arch, archives)?;
        Ok(Self {
            boot,
            emulator: Emulator::fetch(arch, archives)?,
            kernel: Kernel::fetch(boot.kernel, arch, archives)?,
            runtimes: Runtimes::fetch(arch, archives)?,
            busybox: busybox.join("bin/busybox"),
            userland: if arch == Arch::HOST {
                "/".into()
            } else {
                userland::fetch(arch, archives)?
            },
        })
    }
}
