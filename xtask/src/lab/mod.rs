//! The lab: a stock Debian kernel under QEMU's emulation, with KVM and LSM hooks and no network.
//! It needs neither root nor hardware virtualisation on the host.

mod boot;
mod emulator;
mod initramfs;
mod kernel;
mod qemu;
mod runtimes;

use std::{
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
pub use boot::{Boot, Preempt};
use emulator::Emulator;
use kernel::Kernel;
pub use kernel::Version;
use runtimes::Runtimes;

use crate::{
    debian::{self, Suite},
    tools::{self, Tool},
    workspace,
};

const TOOLS: &[Tool] =
    &[("modprobe", "kmod"), ("xz", "xz-utils"), ("apparmor_parser", "apparmor"), ("runc", "runc")];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    boot: Boot,
    /// Let writes to this folder reach the host too, as those to the checkout do
    #[arg(long, value_name = "DIR")]
    share: Vec<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A host folder that the lab may write to.
struct Share {
    tag: String,
    folder: PathBuf,
}

impl Share {
    fn words(&self) -> [&OsStr; 2] {
        [self.tag.as_ref(), self.folder.as_ref()]
    }
}

/// Everything that a boot needs, fetched.
pub struct Lab {
    pub boot: Boot,
    emulator: Emulator,
    kernel: Kernel,
    runtimes: Runtimes,
    busybox: PathBuf,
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

    /// Boots, runs `command` in the current folder, and returns its exit status.
    pub fn run(
        &self,
        command: &[impl AsRef<OsStr>],
        writable: &[PathBuf],
        stdout: &mut dyn Write,
    ) -> Result<u8> {
        let mut folders = vec![workspace::root().to_owned()];
        folders.extend_from_slice(writable);
        let share = |(index, folder): (usize, PathBuf)| {
            let real = folder.canonicalize();
            let folder = real.with_context(|| format!("cannot share {}", folder.display()))?;
            Ok(Share { tag: format!("share{index}"), folder })
        };
        let shares = folders.into_iter().enumerate().map(share).collect::<Result<Vec<_>>>()?;
        qemu::run(self, &shares, command, stdout)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    Ok(Lab::prepare(args.boot)?.run(&args.command, &args.share, &mut io::stdout())?.into())
}
