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
    arch::{COMPAT, IS_ARM, tiny_32_bit_program},
    expect::{MODES, assert_calls, ending, record, scaled, seen_as, syscalls},
    raw,
    raw::{NOISE, call, fails},
    subject,
};

const X32: i64 = 1 << 30;
const GETPID_32_BIT: i64 = 20;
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
    assert!(raw::call_32_bit(GETPID_32_BIT, [0; 3]) > 0);
    assert_eq!(call(999, &[]), fails(ENOSYS));
    assert_eq!(call(-1, &[]), fails(ENOSYS));
    assert!(call(NOISE | SYS_getpriority, &[]) >= 0);
    assert_eq!(call(SYS_fchdir, &[-1]), fails(EBADF));
    print!("{}", if call(X32 | SYS_getppid, &[]) < 0 { "error ENOSYS" } else { "ok" });
}

fn the_abi_and_the_number_belong_to_the_call() {
    for mode in MODES {
        let (output, run) = record(mode, &subject("odd-calls", &[]));
        let getpid = syscalls(&run).filter(|(row, _)| row.name == "getpid");
        let foreign: Vec<_> = getpid.map(|(row, count)| (ending(row), count)).collect();
        assert!(foreign.contains(&(format!("{COMPAT} {}", seen_as(mode, "ok")), 1)), "{foreign:?}");
        assert_calls(&run, "writev", &[]);
        assert_calls(&run, "epoll_create1", &[]);
        let x32 = format!("x32 {}", seen_as(mode, &output.stdout));
        assert_calls(&run, "getppid", &[(&*x32, 1)][..usize::from(!IS_ARM)]);
        assert_calls(&run, "syscall_999", &[(seen_as(mode, "error ENOSYS"), 1)]);
        assert_calls(&run, "getpriority", &[(seen_as(mode, "ok"), 1)]);
        assert_calls(&run, "fchdir", &[(seen_as(mode, "error EBADF"), 1)]);
        let unknown = syscalls(&run).filter(|(row, _)| row.name.starts_with("syscall_"));
        assert_eq!(
            unknown.map(|(_, count)| count).sum::<u64>(),
            2 + u64::from(IS_ARM),
            "999, -1, and on Arm x32's"
        );
    }
}

fn a_footprint_runs_from_execve_to_exit_even_into_a_32_bit_program() {
    let scratch = Scratch::new();
    let program = scratch.write("tiny", tiny_32_bit_program());
    fs::set_permissions(&program, Permissions::from_mode(0o755)).unwrap();
    let (_, run) = record(Mode::Default, &[program]);
    let mut rows: Vec<_> = syscalls(&run)
        .map(|(row, n)| format!("{} {} {}: {} ×{n}", row.role, row.phase, row.name, ending(row)))
        .collect();
    rows.sort();
    let expected = [
        "tiny workload execve: ok ×1".to_owned(),
        format!("tiny workload exit: {COMPAT} unfinished ×1"),
        format!("tiny workload getpid: {COMPAT} ok ×1"),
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
