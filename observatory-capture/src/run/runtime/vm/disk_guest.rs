//! The guest that firecracker and cloud-hypervisor boot.

use std::path::PathBuf;

use anyhow::Result;
use observatory_common::kernel::arch::by_arch;

use super::{
    disk, initramfs,
    kernel::{self, Kernel},
    monitor::Ending,
    root,
};
use crate::run::{
    runtime::{AGENT_PATH, Engine, GUEST_ENVIRONMENT, Plan, RunDir, Unavailable},
    scenario::Settings,
};

/// The files of a guest that boots an initramfs and then moves onto a virtio disk.
pub(crate) struct DiskGuest {
    pub kernel: Kernel,
    pub initramfs: PathBuf,
    pub disk: PathBuf,
}

impl DiskGuest {
    /// The monitor `name`, if it and all that such a guest needs are here.
    pub(crate) fn find_monitor(
        name: &str,
        settings: &Settings,
        fix: &str,
    ) -> Result<Engine, Unavailable> {
        let engine = Engine::locate(name, settings, fix)?;
        Unavailable::of_kvm()?;
        disk::find_formatter()?;
        kernel::choose(settings)?;
        Ok(engine)
    }

    pub(crate) fn build(plan: &Plan, run_dir: &RunDir) -> Result<Self> {
        let kernel = Kernel::open(&kernel::choose(&plan.settings)?)?;
        let (initramfs, disk) = (run_dir.path("initramfs"), run_dir.path("disk"));
        initramfs::write(&initramfs, &kernel)?;
        disk::write(&disk, &root::build(plan, run_dir)?)?;
        Ok(Self { kernel, initramfs, disk })
    }

    /// `extra` holds the monitor's own kernel parameters, its console among them.
    pub(crate) fn command_line(extra: &str, ending: Ending) -> String {
        // The timer check and the crypto self-tests fail or crawl on a busy or nested host. Arm's kernel
        // has no such check, and would hand the word to the agent as an argument.
        let timer = by_arch("no_timer_check", "");
        format!(
            "quiet oops=panic {timer} cryptomgr.notests {extra} {} \
             -- boot {AGENT_PATH} {}",
            GUEST_ENVIRONMENT.join(" "),
            ending.agent_arguments().join(" ")
        )
    }
}
