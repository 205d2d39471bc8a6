//! The driver of Firecracker.

use std::fs;

use anyhow::Result;
use observatory_common::kernel::arch::IS_ARM;
use serde_json::{Value, json};

use super::{DiskGuest, Ending, MEMORY_MIB, PATIENCE, VCPUS, monitor_command, nested_kvm_setting};
use crate::run::{
    runtime::{Driver, Engine, Launch, Plan, RunDir, Transport, Unavailable},
    scenario::Settings,
};

const FIX: &str = "get it from https://github.com/firecracker-microvm/firecracker/releases";

/// On x86 it exits when the guest resets through the keyboard controller, which has no other use here.
const KERNEL_PARAMETERS: &str = "console=ttyS0 reboot=k panic=-1 i8042.noaux i8042.nokbd";

pub(crate) struct Firecracker;

impl Driver for Firecracker {
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable> {
        DiskGuest::find_monitor("firecracker", settings, FIX)
    }

    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch> {
        let guest = DiskGuest::build(plan, run_dir)?;
        let mut config = json!({
            "boot-source": {
                "kernel_image_path": guest.kernel.as_uncompressed(run_dir)?,
                "initrd_path": guest.initramfs,
                "boot_args": DiskGuest::command_line(KERNEL_PARAMETERS, Ending::Reboot),
            },
            "drives": [{
                "drive_id": "disk",
                "path_on_host": guest.disk,
                "is_root_device": false,
                "is_read_only": false,
            }],
            "machine-config": {"vcpu_count": VCPUS, "mem_size_mib": MEMORY_MIB},
        });
        // On Arm it never offers the guest a hypervisor's mode.
        if !plan.settings.nested_kvm && !IS_ARM {
            fs::write(run_dir.path("cpu.json"), template_without_virtualisation().to_string())?;
            config["cpu-config"] = json!(run_dir.path("cpu.json"));
        }
        fs::write(run_dir.path("vm.json"), config.to_string())?;

        // The API thread is there in every real deployment, so it is here too.
        let mut command = monitor_command(&engine.program);
        command.arg("--api-sock").arg(run_dir.path("api.sock"));
        command.arg("--config-file").arg(run_dir.path("vm.json"));
        // Its log would otherwise land in the middle of the console's lines.
        command.args(["--log-path", "/dev/stderr", "--level", "Error"]);
        for flag in &plan.settings.flags {
            // It takes a value only as an argument of its own.
            let pieces = if flag.starts_with("--") { 2 } else { 1 };
            command.args(flag.splitn(pieces, '='));
        }
        let settings =
            vec![guest.kernel.setting(), nested_kvm_setting(plan.settings.nested_kvm && !IS_ARM)];
        Ok(Launch { command, settings, transport: Transport::Console, patience: PATIENCE })
    }
}

/// Firecracker has no switch for nested KVM: it passes on what the host's KVM offers.
fn template_without_virtualisation() -> Value {
    const VMX: (&str, usize) = ("0x1", 5);
    const SVM: (&str, usize) = ("0x80000001", 2);
    let clear_in_ecx = |(leaf, bit): (&str, usize)| {
        let bitmap = format!("0b{}0{}", "x".repeat(31 - bit), "x".repeat(bit));
        let modifiers = [json!({"register": "ecx", "bitmap": bitmap})];
        json!({"leaf": leaf, "subleaf": "0x0", "flags": 0, "modifiers": modifiers})
    };
    json!({"cpuid_modifiers": [clear_in_ecx(VMX), clear_in_ecx(SVM)]})
}
