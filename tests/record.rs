//! `record` as a command: what it passes on, what it writes, and what it says to bad input.

mod child;
mod file;
mod privileges;
mod refused;
mod secrets;

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::process::CommandExt},
};

use self::refused::{OUR_FAILURE, assert_refused, attempt};
use crate::support::{NOBODY, Output, Scratch, Subject, Trial, mounts, observatory};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    let own = trials![
        without_root_it_says_to_use_sudo_and_still_reads_files,
        without_btf_it_names_the_kernel_option,
        the_kernels_btf_is_read_once,
        a_usage_error_is_our_failure_and_not_the_commands,
    ];
    [own, child::tests(), file::tests(), privileges::tests(), secrets::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn without_root_it_says_to_use_sudo_and_still_reads_files() {
    let scratch = Scratch::new();
    scratch.record(&["--surfaces=syscall"], &["true"]).0.exits(0);
    for path in [scratch.path(""), scratch.path("out.obs")] {
        std::os::unix::fs::chown(path, Some(NOBODY), None).unwrap();
    }
    // By descriptor, since the checkout may be in a folder that only its owner can enter.
    let binary = File::open(observatory()).unwrap();
    let as_nobody = |args: &[&str]| {
        let mut command = scratch.program(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        command.uid(NOBODY).gid(NOBODY).args(args);
        command
    };
    let record = ["record", "-o", "out.obs", "--", "touch", "ran"];
    assert_refused(&scratch, &mut as_nobody(&record), "sudo");
    Output::of(&mut as_nobody(&["show", "out.obs", "--format=csv"])).exits(0).prints("execve");
}

fn without_btf_it_names_the_kernel_option() {
    let scratch = Scratch::new();
    mounts::with_tmpfs("/sys/kernel/btf".as_ref(), "size=4k", || {
        assert_refused(&scratch, &mut attempt(&scratch, "out.obs"), "CONFIG_DEBUG_INFO_BTF");
    });
    assert!(!scratch.path("out.obs").exists());
}

fn a_usage_error_is_our_failure_and_not_the_commands() {
    let scratch = Scratch::new();
    assert_refused(&scratch, &mut scratch.command(&["record"]), "-- COMMAND");
    scratch.run(&["record", "--duration=soon", "--", "true"]).exits(OUR_FAILURE).complains("30s");
    scratch.run(&["record", "--lean", "--latency", "--", "true"]).exits(OUR_FAILURE);
    scratch.run(&["record", "--help"]).exits(0).prints("--lean");
}

fn the_kernels_btf_is_read_once() {
    let scratch = Scratch::new();
    let mut strace = scratch.program("strace");
    strace.args([
        "-f",
        "--successful-only",
        "--trace=openat",
        "--trace-path=/sys/kernel/btf/vmlinux",
        "-o",
        "opens",
    ]);
    Output::of(strace.args([observatory(), "record", "-o", "out.obs", "--", "true"])).exits(0);
    let opens = std::fs::read_to_string(scratch.path("opens")).unwrap();
    assert_eq!(opens.matches("vmlinux").count(), 1, "{opens}");
}
