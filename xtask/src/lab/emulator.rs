//! The lab's own QEMU. Debian 12's cannot nest both Firecracker, which needs XSAVE, and runsc's KVM
//! platform, which faults there with it. This one is unpacked with all of its libraries.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    arch::Arch,
    cache,
    debian::{Archives, Suite},
};

pub struct Emulator {
    root: PathBuf,
    guest: Arch,
}

impl Emulator {
    pub fn fetch(guest: Arch, archives: &mut Archives) -> Result<Self> {
        let root = cache::entry(&guest.cached("qemu"), |root| {
            let archive = archives.of(Suite::Backports, Arch::HOST)?;
            archive.unpack_with_dependencies(&[guest.qemu_package()], root)
        })?;
        Ok(Self { root, guest })
    }

    pub fn command(&self) -> Command {
        let [base, usr] =
            ["lib", "usr/lib"].map(|lib| self.root.join(lib).join(Arch::HOST.triplet()));
        let loader = match Arch::HOST {
            Arch::X86_64 => "ld-linux-x86-64.so.2",
            Arch::Aarch64 => "ld-linux-aarch64.so.1",
        };
        let mut qemu = Command::new(base.join(loader));
        qemu.arg("--library-path").arg(format!("{}:{}", base.display(), usr.display()));
        qemu.arg(self.root.join(format!("usr/bin/qemu-system-{}", self.guest.name())))
            .env("QEMU_MODULE_DIR", usr.join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.root.join(firmware));
        }
        qemu
    }
}
