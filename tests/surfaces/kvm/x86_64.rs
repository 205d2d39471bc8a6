//! Guests for the lab's processor, which is an AMD.

use super::{CREATE_VCPU, FLOOD, ROUNDS, create_vm, run};

pub const EXITS: &[(&str, u64)] = &[("io", 2 * ROUNDS)];
pub const REQUESTS: &[(&str, &str)] = &[
    ("cpuid/0x0", "kernel"),
    ("msr/IA32_APIC_BASE", "read/kernel"),
    ("port/0x10", "write/vmm"),
    ("port/0x11", "read/vmm"),
];
/// The ioctls on the VM and on its processor that only this architecture needs.
pub const SET_UP_IOCTLS: u64 = 0;

/// Runs 16-bit code, which may fill the 16 bytes below 4 GiB where a vCPU starts, until its `exits`th exit.
fn run_guest(code: &[u8], exits: u64) {
    assert!(code.len() <= 16);
    let machine = create_vm(0xffff_fff0, code);
    // SAFETY: it takes no pointer.
    run(unsafe { libc::ioctl(machine, CREATE_VCPU, 0) }, exits);
}

pub fn requests(_: &[String]) {
    // xor eax, eax; cpuid; mov cx, 0x1b; rdmsr; in al, 0x11; out 0x10, al; and from the start again.
    let code = b"\x66\x31\xc0\x0f\xa2\xb9\x1b\x00\x0f\x32\xe4\x11\xe6\x10\xeb\xf0";
    run_guest(code, 2 * ROUNDS);
}

pub fn flood(_: &[String]) {
    // inc dx; out dx, al; and from the start again.
    run_guest(b"\x42\xee\xeb\xfc", FLOOD);
}
