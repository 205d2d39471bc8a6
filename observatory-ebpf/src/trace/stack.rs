//! Sends the current task's stacks.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_find_vma;
use observatory_common::kernel::{KernelStackReport, PointeeReport, TraceKind, UserStackReport};

use super::{pointee::send_pointee, ring};
use crate::kernel::{Address, Task, UserAddress};

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_kernel_stack(time: u64) -> u32 {
    ring::send(time, TraceKind::KERNEL_STACK, 0, |report: &mut KernelStackReport| {
        report.header.length = Task::current().kernel_stack(&mut report.frames) as u32;
    })
    .into()
}

/// The task may have gone by the time that the host looks at its memory map. So the two files that
/// most frames are in go along: the one that made the call, and the program itself.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_user_stack(time: u64) -> u32 {
    let task = Task::current();
    send_mapping(time, task.registers().instruction_pointer());
    send_mapping(time, task.start_of_code());
    ring::send(time, TraceKind::USER_STACK, 0, |report: &mut UserStackReport| {
        const PIECE: u64 = UserStackReport::PIECE_BYTES as u64;
        let registers = task.registers();
        report.instruction_pointer = registers.instruction_pointer();
        (report.stack_pointer, report.frame_pointer) = registers.stack_and_frame_pointer();
        report.link_register = registers.link_register();
        let mut next = report.stack_pointer & !(PIECE - 1);
        for piece in &mut report.pieces {
            if !UserAddress(next).copy_to(piece) {
                break;
            }
            report.header.length += PIECE as u32;
            next += PIECE;
        }
    })
    .into()
}

#[inline(always)]
fn send_mapping(time: u64, address: u64) {
    extern "C" fn keep(_task: u64, area: u64, found: &mut u64) -> i64 {
        *found = area;
        0
    }
    let mut area = 0u64;
    // SAFETY: the kernel calls `keep` with `area` only, and only during this call. Afterwards the
    // area is read only by a helper that cannot fault, and the host checks the file's inode.
    unsafe {
        bpf_find_vma(
            Task::current().as_ptr().cast(),
            address,
            keep as *mut c_void,
            (&raw mut area).cast(),
            0,
        )
    };
    let Address(area) = Address(area).untyped();
    if area != 0 {
        send_pointee(time, TraceKind::FILE.0, PointeeReport::MAPPED, area, 0);
    }
}
