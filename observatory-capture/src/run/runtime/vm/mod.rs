//! The drivers of the microVM monitors. Each boots the same agent as a container runs.

mod cloud_hypervisor;
mod disk;
mod firecracker;
mod image;
mod initramfs;
mod kernel;
pub mod libkrun;
mod modules;
mod root;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
pub use cloud_hypervisor::CloudHypervisor;
pub use firecracker::Firecracker;
use kernel::Kernel;
pub use libkrun::Libkrun;
use observatory_core::model::text::Text;

use super::{
    AGENT_PATH, Engine, GUEST_ENVIRONMENT, Plan, RunDir, Settings, Unavailable,
    run_dir::SCRATCH_PATH,
};

const VCPUS: u8 = 1;
const MEMORY_MIB: u32 = 512;
const PATIENCE: Duration = Duration::from_secs(180);

/// What a guest must do for its monitor to exit.
#[derive(Clone, Copy)]
enum Ending {
    Reboot,
    PowerOff,
}

impl Ending {
    /// The agent's arguments, as the first process of a guest that ends so.
    fn agent_arguments(self) -> [&'static str; 3] {
        let word = match self {
            Self::Reboot => "reboot",
            Self::PowerOff => "power-off",
        };
        ["vm", word, SCRATCH_PATH]
    }
}

/// The files of a guest that boots an initramfs and then moves onto a virtio disk.
struct DiskGuest {
    kernel: Kernel,
    initramfs: PathBuf,
    disk: PathBuf,
}

impl DiskGuest {
    /// The monitor `name`, if it and all that such a guest needs are here.
    fn find_monitor(name: &str, settings: &Settings, fix: &str) -> Result<Engine, Unavailable> {
        let engine = Engine::locate(name, settings, fix)?;
        Unavailable::of_kvm()?;
        disk::find_formatter()?;
        kernel::choose(settings)?;
        Ok(engine)
    }

    fn build(plan: &Plan, run_dir: &RunDir) -> Result<Self> {
        let kernel = Kernel::open(&kernel::choose(&plan.settings)?)?;
        let (initramfs, disk) = (run_dir.path("initramfs"), run_dir.path("disk"));
        initramfs::write(&initramfs, &kernel)?;
        disk::write(&disk, &root::build(plan, run_dir)?)?;
        Ok(Self { kernel, initramfs, disk })
    }

    /// `extra` holds the monitor's own kernel parameters.
    fn command_line(extra: &str, ending: Ending) -> String {
        // The timer check and the crypto self-tests fail or crawl on a busy or nested host.
        format!(
            "console=ttyS0 quiet oops=panic no_timer_check cryptomgr.notests {extra} {} \
             -- boot {AGENT_PATH} {}",
            GUEST_ENVIRONMENT.join(" "),
            ending.agent_arguments().join(" ")
        )
    }
}

/// All three are Rust programs, and a backtrace would push their error out of what we report.
fn monitor_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("RUST_BACKTRACE").env_remove("RUST_LOG");
    command
}

fn nested_kvm_setting(offered: bool) -> Text {
    format!("nested_kvm={offered}").into()
}
