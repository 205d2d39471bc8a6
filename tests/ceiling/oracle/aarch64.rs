//! Makes the oracle's calls on Arm.

use std::{arch::naked_asm, io, io::Read, mem::offset_of, os::fd::AsRawFd};

use libc::*;
use observatory_core::analysis::seccomp::{Call, Verdict};

use super::{PASSWORD, RETURNED, TRAPPED, Trial, install};
use crate::support::{
    arch::{EXIT_GROUP_32_BIT, FIRST_RESULT, Program, WRITE_32_BIT},
    raw,
};

/// Makes the call in the second thread of a new process, and gives that process's id.
///
/// Both share the caller's memory and stack. Each waits for the one that it made, as with `vfork`.
#[unsafe(naked)]
pub unsafe extern "C" fn try_in_thread(trial: *mut Trial) -> i64 {
    naked_asm!(
        "mov x9, x0", "ldr x5, ={password}", "mov x1, 0",
        "ldr x0, ={process}", "mov x8, {clone}", "svc 0", "cbz x0, 2f", "ret",
        // The new process.
        "2: ldr x0, ={thread}", "svc 0",
        "cbz x0, 3f", "mov x0, 1", "str x0, [x9, {survived}]", "b 5f",
        // Its second thread.
        "3: adr x0, 4f", "str x0, [x9, {address}]", "ldr x8, [x9, {number}]",
        "ldp x0, x1, [x9, {args}]", "ldp x2, x3, [x9, {args} + 16]", "ldp x4, x5, [x9, {args} + 32]", "svc 0",
        "4: str x0, [x9, {result}]", "mov x0, {returned}", "str x0, [x9, {ending}]",
        "5: ldr x5, ={password}", "mov x0, 0", "mov x8, {exit}", "svc 0",
        password = const PASSWORD,
        process = const CLONE_VM | CLONE_VFORK | SIGCHLD,
        thread = const CLONE_VM | CLONE_VFORK | CLONE_THREAD | CLONE_SIGHAND,
        clone = const SYS_clone,
        exit = const SYS_exit,
        returned = const RETURNED,
        number = const offset_of!(Trial, number),
        args = const offset_of!(Trial, args),
        address = const offset_of!(Trial, address),
        result = const offset_of!(Trial, result),
        ending = const offset_of!(Trial, ending),
        survived = const offset_of!(Trial, process_survived),
    )
}

/// Notes the trap and ends the thread. The trial is still in x9.
#[unsafe(naked)]
pub unsafe extern "C" fn on_trap() {
    naked_asm!(
        "mov x0, {trapped}", "str x0, [x9, {ending}]",
        "ldr x5, ={password}", "mov x0, 0", "mov x8, {exit}", "svc 0",
        ending = const offset_of!(Trial, ending),
        trapped = const TRAPPED,
        password = const PASSWORD,
        exit = const SYS_exit,
    )
}

/// Asks with a 32-bit program. It has one thread and no handler, so a trap and the two kills look alike.
pub fn ask_in_32_bits(filters: &[Vec<sock_filter>], call: &mut Call) -> Verdict {
    let (mut answer, writer) = io::pipe().unwrap();
    let kept = nix::unistd::dup(writer).unwrap();
    let [a, b, c, d, e, f] = call.args.map(|it| u32::try_from(it).unwrap());
    let program = Program::new(&[
        [a, b, c, d, e, f, call.number],
        [kept.as_raw_fd().cast_unsigned(), FIRST_RESULT, 4, 0, 0, PASSWORD, WRITE_32_BIT],
        [0, 0, 0, 0, 0, PASSWORD, EXIT_GROUP_32_BIT],
    ]);
    // Two instructions follow the program's `svc`, and then its calls.
    call.address = (FIRST_RESULT - 8).into();
    let status = raw::wait(raw::child(|| {
        // An exec makes the process one that dumps its core again.
        raw::call(SYS_prlimit64, &[0, RLIMIT_CORE.into(), raw::address(&[1_u64; 2])]);
        install(filters);
        program.exec(PASSWORD.into());
    }));
    if status == 128 + SIGSYS {
        return Verdict::RefusedSomehow;
    }
    drop(kept);
    let mut result = [0; 4];
    answer.read_exact(&mut result).unwrap();
    Verdict::Errno((-i32::from_le_bytes(result)).try_into().unwrap())
}
