//! Totals, names, ABIs, outcomes and durations.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use libc::*;
use nix::sys::signal::{SigSet, Signal, raise};
use observatory_core::model::Mode;

use crate::support::{
    Scratch, Trial,
    expect::{MODES, assert_calls, ending, record, scaled, seen_as, syscalls},
    raw,
    raw::{NOISE, call, fails},
    subject,
};

const X32: i64 = 1 << 30;
const I386_GETPID: i64 = 20;
const NAP: Duration = Duration::from_millis(20);

pub fn tests() -> Vec<Trial> {
    trials![
        four_threads_make_exactly_a_million_calls_in_every_mode,
        a_busy_bystander_adds_nothing,
        the_abi_and_the_number_belong_to_the_call,
        a_footprint_runs_from_execve_to_exit_even_into_a_32_bit_program,
        rt_sigreturn_keeps_its_name_and_not_the_errno_that_it_restores,
        the_latency_of_a_sleep_is_never_too_low,
    ]
}

fn four_threads_make_exactly_a_million_calls_in_every_mode() {
    for mode in MODES {
        let (_, run) =
            record(mode, &subject("work", &[&format!("four-threads {}", scaled(250_000))]));
        assert_calls(&run, "getppid", &[(seen_as(mode, "ok"), scaled(1_000_000))]);
    }
}

fn a_busy_bystander_adds_nothing() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let bystander = thread::spawn(|| {
        while !DONE.load(Relaxed) {
            raw::getppid(1000);
            // Leaves most of a single CPU to the recorder.
            thread::sleep(Duration::from_micros(500));
        }
    });
    let run = std::panic::catch_unwind(|| record(Mode::Default, &subject("sleeper", &[])).1);
    DONE.store(true, Relaxed);
    bystander.join().unwrap();
    assert_calls(&run.unwrap(), "getppid", &[("ok", 5)]);
}

/// Prints how the x32 call ended, since kernels differ in whether they serve that ABI.
pub fn make_odd_calls(_: &[String]) {
    assert_eq!(raw::call_i386(I386_GETPID, [0; 3]), i64::from(std::process::id()));
    assert_eq!(call(999, &[]), fails(ENOSYS));
    assert_eq!(call(-1, &[]), fails(ENOSYS));
    assert!(call(NOISE | SYS_getpgrp, &[]) >= 0);
    assert_eq!(call(SYS_fchdir, &[-1]), fails(EBADF));
    print!("{}", if call(X32 | SYS_getppid, &[]) < 0 { "error ENOSYS" } else { "ok" });
}

fn the_abi_and_the_number_belong_to_the_call() {
    for mode in MODES {
        let (output, run) = record(mode, &subject("odd-calls", &[]));
        let getpid = syscalls(&run).filter(|(row, _)| row.name == "getpid");
        let foreign: Vec<_> = getpid.map(|(row, count)| (ending(row), count)).collect();
        assert!(foreign.contains(&(format!("i386 {}", seen_as(mode, "ok")), 1)), "{foreign:?}");
        assert_calls(&run, "writev", &[]);
        assert_calls(&run, "getppid", &[(&format!("x32 {}", seen_as(mode, &output.stdout)), 1)]);
        assert_calls(&run, "syscall_999", &[(seen_as(mode, "error ENOSYS"), 1)]);
        assert_calls(&run, "getpgrp", &[(seen_as(mode, "ok"), 1)]);
        assert_calls(&run, "fchdir", &[(seen_as(mode, "error EBADF"), 1)]);
        let unknown = syscalls(&run).filter(|(row, _)| row.name.starts_with("syscall_"));
        assert_eq!(unknown.map(|(_, count)| count).sum::<u64>(), 2, "999 and -1");
    }
}

/// An i386 executable that calls `getpid` and `exit`, and nothing else.
fn tiny_i386_program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    const HEADERS: u32 = 52 + 32;
    // mov eax, 20; int 0x80; mov eax, 1; xor ebx, ebx; int 0x80
    let code = b"\xb8\x14\0\0\0\xcd\x80\xb8\x01\0\0\0\x31\xdb\xcd\x80";
    let size = HEADERS + u32::try_from(code.len()).unwrap();
    let halves = |low: u32, high: u32| high << 16 | low;
    let kind = halves(ET_EXEC.into(), EM_386.into());
    let header = [kind, EV_CURRENT, BASE + HEADERS, 52, 0, 0, halves(52, 32), halves(1, 0), 0];
    let segment = [PT_LOAD, 0, BASE, BASE, size, size, PF_R | PF_X, 4096];
    let words = header.into_iter().chain(segment).flat_map(u32::to_le_bytes);
    b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".iter().copied().chain(words).chain(*code).collect()
}

fn a_footprint_runs_from_execve_to_exit_even_into_a_32_bit_program() {
    let scratch = Scratch::new();
    let program = scratch.write("tiny", tiny_i386_program());
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    let (_, run) = record(Mode::Default, &[program]);
    let mut rows: Vec<_> = syscalls(&run)
        .map(|(row, n)| format!("{} {} {}: {} ×{n}", row.role, row.phase, row.name, ending(row)))
        .collect();
    rows.sort();
    let expected = [
        "tiny workload execve: ok ×1",
        "tiny workload exit: i386 unfinished ×1",
        "tiny workload getpid: i386 ok ×1",
    ];
    assert_eq!(rows, expected);
}

/// Three handlers return to a call that succeeded, and two to one that failed with EINTR.
pub fn take_signals(_: &[String]) {
    raw::handle(SIGUSR1);
    (0..3).for_each(|_| raise(Signal::SIGUSR1).unwrap());
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    for _ in 0..2 {
        raise(Signal::SIGUSR1).unwrap();
        assert_eq!(call(SYS_rt_sigsuspend, &[raw::address(&0u64), 8]), fails(EINTR));
    }
}

fn rt_sigreturn_keeps_its_name_and_not_the_errno_that_it_restores() {
    let (_, run) = record(Mode::Default, &subject("signalled", &[]));
    assert_calls(&run, "rt_sigreturn", &[("ok", 5)]);
    assert!(!syscalls(&run).any(|(row, _)| row.name.starts_with("syscall_")));
}

/// Prints the longest sleep in nanoseconds, as timed from outside the call.
pub fn sleep_five_times(_: &[String]) {
    let sleep = |_| {
        raw::getppid(1);
        let start = Instant::now();
        thread::sleep(NAP);
        start.elapsed()
    };
    print!("{}", (0..5).map(sleep).max().unwrap().as_nanos());
}

fn the_latency_of_a_sleep_is_never_too_low() {
    let (output, run) = record(Mode::Latency, &subject("sleeper", &[]));
    assert_calls(&run, "clock_nanosleep", &[("ok", 5)]);
    let sleeps =
        run.sightings().iter().find(|seen| seen.row.name == "clock_nanosleep" && seen.count > 0);
    let [p50, p99, max] = sleeps.unwrap().latency.p50_p99_max().unwrap();
    let longest: u64 = output.stdout.parse().unwrap();
    assert!(Duration::from_nanos(p50) >= NAP && p50 <= p99 && p99 <= max, "{p50} {p99} {max}");
    assert!(max <= longest + longest / 16, "{max} ns is more than a bucket above {longest} ns");
}
