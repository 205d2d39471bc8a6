//! Calls on Arm, where only a 32-bit program can make 32-bit ones.

use std::{
    arch::asm,
    fs::File,
    io::{self, Read, Write},
    os::fd::AsRawFd,
};

use libc::*;
use nix::sys::memfd::{MFdFlags, memfd_create};
use observatory_common::arm32;

use crate::support::raw::{address, child, wait};

/// Where a [`Program`] is loaded, and where its first call's result then is.
pub const BASE: u32 = 0x10_0000;
pub const FIRST_RESULT: u32 = BASE + arm32::CALLS_OFFSET;
pub const WRITE_32_BIT: u32 = 4;
pub const EXIT_GROUP_32_BIT: u32 = 248;

/// A 64-bit syscall. It returns what the kernel does: a negative errno on failure.
pub fn call(number: i64, args: &[i64]) -> i64 {
    let arg = |index| args.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: subjects pass only null, unmapped or fitting pointers. The kernel changes only x0.
    unsafe {
        asm!(
            "svc 0", in("x8") number, inlateout("x0") arg(0) => result, in("x1") arg(1), in("x2") arg(2),
            in("x3") arg(3), in("x4") arg(4), in("x5") arg(5),
        );
    }
    result
}

fn executable(calls: &[arm32::Call]) -> Vec<u8> {
    let bytes = arm32::CALLS_OFFSET + u32::try_from(size_of_val(calls)).unwrap();
    arm32::start(BASE, bytes)
        .iter()
        .chain(calls.as_flattened())
        .flat_map(|it| it.to_le_bytes())
        .collect()
}

/// A 32-bit program that makes some calls.
pub struct Program(File);

impl Program {
    pub fn new(calls: &[arm32::Call]) -> Self {
        let mut file = File::from(memfd_create("32-bit", MFdFlags::MFD_CLOEXEC).unwrap());
        file.write_all(&executable(calls)).unwrap();
        Self(file)
    }

    /// Replaces the process, by one call, which has this as its spare argument.
    pub fn exec(&self, sixth: i64) {
        let empty = address(c"".as_ptr());
        let list = [empty, 0];
        call(
            SYS_execveat,
            &[self.0.as_raw_fd().into(), empty, address(&list), 0, AT_EMPTY_PATH.into(), sixth],
        );
    }
}

fn narrowed(number: i64, [a, b, c]: [i64; 3]) -> arm32::Call {
    [a, b, c, 0, 0, 0, number].map(|it| u32::try_from(it & 0xffff_ffff).unwrap())
}

/// A 32-bit syscall, which a child makes.
pub fn call_32_bit(number: i64, args: [i64; 3]) -> i64 {
    let (mut answer, writer) = io::pipe().unwrap();
    let kept = nix::unistd::dup(writer).unwrap();
    let tell = narrowed(WRITE_32_BIT.into(), [kept.as_raw_fd().into(), FIRST_RESULT.into(), 4]);
    let program =
        Program::new(&[narrowed(number, args), tell, narrowed(EXIT_GROUP_32_BIT.into(), [0; 3])]);
    assert_eq!(wait(child(|| program.exec(0))), 0);
    drop(kept);
    let mut result = [0; 4];
    answer.read_exact(&mut result).unwrap();
    i32::from_le_bytes(result).into()
}

/// A 32-bit call, to be made as the last thing that a process does. It takes an `execveat`.
pub fn last_call_32_bit(number: i64, args: [i64; 3]) -> impl FnOnce() {
    let program =
        Program::new(&[narrowed(number, args), narrowed(EXIT_GROUP_32_BIT.into(), [0; 3])]);
    move || program.exec(0)
}

/// Makes a child as `vfork` does, which calls `getppid` and exits. Returns its id.
pub fn vfork() -> i64 {
    let child;
    // SAFETY: the child leaves the stack that it shares alone, and ends inside the block.
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f", "mov x8, {getppid}", "svc 0", "mov x0, 0", "mov x8, {exit}", "svc 0", "2:",
            getppid = const SYS_getppid, exit = const SYS_exit,
            inlateout("x0") i64::from(CLONE_VM | CLONE_VFORK | SIGCHLD) => child, in("x1") 0, in("x8") SYS_clone,
        );
    }
    child
}

/// A 32-bit executable that calls `getpid` and `exit`, and nothing else.
pub fn tiny_32_bit_program() -> Vec<u8> {
    executable(&[narrowed(20, [0; 3]), narrowed(1, [0; 3])])
}
