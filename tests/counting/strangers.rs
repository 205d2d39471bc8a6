//! Tasks outside the target that are given the memory of its dead tasks. None of their calls may count.

use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use libc::{SYS_getppid, SYS_getsid};
use observatory_core::model::AttachMode;

use crate::support::{
    Output, Scratch, Trial,
    expect::{assert_calls, assert_gaps, total},
    in_lab,
    mounts::with_names_swapped_in_btf,
    raw, subject,
};

const THREADS: u64 = 40;

pub fn tests() -> Vec<Trial> {
    trials![
        #[always(Newest)]
        strangers_at_the_addresses_of_dead_tasks_are_not_counted,
        strangers_are_not_counted_even_if_no_task_is_seen_to_be_freed,
    ]
}

fn rounds() -> u64 {
    if in_lab() { 6 } else { 30 }
}

/// Threads that each make one call and end. The pause lets the kernel free them.
fn one_round(call: i64) {
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(|| raw::call(call, &[0])))));
    thread::sleep(Duration::from_millis(10));
}

pub fn come_and_go(_: &[String]) {
    (0..rounds()).for_each(|_| one_round(SYS_getppid));
}

fn check_beside_strangers(mode: AttachMode) {
    let (scratch, is_done) = (Scratch::new(), AtomicBool::new(false));
    let mut record = scratch.command(&["record", "--surfaces=syscall", "-o", "out.obs", "--"]);
    record.args(subject("come-and-go", &[])).env("OBSERVATORY_ATTACH", mode.to_string());
    let recorder = record.stderr(Stdio::piped()).spawn().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                // Until the file exists, strangers would only slow the recorder's start.
                match scratch.path("out.obs").exists() {
                    true => one_round(SYS_getsid),
                    false => thread::sleep(Duration::from_millis(10)),
                }
            }
        });
        let output = recorder.wait_with_output();
        is_done.store(true, SeqCst);
        output
    });
    Output::from(output.unwrap()).exits(0);

    let run = scratch.open("out.obs");
    assert_eq!(total(&run, "getsid"), 0, "strangers were counted in the {mode} mode");
    // Where the kernel preempts, the fast mode loses events, and says so.
    if mode == AttachMode::PreemptSafe || run.is_complete() {
        assert_gaps(&run, &[]);
        assert_calls(&run, "getppid", &[("ok", rounds() * THREADS)]);
        assert_eq!(run.tree.threads().count() as u64, 1 + rounds() * THREADS);
    }
}

fn strangers_at_the_addresses_of_dead_tasks_are_not_counted() {
    check_beside_strangers(AttachMode::Fast);
    check_beside_strangers(AttachMode::PreemptSafe);
}

/// The recorder is led to attach its program for freed tasks to a tracepoint that does not fire for
/// them. That is as if the kernel skipped the program every time.
fn strangers_are_not_counted_even_if_no_task_is_seen_to_be_freed() {
    let tracepoints = ["btf_trace_sched_process_free", "btf_trace_sched_kthread_stop"];
    with_names_swapped_in_btf(tracepoints, || check_beside_strangers(AttachMode::PreemptSafe));
}
