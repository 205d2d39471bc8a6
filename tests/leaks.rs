//! The `leaks` scenario and the stand-alone agent, against what the host really holds.

use std::fs;

use observatory_core::{footprint::Run, model::LeakVerdict};
use serde_json::Value;

use crate::support::{
    Output, Scratch, Subject, Trial, needs_lab, needs_program, needs_runc, needs_runsc,
};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        runc_leaks_the_kernels_identity_and_runsc_does_not if || needs_runc().and(needs_runsc()),
        a_planted_host_file_turns_its_verdict if needs_runsc,
        a_microvm_has_its_own_boot_and_memory if needs_lab,
        the_agent_alone_sees_the_namespace_that_it_is_in if || needs_program("unshare"),
        cut_or_foreign_output_is_never_a_clean_result,
    ]
}

fn verdict(run: &Run, name: &str) -> LeakVerdict {
    run.leaks.iter().find(|leak| leak.name == name).unwrap().verdict
}

fn host(path: &str) -> String {
    fs::read_to_string(path).unwrap().trim().to_owned()
}

fn runc_leaks_the_kernels_identity_and_runsc_does_not() {
    let scratch = Scratch::new();
    let output = scratch.run(&["run", "leaks", "--runtime", "runc,runsc", "-o", "."]).exits(0);
    let (runc, runsc) = (scratch.open("runc.obs"), scratch.open("runsc.obs"));
    assert_eq!((runc.leaks.len(), runsc.leaks.len()), (32, 32));
    for name in ["kernel-release", "kernel-build", "kernel-cmdline", "boot-time"] {
        assert_eq!(verdict(&runc, name), LeakVerdict::Leaked, "{name}");
        assert_eq!(verdict(&runsc, name), LeakVerdict::Synthetic, "{name}");
    }
    assert_eq!(verdict(&runc, "host-processes"), LeakVerdict::Synthetic);

    let boot_id = host("/proc/sys/kernel/random/boot_id");
    assert_eq!(verdict(&runc, "boot-id"), LeakVerdict::Leaked);
    assert!(!fs::read_to_string(scratch.path("runc.obs")).unwrap().contains(&boot_id));
    assert!(!output.prints("kernel-release").stdout.contains(&boot_id));
}

fn a_planted_host_file_turns_its_verdict() {
    // Not every host has a machine id, so the recorder gets one of ours, in its own mount namespace.
    const WITH_AN_ID: &str =
        "mount -t overlay -o lowerdir=$PWD/etc:/etc overlay /etc && exec \"$@\"";
    let scratch = Scratch::new();
    scratch.write("etc/machine-id", "0123456789abcdef0123456789abcdef\n");
    let mount = "[runsc]\nmounts = [{ source = '/etc/machine-id', target = '/etc/machine-id' }]\n";
    let with = |settings: &str| {
        scratch.write("leaks.toml", format!("{settings}[[step]]\nleaks = true\n"));
        let mut command = scratch.program("unshare");
        command.args(["--mount", "sh", "-c", WITH_AN_ID, "sh", crate::support::observatory()]);
        Output::of(command.args(["run", "./leaks.toml", "--runtime", "runsc", "-o", "."])).exits(0);
        verdict(&scratch.open("runsc.obs"), "machine-id")
    };
    assert_eq!((with(""), with(mount)), (LeakVerdict::Absent, LeakVerdict::Leaked));
}

fn a_microvm_has_its_own_boot_and_memory() {
    let scratch = Scratch::new();
    scratch.run(&["run", "leaks", "--runtime", "libkrun", "-o", "."]).exits(0);
    let run = scratch.open("libkrun.obs");
    for name in ["boot-id", "boot-time", "kernel-cmdline", "ram-total"] {
        assert_eq!(verdict(&run, name), LeakVerdict::Synthetic, "{name}");
    }
}

/// What the agent prints in a user, pid and network namespace of its own.
fn survey(scratch: &Scratch) -> String {
    scratch.run(&["agent", "write", "agent"]).exits(0);
    let flags = ["--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"];
    Output::of(scratch.program("unshare").args(flags).arg("./agent")).exits(0).stdout
}

fn named<'a>(answer: &'a Value, list: &str, name: &str) -> &'a Value {
    answer[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

fn the_agent_alone_sees_the_namespace_that_it_is_in() {
    let scratch = Scratch::new();
    // As `docker logs --timestamps` gives it for a container with a terminal.
    let logged: String =
        survey(&scratch).lines().map(|line| format!("12:00:00Z {line}\r\n")).collect();
    scratch.write("log", [b"starting \xff\r\n", logged.as_bytes()].concat());
    let output = scratch.run(&["agent", "read", "log", "--format", "json"]).exits(0);
    let answer = output.json();
    assert_eq!(named(&answer, "leaks", "boot-id")["verdict"], "leaked");
    assert_eq!(named(&answer, "leaks", "host-processes")["verdict"], "synthetic");
    assert_eq!(named(&answer, "primitives", "ptrace")["guest"], "ok");
    assert_eq!(named(&answer, "primitives", "open_by_handle")["works"], false);
    assert_eq!(named(&answer, "primitives", "nf_tables")["guest"], "skipped");
    assert!(!output.stdout.contains(&host("/proc/sys/kernel/random/boot_id")));
}

fn cut_or_foreign_output_is_never_a_clean_result() {
    let scratch = Scratch::new();
    scratch.write(
        "cut",
        "@survey {\"leak\":{\"name\":\"hostname\",\"values\":[\"\\u001b[2J\"]}}\n@surv",
    );
    let output = scratch.run(&["agent", "read", "cut", "--keep-leaked-values"]).exits(1);
    output.complains("cut or damaged").prints("did not answer").prints(r"\x1b[2J");
    scratch.write("foreign", "sh: ./agent: Permission denied\n");
    scratch.run(&["agent", "read", "foreign"]).exits(2).complains("no line from the agent");
    scratch.run(&["agent", "read", "/dev/zero"]).exits(2).complains("limit of 4 MiB");
}
