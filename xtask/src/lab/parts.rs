//! What a boot of the lab is made of.

use std::{ffi::OsStr, path::PathBuf};

use anyhow::Result;

use super::{
    boot::Boot,
    emulator::Emulator,
    kernel::Kernel,
    runtimes::{self, Runtimes},
};
use crate::{
    debian::{self, Suite},
    tools::{self, Tool},
};

const TOOLS: &[Tool] =
    &[("modprobe", "kmod"), ("xz", "xz-utils"), ("apparmor_parser", "apparmor"), ("runc", "runc")];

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
}

impl Lab {
    pub fn prepare(boot: Boot) -> Result<Self> {
        tools::require(&[debian::TOOLS, TOOLS].concat())?;
        Ok(Self {
            boot,
            emulator: Emulator::fetch()?,
            kernel: Kernel::fetch(boot.kernel)?,
            runtimes: Runtimes::fetch()?,
            busybox: runtimes::package("busybox-static", Suite::Bookworm)?.join("bin/busybox"),
        })
    }
}
