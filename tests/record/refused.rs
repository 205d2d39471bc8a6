//! A `record` that must be refused before its command runs.

use std::process::Command;

use crate::support::{Output, Scratch};

pub const OUR_FAILURE: i32 = 125;

/// A `record` whose command would leave a trace.
pub fn attempt(scratch: &Scratch, output: &str) -> Command {
    scratch.command(&["record", "--surfaces=syscall", "-o", output, "--", "touch", "ran"])
}

/// It must fail with one line that says this, before the command has run.
#[track_caller]
pub fn assert_refused(scratch: &Scratch, command: &mut Command, says: &str) {
    let output = Output::of(command).exits(OUR_FAILURE).complains(says);
    assert_eq!((output.stderr.lines().count(), &*output.stdout), (1, ""), "{output:?}");
    assert!(!scratch.path("ran").exists());
}
