//! Shell scripts that stand in for a workload or for a runtime.

use crate::support::{Output, Scratch};

/// A scenario that runs a shell script in a copy-on-write view of this host's root.
pub fn shell_scenario(scratch: &Scratch, script: &str) -> &'static str {
    let text = format!("rootfs = '/'\n[[step]]\ncommand = ['/bin/sh', '-c', '''{script}''']\n");
    scratch.write("shell.toml", text);
    "shell.toml"
}

/// Runs a scenario with a shell script in place of runc.
pub fn with_fake_runtime(scratch: &Scratch, script: &str, flags: &[&str]) -> Output {
    let banner = "[ \"$1\" = --version ] && exec echo fake 1.0";
    scratch.write("fake.txt", format!("#!/bin/sh\n{banner}\n{script}\n"));
    // Written here, it could still be open in another test's child, and so not executable.
    Output::of(scratch.program("install").args(["fake.txt", "fake"])).exits(0);
    let run = ["run", "--runtime", "runc", "--binary", "runc=./fake", "-o", "."];
    scratch.run(&[&run, flags].concat())
}
