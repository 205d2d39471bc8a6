//! The two surfaces of KVM, against guests whose requests are known.

#[cfg_attr(target_arch = "aarch64", path = "kvm/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "kvm/x86_64.rs")]
pub mod guests;

use std::{fs::File, os::fd::AsRawFd};

use observatory_core::model::{GapKind, Surface};

use super::rows::{ROUNDS, any, detail, record, total};
use crate::support::{Output, Scratch, observatory, raw::map, subject};

const KVM: [&str; 2] = ["--surfaces", "kvm_exit,kvm_request,ioctl_target"];
const FLOOD: u64 = 3000;

const CREATE_VCPU: u64 = 0xae41;

/// Makes a VM whose only memory is around this code, and returns its descriptor.
fn create_vm(address: usize, code: &[u8]) -> i32 {
    const CREATE_VM: u64 = 0xae01;
    const SET_USER_MEMORY_REGION: u64 = 0x4020_ae46;
    const LARGEST_PAGE: usize = 64 << 10;
    let device = File::options().read(true).write(true).open("/dev/kvm").unwrap();
    let (memory, offset) = (map(-1, LARGEST_PAGE, 0), address % LARGEST_PAGE);
    assert!(offset + code.len() <= LARGEST_PAGE);
    // SAFETY: the code fits. The region is a slot and flags, an address, a size and our own memory.
    unsafe {
        memory.add(offset).copy_from(code.as_ptr(), code.len());
        let machine = libc::ioctl(device.as_raw_fd(), CREATE_VM, 0);
        let region = [0, address - offset, LARGEST_PAGE, memory as usize];
        assert_eq!(libc::ioctl(machine, SET_USER_MEMORY_REGION, &region), 0);
        machine
    }
}

fn run(cpu: i32, exits: u64) {
    const RUN: u64 = 0xae80;
    // SAFETY: it takes no pointer.
    (0..exits).for_each(|_| assert_eq!(unsafe { libc::ioctl(cpu, RUN, 0) }, 0));
}

pub fn kvm_exits_and_requests_are_exact() {
    let run = record(&KVM, "kvm-requests", &[]);
    assert_eq!(total(&run, Surface::Syscall, "ioctl", detail("KVM_RUN")), 2 * ROUNDS);
    for &(name, count) in guests::EXITS {
        assert_eq!(total(&run, Surface::KvmExit, name, any), count, "{name}");
    }
    let requests = run.rows().filter(|(row, _)| row.surface == Surface::KvmRequest);
    let mut requests =
        Vec::from_iter(requests.map(|(row, n)| (&*row.name, row.detail.as_deref().unwrap(), n)));
    requests.sort();
    assert_eq!(
        requests,
        Vec::from_iter(guests::REQUESTS.iter().map(|&(name, how)| (name, how, ROUNDS)))
    );
    let targets = ["/dev/kvm", "anon_inode:kvm-vm", "anon_inode:kvm-vcpu"];
    assert_eq!(
        targets.map(|it| total(&run, Surface::IoctlTarget, it, any)),
        [1, 2 + guests::SET_UP_IOCTLS, 2 * ROUNDS + guests::SET_UP_IOCTLS]
    );
}

pub fn a_flood_of_addresses_loses_names_but_no_request() {
    let (output, run) = Scratch::new().record(&KVM, &subject("kvm-flood", &[]));
    output.exits(0);
    let rows = Vec::from_iter(run.rows().filter(|(row, _)| row.surface == Surface::KvmRequest));
    assert_eq!(rows.iter().map(|(_, count)| count).sum::<u64>(), FLOOD);
    assert!((rows.len() as u64) < FLOOD / 2, "{}", rows.len());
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
