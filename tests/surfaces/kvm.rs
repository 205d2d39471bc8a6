//! The two surfaces of KVM, against guests whose requests are known.

use std::{fs::File, os::fd::AsRawFd};

use observatory_core::model::{GapKind, Surface};

use super::rows::{ROUNDS, any, detail, record, total};
use crate::support::{Output, Scratch, observatory, raw::map, subject};

const KVM: [&str; 2] = ["--surfaces", "kvm_exit,kvm_request,ioctl_target"];
const FLOODED_PORTS: u64 = 3000;

/// Runs 16-bit code, which may fill the 16 bytes where a vCPU starts, until its `exits`th exit.
fn run_guest(code: &[u8], exits: u64) {
    const CREATE_VM: u64 = 0xae01;
    const SET_USER_MEMORY_REGION: u64 = 0x4020_ae46;
    const CREATE_VCPU: u64 = 0xae41;
    const RUN: u64 = 0xae80;
    assert!(code.len() <= 16);
    let (device, memory) =
        (File::options().read(true).write(true).open("/dev/kvm").unwrap(), map(-1, 4096, 0));
    // SAFETY: the region is a slot and flags, an address, a size and our own page. A vCPU starts 16
    // bytes below 4 GiB, which is where the code goes.
    unsafe {
        memory.add(4096 - 16).copy_from(code.as_ptr(), code.len());
        let machine = libc::ioctl(device.as_raw_fd(), CREATE_VM, 0);
        assert_eq!(
            libc::ioctl(machine, SET_USER_MEMORY_REGION, &[0, 0xffff_f000, 4096, memory as u64]),
            0
        );
        let cpu = libc::ioctl(machine, CREATE_VCPU, 0);
        (0..exits).for_each(|_| assert_eq!(libc::ioctl(cpu, RUN, 0), 0));
    }
}

pub fn requests(_: &[String]) {
    // xor eax, eax; cpuid; mov cx, 0x1b; rdmsr; in al, 0x11; out 0x10, al; and from the start again.
    let code = b"\x66\x31\xc0\x0f\xa2\xb9\x1b\x00\x0f\x32\xe4\x11\xe6\x10\xeb\xf0";
    run_guest(code, 2 * ROUNDS);
}

pub fn kvm_exits_and_requests_are_exact() {
    let run = record(&KVM, "kvm-requests", &[]);
    assert_eq!(total(&run, Surface::Syscall, "ioctl", detail("KVM_RUN")), 2 * ROUNDS);
    // The lab's processor is an AMD.
    assert_eq!(total(&run, Surface::KvmExit, "io", any), 2 * ROUNDS);
    let requests = run.rows().filter(|(row, _)| row.surface == Surface::KvmRequest);
    let mut requests =
        Vec::from_iter(requests.map(|(row, n)| (&*row.name, row.detail.as_deref().unwrap(), n)));
    requests.sort();
    let expected = [
        ("cpuid/0x0", "kernel", ROUNDS),
        ("msr/IA32_APIC_BASE", "read/kernel", ROUNDS),
        ("port/0x10", "write/vmm", ROUNDS),
        ("port/0x11", "read/vmm", ROUNDS),
    ];
    assert_eq!(requests, expected);
    let targets = ["/dev/kvm", "anon_inode:kvm-vm", "anon_inode:kvm-vcpu"];
    assert_eq!(targets.map(|it| total(&run, Surface::IoctlTarget, it, any)), [1, 2, 2 * ROUNDS]);
}

pub fn many_ports(_: &[String]) {
    // inc dx; out dx, al; and from the start again.
    run_guest(b"\x42\xee\xeb\xfc", FLOODED_PORTS);
}

pub fn a_flood_of_ports_loses_names_but_no_request() {
    let (output, run) = Scratch::new().record(&KVM, &subject("many-ports", &[]));
    output.exits(0);
    let rows = Vec::from_iter(run.rows().filter(|(row, _)| row.surface == Surface::KvmRequest));
    assert_eq!(rows.iter().map(|(_, count)| count).sum::<u64>(), FLOODED_PORTS);
    assert!((rows.len() as u64) < FLOODED_PORTS / 2, "{}", rows.len());
    let gaps = Vec::from_iter(run.gaps().map(|gap| (gap.kind, gap.surface)));
    assert_eq!(gaps, [(GapKind::LostDetail, Some(Surface::KvmRequest))]);
}

/// A whole guest kernel. It writes a port that no device has and a register that only tunes polling,
/// and then has the keyboard controller reset the machine.
const KERNEL: &str = "
    .globl _start
_start:
    mov $ROUNDS, %ebx
1:  mov $0x1234, %dx
    out %al, %dx
    mov $0x4b564d05, %ecx
    mov $1, %eax
    xor %edx, %edx
    wrmsr
    dec %ebx
    jnz 1b
    mov $0xfe, %al
    out %al, $0x64
    hlt
";

pub fn a_libkrun_guests_port_and_register_are_exact() {
    let scratch = Scratch::new();
    scratch.write("kernel.s", KERNEL.replace("ROUNDS", &ROUNDS.to_string()));
    let flags = "-nostdlib -static -Wl,-Ttext-segment=0x1000000 -o kernel kernel.s";
    Output::of(scratch.program("cc").args(flags.split(' '))).exits(0);
    let monitor = "krun --library libkrun.so.1 --root . --kernel kernel".split(' ');
    let (output, run) =
        scratch.record(&KVM, &Vec::from_iter([observatory()].into_iter().chain(monitor)));
    output.exits(0);
    let count = |name, how| total(&run, Surface::KvmRequest, name, detail(how));
    assert_eq!(count("port/0x1234", "write/vmm"), ROUNDS);
    assert_eq!(count("msr/KVM_POLL_CONTROL", "write/kernel"), ROUNDS);
}
