//! Who is followed: every descendant, however it is made, and nobody else.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::symlink, process::CommandExt},
    process::Command,
    thread,
    time::Duration,
};

use libc::*;
use nix::unistd::Pid;
use observatory_core::model::Mode;

use crate::support::{
    Output, Scratch, Trial,
    arch::{by_arch, vfork},
    expect::{assert_calls, assert_gaps, flags, record, scaled, seen_as, total},
    observatory, raw,
    raw::call,
    subject, subject_command, wait_until,
};

const HOSTILE_NAME: &[u8] = b"\x1b[2J\xff\n\x07,\"x";
const ESCAPED_NAME: &str = r#"\x1b[2J\xff\x0a\x07,"x"#;

pub fn tests() -> Vec<Trial> {
    trials![
        brief_children_are_all_counted_however_they_are_made,
        a_grandchild_is_waited_for_after_its_parent_has_gone,
        an_exec_from_a_second_thread_is_followed,
        in_a_pid_namespace_counts_hold_and_a_reused_pid_is_not_followed,
        a_hostile_name_is_escaped_everywhere,
    ]
}

fn work(order: &str) -> Command {
    subject_command("work", &[order])
}

pub fn have_brief_children(_: &[String]) {
    let live_briefly = || {
        raw::getppid(1);
        thread::sleep(Duration::from_millis(1));
    };
    for _ in 0..scaled(2000) / 50 {
        let children: Vec<_> = (0..50).map(|_| raw::child(live_briefly)).collect();
        children.into_iter().for_each(|child| assert_eq!(raw::wait(child), 0));
    }
    (0..30).for_each(|_| assert_eq!(raw::wait(Pid::from_raw(vfork().try_into().unwrap())), 0));
    // Rust starts a plain command with posix_spawn.
    (0..4).for_each(|_| assert!(work("getppid 1").status().unwrap().success()));
}

fn brief_children_are_all_counted_however_they_are_made() {
    let forked = scaled(2000);
    for mode in [Mode::Lean, Mode::Default] {
        let (_, run) = record(mode, &subject("brief-children", &[]));
        let ok = seen_as(mode, "ok");
        assert_calls(&run, "getppid", &[(ok, forked + 34)]);
        // A child's return from the call that made it is neither a second call nor a refusal.
        assert_calls(&run, "vfork", by_arch(&[(ok, 30)], &[]));
        assert_eq!(total(&run, "clone") + total(&run, "clone3"), forked + by_arch(4, 34));
        assert_calls(&run, "exit_group", &[(seen_as(mode, "unfinished"), forked + 5)]);
    }
}

pub fn daemonise(_: &[String]) {
    let grandchild = || {
        call(SYS_setsid, &[]);
        // The test makes this file once the recorder has said that it waits.
        wait_until("the test lets us go on", || fs::exists("go").unwrap());
        raw::getppid(777);
    };
    raw::wait(raw::child(|| _ = raw::child(grandchild)));
}

fn a_grandchild_is_waited_for_after_its_parent_has_gone() {
    let scratch = Scratch::new();
    let log = File::create(scratch.path("log")).unwrap();
    let mut record = scratch.command(&["record", "-o", "out.obs"]);
    record.args(flags(Mode::Default)).arg("--").args(subject("daemon", &[]));
    let mut recorder = record.stderr(log).spawn().unwrap();
    wait_until("the recorder says that it waits", || {
        fs::read_to_string(scratch.path("log")).unwrap().contains("waiting for 1 ")
    });
    scratch.write("go", "");
    assert!(recorder.wait().unwrap().success());
    let run = scratch.open("out.obs");
    assert_calls(&run, "getppid", &[("ok", 777)]);
    assert_gaps(&run, &[]);
}

pub fn exec_from_a_thread(_: &[String]) {
    let exec = || {
        raw::getppid(3);
        panic!("{}", work("getppid 40").exec())
    };
    thread::spawn(exec).join().unwrap()
}

fn an_exec_from_a_second_thread_is_followed() {
    let (_, run) = record(Mode::Default, &subject("exec-from-thread", &[]));
    assert_calls(&run, "getppid", &[("ok", 43)]);
    assert_calls(&run, "execve", &[("ok", 2)]);
    assert_eq!((run.tree.threads().count(), run.tree.alive().count()), (2, 0));
    assert!(run.tree.threads().all(|thread| thread.tid == thread.pid), "{:#?}", run.tree);
}

fn in_a_pid_namespace_counts_hold_and_a_reused_pid_is_not_followed() {
    let scratch = Scratch::new();
    let script = r#"
        recorder=$1; shift; mkfifo freed reused
        "$recorder" record --surfaces=syscall -o out.obs -- \
            sh -c '"$@" & wait; echo $! >freed; read line <reused' watched "$@" &
        read pid <freed
        echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
        "$@" & wait $!
        echo $pid $!; echo >reused; wait"#;
    let mut unshare = scratch.program("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh", observatory()]);
    let output = Output::of(unshare.args(subject("work", &["ioctls 123"]))).exits(0);
    let pids: Vec<u32> = output.stdout.split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids[0], pids[1], "the bystander was meant to take the watched child's pid");

    let run = scratch.open("out.obs");
    assert_calls(&run, "ioctl", &[("error EBADF", 123)]);
    assert_gaps(&run, &[]);
    assert!(run.tree.threads().any(|thread| thread.pid == pids[0]), "{:#?}", run.tree);
}

pub fn take_a_hostile_name(_: &[String]) {
    raw::rename(HOSTILE_NAME);
    raw::confine(&[(SYS_getppid, raw::errno(EPERM))]);
    raw::getppid(1);
}

fn a_hostile_name_is_escaped_everywhere() {
    let scratch = Scratch::new();
    let link = scratch.path(OsStr::from_bytes(HOSTILE_NAME));
    symlink(std::env::current_exe().unwrap(), &link).unwrap();
    // The harness reads argv[0] as UTF-8, so that must be another name.
    let script = r#"exec -a e2e "$0" subject ill-named"#;
    let command = [OsStr::new("bash"), OsStr::new("-c"), OsStr::new(script), link.as_os_str()];

    let (output, run) = scratch.record(flags(Mode::Default), &command);
    assert_eq!((&*run.refusals[0].role, &*run.refusals[0].thread), (ESCAPED_NAME, ESCAPED_NAME));
    let show = |flag| scratch.run(&["show", "out.obs", flag]).exits(0).stdout;
    let file = fs::read_to_string(scratch.path("out.obs")).unwrap();
    let shown = ["--format=text", "--format=json", "--format=csv", "--ceiling"].map(show);
    for text in shown.into_iter().chain([output.exits(0).stderr, file]) {
        assert!(text.contains("x1b[2J"), "the name is missing from:\n{text}");
        assert!(!text.contains(['\x1b', '\x07', char::REPLACEMENT_CHARACTER]), "{text:?}");
    }
}
