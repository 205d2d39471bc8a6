//! Guests for Arm. They are copied out of this program, and start at address 0 with no MMU.

use std::{arch::naked_asm, slice};

use super::{CREATE_VCPU, FLOOD, ROUNDS, create_vm, run};

pub const EXITS: &[(&str, u64)] =
    &[("DABT_LOW", 2 * ROUNDS), ("HVC64", ROUNDS), ("SYS64", 2 * ROUNDS)];
pub const REQUESTS: &[(&str, &str)] = &[
    ("hypercall/SMCCC_VERSION", "kernel"),
    ("mmio/0x10000000", "read/vmm"),
    ("mmio/0x10001000", "write/vmm"),
    ("sysreg/ID_AA64PFR0_EL1", "read/kernel"),
    ("sysreg/OSLAR_EL1", "write/kernel"),
];
/// The ioctls on the VM and on its processor that only this architecture needs.
pub const SET_UP_IOCTLS: u64 = 1;

const CODE_BYTES: usize = 64;

fn run_guest(code: unsafe extern "C" fn(), exits: u64) {
    const PREFERRED_TARGET: u64 = 0x8020_aeaf;
    const VCPU_INIT: u64 = 0x4020_aeae;
    let mut target = [0_u32; 8];
    // SAFETY: each guest is padded to this length, and `target` is as large as a `kvm_vcpu_init`.
    unsafe {
        let machine = create_vm(0, slice::from_raw_parts(code as *const u8, CODE_BYTES));
        let cpu = libc::ioctl(machine, CREATE_VCPU, 0);
        assert_eq!(libc::ioctl(machine, PREFERRED_TARGET, &raw mut target), 0);
        assert_eq!(libc::ioctl(cpu, VCPU_INIT, &target), 0);
        run(cpu, exits);
    }
}

pub fn requests(_: &[String]) {
    #[unsafe(naked)]
    unsafe extern "C" fn guest() {
        naked_asm!(
            "mov x5, 0x10000000",
            "2: mrs x0, id_aa64pfr0_el1", "msr oslar_el1, xzr", "mov x0, 0x80000000", "hvc 0",
            "ldr w0, [x5]", "str w0, [x5, 0x1000]", "b 2b", ".space {}", const CODE_BYTES,
        )
    }
    run_guest(guest, 2 * ROUNDS);
}

pub fn flood(_: &[String]) {
    #[unsafe(naked)]
    unsafe extern "C" fn guest() {
        naked_asm!("mov x5, 0x10000000", "2: str w0, [x5]", "add x5, x5, 0x1000", "b 2b", ".space {}", const CODE_BYTES)
    }
    run_guest(guest, FLOOD);
}
