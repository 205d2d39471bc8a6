//! The lab's own QEMU. Debian 12's cannot nest both Firecracker, which needs XSAVE, and runsc's KVM
//! platform, which faults there with it. This one is unpacked with all of its libraries.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    cache,
    debian::{Archives, Suite},
};

pub struct Emulator(PathBuf);

impl Emulator {
    pub fn fetch(archives: &mut Archives) -> Result<Self> {
        let unpack = |root: &_| {
            archives.of(Suite::Backports)?.unpack_with_dependencies("qemu-system-x86", root)
        };
        cache::entry("qemu", unpack).map(Self)
    }

    pub fn command(&self) -> Command {
        let [base, usr] = ["lib", "usr/lib"].map(|lib| self.0.join(lib).join("x86_64-linux-gnu"));
        let mut qemu = Command::new(base.join("ld-linux-x86-64.so.2"));
        qemu.arg("--library-path").arg(format!("{}:{}", base.display(), usr.display()));
        qemu.arg(self.0.join("usr/bin/qemu-system-x86_64"))
            .env("QEMU_MODULE_DIR", usr.join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.0.join(firmware));
        }
        qemu
    }
}
