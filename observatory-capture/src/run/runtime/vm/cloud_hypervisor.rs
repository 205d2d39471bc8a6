//! The driver of Cloud Hypervisor.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::Result;
use observatory_common::kernel::arch::{IS_ARM, by_arch};

use super::{DiskGuest, Ending, MEMORY_MIB, PATIENCE, VCPUS, monitor_command, nested_kvm_setting};
use crate::run::{
    runtime::{Driver, Engine, Launch, Plan, RunDir, Transport, Unavailable},
    scenario::Settings,
};

const FIX: &str = "get it from https://github.com/cloud-hypervisor/cloud-hypervisor/releases";

/// A reboot starts the guest again, so a panic must halt. We see it on the console.
const KERNEL_PARAMETERS: &str = by_arch("console=ttyS0 panic=0", "console=ttyAMA0 panic=0");

pub(crate) struct CloudHypervisor;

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
        // On Arm it never offers the guest a hypervisor's mode.
        let mut nested_kvm = !IS_ARM;
        if help.contains("nested=") && !IS_ARM {
            cpus += if plan.settings.nested_kvm { ",nested=on" } else { ",nested=off" };
            let on_amd = Path::new("/sys/module/kvm_amd").exists();
            nested_kvm =
                plan.settings.nested_kvm || ignores_nested_off(engine.version.as_deref(), on_amd);
        }
        let mut disk = format!("path={}", guest.disk.display());
        if help.contains("image_type=") {
            disk += ",image_type=raw";
        }

        let mut command = monitor_command(&engine.program);
        command.arg("--api-socket").arg(run_dir.path("api.sock"));
        command
            .arg("--kernel")
            .arg(guest.kernel.as_bootable(run_dir)?)
            .arg("--initramfs")
            .arg(&guest.initramfs);
        command.args(["--cmdline", &DiskGuest::command_line(KERNEL_PARAMETERS, Ending::PowerOff)]);
        command.args(["--disk", &disk, "--cpus", &cpus]);
        command.args(["--memory", &format!("size={MEMORY_MIB}M")]);
        command.args(["--serial", "tty", "--console", "off"]).args(&plan.settings.flags);
        let settings = vec![guest.kernel.setting(), nested_kvm_setting(nested_kvm)];
        // It reads the guest's input only from a terminal.
        Ok(Launch { command, settings, transport: Transport::Terminal, patience: PATIENCE })
    }
}

/// Releases 50 and 51 take `nested=off`, but hide only Intel's virtualisation from the guest.
fn ignores_nested_off(version: Option<&str>, on_amd: bool) -> bool {
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    on_amd && major.is_none_or(|major| major < 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_stays_on_where_the_switch_does_nothing() {
        let versions = [Some("50.0"), Some("51.2.0"), None, Some("52.0-12-gabc")];
        assert_eq!(versions.map(|it| ignores_nested_off(it, true)), [true, true, true, false]);
        assert_eq!(versions.map(|it| ignores_nested_off(it, false)), [false; 4]);
    }
}
