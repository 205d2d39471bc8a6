//! The part of the sweep that only a VM has: reads of its processor and its devices. It writes to none.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use observatory_common::protocol::sweep::Machine;

/// What cannot be read is not on offer, so errors are ignored.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn read(machine: &Machine) {
    #[cfg(target_arch = "x86_64")]
    read_processor(machine);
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

#[cfg(target_arch = "x86_64")]
fn read_processor(Machine { ports, registers }: &Machine) {
    use std::{
        arch::{asm, x86_64::__cpuid_count},
        os::unix::fs::FileExt,
    };

    /// The first leaf of each range gives the range's last.
    const CPUID_RANGES: [u32; 3] = [0, 0x4000_0000, 0x8000_0000];
    const MAX_LEAVES: u32 = 0x100;
    for first in CPUID_RANGES {
        let last = __cpuid_count(first, 0).eax.clamp(first, first + MAX_LEAVES);
        (first..=last).for_each(|leaf| _ = std::hint::black_box(__cpuid_count(leaf, 0)));
    }
    if let Ok(file) = File::open("/dev/cpu/0/msr") {
        registers.iter().for_each(|&number| _ = file.read_at(&mut [0; 8], number.into()));
    }
    for &port in ports {
        // SAFETY: the calls take no pointer, and the port is read only while this thread may.
        unsafe {
            if libc::syscall(libc::SYS_ioperm, u64::from(port), 1, 1) == 0 {
                asm!("in al, dx", in("dx") port, out("al") _, options(nomem, nostack));
                libc::syscall(libc::SYS_ioperm, u64::from(port), 1, 0);
            }
        }
    }
}
