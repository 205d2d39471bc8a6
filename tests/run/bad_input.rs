//! What `run` says to input and runtimes that cannot work.

use std::os::unix::{fs::symlink, process::CommandExt};

use observatory_core::model::GapKind;

use super::scripts::{shell_scenario, with_fake_runtime};
use crate::support::{Output, Scratch, Trial, leftovers::assert_nothing_is_left};

pub fn tests() -> Vec<Trial> {
    trials![
        mistakes_are_named_before_anything_starts,
        it_needs_root,
        a_runtime_or_guest_that_misbehaves_fails_the_run,
        a_failing_command_gives_no_figures,
        a_command_that_hangs_times_out,
    ]
}

fn mistakes_are_named_before_anything_starts() {
    let scratch = Scratch::new();
    scratch.write("wrong.toml", "[[step]]\nwork = 'files'\nruonds = 3\n");
    scratch.write("huge.toml", "#".repeat(300_000));
    scratch.write(
        "docker.json",
        r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"include": {"caps": []}}]}"#,
    );
    scratch.write("file", "kept");
    scratch.write("linked/other", "");
    symlink("../file", scratch.path("linked/runc.obs")).unwrap();
    let shell = shell_scenario(&scratch, "true");
    let cases: [(&[&str], &str); 12] = [
        (&["ligth"], "try `light`"),
        (&["none.toml"], "cannot read none.toml"),
        (&["wrong.toml"], "wrong.toml, line 3: unknown field `ruonds`"),
        (&["huge.toml"], "larger than the limit"),
        (&["--runtime", "rnuc"], "try `runc`"),
        (&["--runs", "0"], "--runs"),
        (&["--platform", "kvm"], "--platform is for a runtime that --runtime leaves out"),
        (&["--binary", "runc=./none"], "./none is not a program"),
        (&["--profile", "docker.json"], "no key `include`; try `includes`"),
        (&["-o", "file/out"], "cannot create the folder file/out"),
        (&["-o", "linked"], "is a symbolic link"),
        (&[shell, "--profile", "privileged"], "--allow-privileged-command"),
    ];
    for (args, complaint) in cases {
        let output = scratch.run(&[&["run", "--runtime", "runc"], args].concat());
        assert_eq!(output.exits(2).complains(complaint).stdout, "");
    }
    assert_eq!(std::fs::read(scratch.path("file")).unwrap(), b"kept");
}

fn it_needs_root() {
    // Through /proc, since that user may not be able to reach the binary by its path.
    let binary = std::fs::File::open(crate::support::observatory()).unwrap();
    let mut command = std::process::Command::new("/proc/self/fd/0");
    let output = Output::of(command.arg("run").stdin(binary).current_dir("/").uid(65534));
    assert_eq!(output.exits(2).complains("sudo").stderr.lines().count(), 1);
}

fn a_runtime_or_guest_that_misbehaves_fails_the_run() {
    const GREET: &str = r#"echo '@agent {"id":0,"answer":"ready"}'"#;
    let cases = [
        (
            "echo 'no such cgroup' >&2; exit 3".to_owned(),
            "exit status: 3; its last output: no such cgroup",
        ),
        ("exit 0".to_owned(), "in set-up: the runtime ended"),
        (r"printf 'junk \033[2J\n'; sleep 600".to_owned(), r"sent garbage: `junk \x1b[2J`"),
        ("cat /dev/zero".to_owned(), "longer than the limit"),
        (format!("{GREET}; {GREET}; sleep 600"), "answers no request"),
    ];
    for (script, complaint) in cases {
        let scratch = Scratch::new();
        let output = with_fake_runtime(&scratch, &script, &[]).exits(1).complains(complaint);
        assert!(!output.prints("FAILED").stdout.contains('\x1b'));
        let run = scratch.open("runc.obs");
        assert!(run.gaps().any(|gap| gap.kind == GapKind::Failed));
        assert_eq!(run.tree.alive().count(), 0);
    }
    with_fake_runtime(&Scratch::new(), "yes >&2", &["--timeout", "0.2"])
        .exits(1)
        .complains("in set-up: timed out");
}

fn a_failing_command_gives_no_figures() {
    let scratch = Scratch::new();
    let scenario = shell_scenario(&scratch, "echo no luck; exit 3");
    let output =
        scratch.run(&["run", scenario, "--runtime=runc", "--runs=3", "--keep-arguments", "-o."]);
    let output = output.exits(1).complains("in step sh: /bin/sh ended with exit status: 3");
    let figures = output.stdout.lines().find(|line| line.starts_with("distinct host syscalls"));
    assert!(figures.unwrap().ends_with("failed"), "{output:?}");
    let run = scratch.open("runc.obs");
    assert!(!run.is_complete() && run.steps[0].error.is_some());
    assert_nothing_is_left(&run);
}

fn a_command_that_hangs_times_out() {
    let scratch = Scratch::new();
    let scenario = shell_scenario(&scratch, "sleep 600");
    let output = scratch.run(&[
        "run",
        scenario,
        "--runtime=runc",
        "--timeout=1s",
        "--keep-arguments",
        "-o.",
    ]);
    output.exits(1).complains("timed out after 1s");
    assert_nothing_is_left(&scratch.open("runc.obs"));
}
