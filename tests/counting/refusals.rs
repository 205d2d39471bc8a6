//! Calls that seccomp refuses, with each action. Each subject checks the kernel's own verdict too.

use std::{
    fs,
    sync::{Barrier, mpsc},
    thread,
};

use libc::*;
use observatory_core::model::{Action, FilterStack, Instruction, Mode};

use crate::support::{
    Scratch, Trial,
    arch::{COMPAT, by_arch},
    expect::{assert_calls, flags, record},
    raw,
    raw::{call, errno, fails},
    subject, wait_until,
};

const GETPRIORITY_32_BIT: i64 = 96;
const VICTIMS_ARGS: [i64; 6] = [11, 22, 33, 44, 55, 66];

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(NoBpfLsm)]
        each_action_is_told_from_the_kernels_own_errors,
        stacked_and_synced_filters_are_read_and_the_strictest_wins,
        a_thread_that_sleeps_through_a_sync_and_its_own_end_is_filtered,
        a_thread_killed_at_its_first_filtered_call_never_shows_as_unfiltered,
        a_kill_names_its_thread_its_call_and_its_arguments,
    ]
}

pub fn meet_each_mild_action(_: &[String]) {
    // Only the first `setsid` succeeds.
    assert!(call(SYS_setsid, &[]) > 0);
    assert_eq!(call(SYS_setsid, &[]), fails(EPERM));
    raw::handle(SIGSYS);
    raw::confine(&[
        (SYS_setsid, errno(EPERM)),
        (SYS_getpgid, errno(EPERM)),
        (SYS_getsid, errno(0)),
        (SYS_getpriority, SECCOMP_RET_TRAP),
        (SYS_times, SECCOMP_RET_TRACE),
        (SYS_getppid, SECCOMP_RET_LOG),
        (GETPRIORITY_32_BIT, errno(EACCES)),
    ]);
    for _ in 0..3 {
        assert_eq!(call(SYS_setsid, &[]), fails(EPERM));
        assert_eq!(call(SYS_getsid, &[]), 0);
        assert_eq!(call(SYS_getpriority, &[]), raw::trapped(SYS_getpriority));
        assert_eq!(call(SYS_times, &[]), fails(ENOSYS));
        assert_eq!(raw::call_32_bit(GETPRIORITY_32_BIT, [0; 3]), fails(EACCES));
        raw::getppid(1);
    }
    // Without libc in between, the refusal is the first call that the child makes.
    let child = raw::bare_fork();
    assert_eq!(call(SYS_getpgid, &[]), fails(EPERM));
    call(SYS_wait4, &[child]);
}

fn each_action_is_told_from_the_kernels_own_errors() {
    for mode in [Mode::Default, Mode::Latency] {
        let (_, run) = record(mode, &subject("refused", &[]));
        assert_calls(&run, "setsid", &[("ok", 1), ("error EPERM", 1), ("refused errno EPERM", 3)]);
        assert_calls(&run, "getpgid", &[("refused errno EPERM", 2)]);
        assert_calls(&run, "getsid", &[("refused errno", 3)]);
        assert_calls(
            &run,
            "getpriority",
            &[("refused trap", 3), (&format!("{COMPAT} refused errno EACCES"), 3)],
        );
        assert_calls(&run, "times", &[("refused trace", 3)]);
        assert_calls(&run, "getppid", &[("ok", 3)]);
        // On Arm each 32-bit call takes a child.
        assert_calls(&run, "clone", &[("ok", by_arch(1, 4))]);
        // On Arm each 32-bit program is a sandbox of its own.
        assert_eq!(run.refusals.len(), by_arch(6, 8), "each is reported once: {:#?}", run.refusals);
    }
}

/// The newer filter, and the older.
fn two_filters() -> [Vec<Instruction>; 2] {
    let newer = [SYS_getpgid, SYS_getpriority].map(|number| (number, errno(EACCES)));
    let mut older = vec![(SYS_getpgid, errno(EPERM)), (SYS_getpriority, SECCOMP_RET_TRAP)];
    // Long enough to reach the recorder in several pieces.
    older.extend((1000..2000).chain([SYS_getsid]).map(|number| (number, errno(EROFS))));
    [raw::filter(&newer), raw::filter(&older)]
}

pub fn stack_and_sync(_: &[String]) {
    let ([newer, older], both) = (two_filters(), Barrier::new(2));
    let try_each = || {
        both.wait();
        assert_eq!(call(SYS_getpgid, &[]), fails(EACCES));
        assert_eq!(call(SYS_getpriority, &[]), raw::trapped(SYS_getpriority));
        assert_eq!(call(SYS_getsid, &[]), fails(EROFS));
    };
    raw::handle(SIGSYS);
    thread::scope(|scope| {
        scope.spawn(try_each);
        raw::install(&older, 0);
        raw::install(&newer, SECCOMP_FILTER_FLAG_TSYNC);
        try_each();
    });
}

fn stacked_and_synced_filters_are_read_and_the_strictest_wins() {
    let (_, run) = record(Mode::Default, &subject("stacked", &[]));
    assert_calls(&run, "getpgid", &[("refused errno EACCES", 2)]);
    assert_calls(&run, "getpriority", &[("refused trap", 2)]);
    assert_calls(&run, "getsid", &[("refused errno EROFS", 2)]);
    let groups: Vec<_> = run.confinement().collect();
    assert_eq!(groups.iter().map(|group| group.threads).sum::<u64>(), 2, "{groups:#?}");
    for group in groups {
        assert!(run.stacks[&group.stack.unwrap()] == FilterStack::from_iter(two_filters()));
    }
}

pub fn sync_to_a_sleeper(_: &[String]) {
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        send.send(call(SYS_gettid, &[])).unwrap();
        call(SYS_ppoll, &[]);
    });
    let state = format!("/proc/self/task/{}/syscall", receive.recv().unwrap());
    let asleep = format!("{SYS_ppoll} ");
    wait_until("the thread sleeps", || fs::read_to_string(&state).unwrap().starts_with(&asleep));
    raw::install(&raw::filter(&[]), SECCOMP_FILTER_FLAG_TSYNC);
}

fn a_thread_that_sleeps_through_a_sync_and_its_own_end_is_filtered() {
    for mode in [Mode::Lean, Mode::Default] {
        let (_, run) = record(mode, &subject("synced-asleep", &[]));
        let filtered = run.confinement().filter(|group| group.stack.is_some());
        assert_eq!(filtered.map(|group| group.threads).sum::<u64>(), 2, "in {mode} mode");
    }
}

pub fn be_killed_at_once(_: &[String]) {
    raw::in_doomed_thread(|| {
        raw::confine(&[(SYS_getpgid, SECCOMP_RET_KILL_THREAD)]);
        call(SYS_getpgid, &[]);
    });
}

fn a_thread_killed_at_its_first_filtered_call_never_shows_as_unfiltered() {
    for mode in [Mode::Lean, Mode::Default] {
        let (_, run) = Scratch::new().record(flags(mode), &subject("killed-at-once", &[]));
        let stacks: Vec<_> = run.confinement().filter_map(|group| group.stack).collect();
        assert_eq!(stacks.len(), 1, "in {mode} mode");
        // `--lean` may come too late to read the filter, and must then say so.
        assert_eq!(run.stacks.contains_key(&stacks[0]), run.is_complete());
        assert!(run.is_complete() || mode == Mode::Lean);
    }
}

pub fn be_killed_in_each_way(_: &[String]) {
    // No core is dumped, whatever the host's settings.
    call(SYS_prctl, &[PR_SET_DUMPABLE.into(), 0]);
    let strict = raw::child(|| {
        call(SYS_prctl, &[PR_SET_SECCOMP.into(), SECCOMP_MODE_STRICT.into()]);
        call(SYS_times, &[]);
    });
    assert_eq!(raw::wait(strict), 128 + SIGKILL);

    raw::confine(&[
        (SYS_getpgid, SECCOMP_RET_KILL_THREAD),
        (SYS_getsid, SECCOMP_RET_KILL_THREAD),
        (SYS_getpriority, SECCOMP_RET_KILL_PROCESS),
    ]);
    let only_thread = raw::child(|| _ = call(SYS_getsid, &[]));
    assert_eq!(raw::wait(only_thread), 128 + SIGSYS);
    let two_threads = raw::child(|| raw::in_doomed_thread(|| _ = call(SYS_getpriority, &[])));
    assert_eq!(raw::wait(two_threads), 128 + SIGSYS);
    raw::in_doomed_thread(|| {
        raw::rename(b"victim");
        call(SYS_getpgid, &VICTIMS_ARGS);
    });
    raw::getppid(1);
}

fn a_kill_names_its_thread_its_call_and_its_arguments() {
    let (output, run) = record(Mode::Default, &subject("killed", &[]));
    assert_calls(&run, "times", &[("refused kill_thread", 1)]);
    assert_calls(&run, "getsid", &[("refused kill_thread", 1)]);
    assert_calls(&run, "getpriority", &[("refused kill_process", 1)]);
    assert_calls(&run, "getpgid", &[("refused kill_thread", 1)]);
    assert_calls(&run, "getppid", &[("ok", 1)]);
    assert_eq!(run.refusals.len(), 4, "{:#?}", run.refusals);
    let last = &run.refusals[3];
    assert_eq!(
        (&*last.thread, &*last.syscall, last.args, last.action),
        ("victim", "getpgid", VICTIMS_ARGS.map(i64::cast_unsigned), Action::KillThread)
    );
    output.complains("victim");
}
