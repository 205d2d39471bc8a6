//! The recorded command: it runs as it would alone, and its end is passed on.

use std::fs::File;

use nix::sys::signal::{Signal, killpg};
use observatory_core::model::{GapKind, Mode};

use crate::support::{
    Output, Scratch, Trial,
    expect::{assert_calls, assert_gaps, flags},
    work::Recorder,
};

pub fn tests() -> Vec<Trial> {
    trials![
        its_streams_and_arguments_are_its_own,
        it_inherits_no_descriptor_limit_signal_or_variable_of_ours,
        a_failure_is_passed_on_and_never_looks_clean,
        a_command_that_cannot_start_gets_a_shells_status,
        ctrl_c_and_sigterm_end_it_and_leave_a_whole_file,
        a_duration_ends_it,
    ]
}

fn its_streams_and_arguments_are_its_own() {
    let scratch = Scratch::new();
    let script = r#"cat; printf '[%s]' "$@"; echo grumble >&2"#;
    let mut record = scratch.command(&["record", "--surfaces=syscall", "--", "sh", "-c", script]);
    record.args(["sh", "--lean", "", "a b", "--"]);
    record.stdin(File::open(scratch.write("input", "typed\n")).unwrap());
    let output = Output::of(&mut record).exits(0).complains("observatory.obs");
    assert_eq!(output.stdout, "typed\n[--lean][][a b][--]");
    assert!(output.stderr.starts_with("grumble\n"), "{output:?}");
    assert_gaps(&scratch.open("observatory.obs"), &[]);
}

/// With every surface that this kernel has, since each opens descriptors of its own.
fn it_inherits_no_descriptor_limit_signal_or_variable_of_ours() {
    let scratch = Scratch::new();
    let script = "ls /proc/self/fd; cat /proc/self/limits; umask; env | sort | cksum; \
                  exec grep -E '^(Sig(Blk|Ign)|Cap|NoNewPrivs)' /proc/self/status";
    // A low soft limit shows a recorder that raises its own and passes that on.
    let run_after = |prefix: &[&str]| {
        let mut shell = scratch.program("sh");
        shell.args(["-c", r#"ulimit -Sn 900; exec "$@""#, "sh"]).args(prefix);
        Output::of(shell.args(["sh", "-c", script])).exits(0).stdout
    };
    assert_eq!(run_after(&[crate::support::observatory(), "record", "--"]), run_after(&[]));
}

fn a_failure_is_passed_on_and_never_looks_clean() {
    for (script, status) in [("exit 3", 3), ("kill -KILL $$", 137)] {
        let (output, run) = Scratch::new().record(flags(Mode::Default), &["sh", "-c", script]);
        output.exits(status.into()).complains(&format!("status {status}"));
        assert_eq!(run.trailer.as_ref().unwrap().status, Some(status));
        assert_gaps(&run, &[GapKind::Failed]);
    }
}

fn a_command_that_cannot_start_gets_a_shells_status() {
    let scratch = Scratch::new();
    scratch.write("plain", "not executable");
    for (command, status) in [("no-such-program", 127), ("./absent", 127), ("./plain", 126)] {
        let record = ["record", "--surfaces=syscall", "-o", "out.obs", "--", command];
        let output = scratch.run(&record).exits(status).complains(command);
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
        if scratch.path("out.obs").exists() {
            assert_gaps(&scratch.open("out.obs"), &[GapKind::Failed]);
        }
    }
}

fn ctrl_c_and_sigterm_end_it_and_leave_a_whole_file() {
    // A terminal signals the whole group; a service manager may signal the recorder alone.
    let ctrl_c: fn(&Recorder) = |recorder| killpg(recorder.pid(), Signal::SIGINT).unwrap();
    for (end, status) in [(ctrl_c, 130), (|recorder| recorder.signal(Signal::SIGTERM), 143)] {
        let scratch = Scratch::new();
        let mut recorder = Recorder::start(&scratch, "out.obs");
        recorder.order("getppid 500");
        end(&recorder);
        recorder.wait().exits(status);
        let run = scratch.open("out.obs");
        assert_calls(&run, "getppid", &[("ok", 500)]);
        assert_gaps(&run, &[GapKind::Interrupted]);
        assert_eq!(run.tree.alive().count(), 0);
    }
}

fn a_duration_ends_it() {
    let flags = ["--surfaces=syscall", "--duration=0.2"];
    let (output, run) = Scratch::new().record(&flags, &["sleep", "600"]);
    output.exits(130);
    assert_gaps(&run, &[GapKind::Interrupted]);
    assert_eq!(run.tree.alive().count(), 0);
}
