//! The lab: a stock Debian kernel under QEMU's emulation, with KVM and LSM hooks and no network.
//! It needs neither root nor hardware virtualisation on the host.

mod boot;
mod emulator;
mod initramfs;
mod kernel;
mod parts;
mod qemu;
mod runtimes;
mod userland;

use std::{ffi::OsString, io, path::PathBuf, process::ExitCode};

use anyhow::Result;
pub use boot::{Boot, Preempt};
pub use kernel::Version;
pub use parts::Lab;
pub use qemu::is_interrupted;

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

pub fn run(args: &Args) -> Result<ExitCode> {
    Ok(Lab::prepare(args.boot)?.run(&args.command, &args.share, &mut io::stdout())?.into())
}
