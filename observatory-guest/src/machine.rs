//! The part of the sweep that only a VM has: reads of its processor and its devices. It writes to none.

use std::{
    arch::{asm, x86_64::__cpuid_count},
    fs::{self, File},
    io::Read,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use observatory_common::protocol::sweep::Machine;

/// The first leaf of each range gives the range's last.
const CPUID_RANGES: [u32; 3] = [0, 0x4000_0000, 0x8000_0000];
const MAX_LEAVES: u32 = 0x100;

/// What cannot be read is not on offer, so errors are ignored.
pub fn read(Machine { ports, registers }: &Machine) {
    for first in CPUID_RANGES {
        let last = __cpuid_count(first, 0).eax.clamp(first, first + MAX_LEAVES);
        (first..=last).for_each(|leaf| _ = std::hint::black_box(__cpuid_count(leaf, 0)));
    }
    if let Ok(file) = File::open("/dev/cpu/0/msr") {
        registers.iter().for_each(|&number| _ = file.read_at(&mut [0; 8], number.into()));
    }
    ports.iter().copied().for_each(read_port);
    for device in entries("/sys/bus/virtio/devices") {
        drop(fs::read(device.join("status")));
    }
    for device in entries("/sys/bus/pci/devices") {
        drop(fs::read(device.join("config")));
    }
    for disk in entries("/sys/block") {
        drop(fs::read(disk.join("serial")));
    }
    let random = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/hwrng");
    drop(random.and_then(|mut file| file.read(&mut [0; 16])));
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_port(port: u16) {
    // SAFETY: the calls take no pointer, and the port is read only while this thread may.
    unsafe {
        if libc::syscall(libc::SYS_ioperm, u64::from(port), 1, 1) == 0 {
            asm!("in al, dx", in("dx") port, out("al") _, options(nomem, nostack));
            libc::syscall(libc::SYS_ioperm, u64::from(port), 1, 0);
        }
    }
}
