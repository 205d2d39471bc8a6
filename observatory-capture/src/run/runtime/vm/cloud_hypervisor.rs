//! The driver of Cloud Hypervisor.

use std::process::{Command, Stdio};

use anyhow::Result;

use super::{DiskGuest, Ending, MEMORY_MIB, PATIENCE, VCPUS, monitor_command, nested_kvm_setting};
use crate::run::runtime::{Driver, Engine, Launch, Line, Plan, RunDir, Settings, Unavailable};

const FIX: &str = "get it from https://github.com/cloud-hypervisor/cloud-hypervisor/releases";

/// A reboot starts the guest again, so a panic must halt. We see it on the console.
const KERNEL_PARAMETERS: &str = "panic=0";

pub struct CloudHypervisor;

impl Driver for CloudHypervisor {
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable> {
        DiskGuest::find_monitor("cloud-hypervisor", settings, FIX)
    }

    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch> {
        let guest = DiskGuest::build(plan, run_dir)?;
        // It refuses a key that it does not know, and these two are recent.
        let help = Command::new(&engine.program).arg("--help").stdin(Stdio::null()).output()?;
        let help = String::from_utf8_lossy(&help.stdout);
        let mut cpus = format!("boot={VCPUS}");
        let mut nested_kvm = true;
        if help.contains("nested=") {
            nested_kvm = plan.settings.nested_kvm;
            cpus += if nested_kvm { ",nested=on" } else { ",nested=off" };
        }
        let mut disk = format!("path={}", guest.disk.display());
        if help.contains("image_type=") {
            disk += ",image_type=raw";
        }

        let mut command = monitor_command(&engine.program);
        command.arg("--api-socket").arg(run_dir.path("api.sock"));
        command.arg("--kernel").arg(guest.kernel.path()).arg("--initramfs").arg(&guest.initramfs);
        command.args(["--cmdline", &DiskGuest::command_line(KERNEL_PARAMETERS, Ending::PowerOff)]);
        command.args(["--disk", &disk, "--cpus", &cpus]);
        command.args(["--memory", &format!("size={MEMORY_MIB}M")]);
        command.args(["--serial", "tty", "--console", "off"]).args(&plan.settings.flags);
        let settings = vec![guest.kernel.setting(), nested_kvm_setting(nested_kvm)];
        // It reads the guest's input only from a terminal.
        Ok(Launch { command, settings, line: Line::Terminal, patience: PATIENCE })
    }
}
