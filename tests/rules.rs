//! Roles and phases of a runtime that the user starts, by the built-in rules and by the user's own.

use std::{
    collections::BTreeSet,
    env,
    os::unix::{fs::symlink, process::CommandExt},
    process::Command,
    thread,
};

use observatory_core::{
    footprint::Run,
    model::{GapKind, Mode, Outcome, Phase, PhaseSource},
};

use crate::support::{
    Output, Scratch, Subject, Trial,
    bundle::runc_bundle,
    expect::{assert_by, assert_gaps, flags, syscalls, who_and_when},
    needs_runc, needs_runsc, raw,
};

/// The names by which the built-in rules know parts of a runtime.
const DISGUISES: [&str; 5] = ["runc", "runc:[2:INIT]", "runsc-sandbox", "firecracker", "fc_vcpu 0"];

pub const SUBJECTS: &[Subject] =
    &[("impostor", pose_as_the_runtime), ("toy-runtime", be_a_runtime)];

pub fn tests() -> Vec<Trial> {
    trials![
        each_runc_under_a_shell_is_a_sandbox_with_roles_and_phases if needs_runc,
        #[full(Lab)]
        a_guest_cannot_pass_as_another_role_or_phase if needs_runc,
        a_runtime_that_starts_no_guest_never_looks_lean if needs_runc,
        runsc_do_gets_roles_and_phases if needs_runsc,
        plain_programs_are_named_after_themselves,
        a_users_rules_apply_however_the_file_was_saved,
        wrong_rules_are_named_by_file_and_line,
    ]
}

fn phases_of(run: &Run, role: &str) -> Vec<Phase> {
    let rows = syscalls(run).filter(|(row, _)| &*row.role == role);
    rows.map(|(row, _)| row.phase).collect::<BTreeSet<_>>().into_iter().collect()
}

fn record_words(scratch: &Scratch, words: &str) -> (Output, Run) {
    scratch.record(flags(Mode::Default), &words.split(' ').collect::<Vec<_>>())
}

fn each_runc_under_a_shell_is_a_sandbox_with_roles_and_phases() {
    let scratch = Scratch::new();
    let runc = runc_bundle(&scratch, "work", &["ioctls 9", "syscall 999"]);
    let script = format!("{runc} && {runc}");
    let (output, run) = scratch.record(flags(Mode::Default), &["sh", "-c", &script]);
    output.exits(0);
    assert_gaps(&run, &[]);
    let sandboxes: Vec<_> = run.sandboxes.values().map(|one| (&*one.runtime, one.phases)).collect();
    assert_eq!(sandboxes, [("runc", PhaseSource::Inferred); 2]);
    let in_each = [("1 guest workload", 1), ("2 guest workload", 1)];
    assert_by(&run, "syscall_999", who_and_when, &in_each);
    assert_by(&run, "pivot_root", who_and_when, &[("1 init setup", 1), ("2 init setup", 1)]);
    assert_eq!(phases_of(&run, "guest"), [Phase::Workload]);
    let runtime = phases_of(&run, "runtime");
    assert!(runtime.contains(&Phase::Setup) && runtime.contains(&Phase::Teardown), "{runtime:?}");
}

/// Pulls every trigger that a rule can have, under each disguise in turn, and calls 999 after each.
/// Every exec is from a second thread, so the container's first thread ends each time.
fn pose_as_the_runtime(args: &[String]) {
    let round: usize = args[0].parse().unwrap();
    let mark = || _ = raw::call(999, &[]);
    mark();
    let Some(name) = DISGUISES.get(round) else { return };
    raw::rename(name.as_bytes());
    mark();
    raw::confine(&[]);
    mark();
    raw::call(libc::SYS_ioctl, &[-1, 0xae80]);
    mark();
    raw::wait(raw::child(mark));

    let link = format!("/dev/shm/{name}");
    symlink("/e2e", &link).unwrap();
    let next = (round + 1).to_string();
    let exec = move || {
        raw::rename(name.as_bytes());
        mark();
        panic!("{}", Command::new(link).arg0(name).args(["subject", "impostor", &next]).exec())
    };
    thread::spawn(exec).join().unwrap()
}

fn a_guest_cannot_pass_as_another_role_or_phase() {
    let scratch = Scratch::new();
    let (output, run) = record_words(&scratch, &runc_bundle(&scratch, "impostor", &["0"]));
    output.exits(0);
    assert_gaps(&run, &[]);
    let marks = 6 * DISGUISES.len() as u64 + 1;
    assert_by(
        &run,
        "syscall_999",
        |row| format!("{} {}", row.role, row.phase),
        &[("guest workload", marks)],
    );
    // Its filters open sandboxes of their own, but only inside the first.
    let first = run.sandbox().unwrap().id;
    assert!(run.sandboxes.keys().all(|&id| run.lineage(id).last() == Some(first)));
    let guests = run.tree.threads().filter(|thread| thread.role.is_guest());
    let last_start = guests.map(|thread| thread.started).max().unwrap();
    let teardowns: Vec<_> = run
        .phases
        .iter()
        .filter(|mark| mark.sandbox == first && mark.phase == Phase::Teardown)
        .collect();
    assert!(matches!(teardowns[..], [only] if only.at >= last_start), "{:#?}", run.phases);
}

fn a_runtime_that_starts_no_guest_never_looks_lean() {
    let scratch = Scratch::new();
    let script = "runc --root state run no-bundle; true";
    let (output, run) = scratch.record(flags(Mode::Default), &["sh", "-c", script]);
    output.exits(0).complains("never seen to start a guest");
    assert_gaps(&run, &[GapKind::Failed]);
}

fn runsc_do_gets_roles_and_phases() {
    let scratch = Scratch::new();
    let state = scratch.path("state");
    let runsc = format!("runsc --root={} --network=none --ignore-cgroups", state.display());
    let (output, run) = record_words(&scratch, &format!("{runsc} do /bin/echo hello"));
    // Newer releases keep a network namespace mounted in their state folder.
    let _ = nix::mount::umount(&state.join("null-netns"));
    output.exits(0).prints("hello");
    assert_gaps(&run, &[]);
    let sandboxes: Vec<_> = run.sandboxes.values().map(|one| (&*one.runtime, one.phases)).collect();
    assert_eq!(sandboxes, [("runsc", PhaseSource::Inferred)]);
    for role in ["sentry", "gofer"] {
        assert!(phases_of(&run, role).starts_with(&[Phase::Setup, Phase::Workload]), "{role}");
        let groups: Vec<_> = run.confinement().filter(|group| &*group.role == role).collect();
        assert!(
            !groups.is_empty() && groups.iter().all(|group| group.stack.is_some()),
            "{groups:#?}"
        );
    }
    assert!(phases_of(&run, "runtime").contains(&Phase::Teardown));
    let caught = syscalls(&run).filter(|(row, _)| row.outcome == Outcome::Intercepted);
    assert_eq!(caught.map(|(row, _)| &*row.role).collect::<BTreeSet<_>>(), ["stub"].into());
    assert!(run.refusals.is_empty(), "{:#?}", run.refusals);
}

fn plain_programs_are_named_after_themselves() {
    let script = "ls >/dev/null; cat /dev/null; ls >/dev/null; exec sleep 0";
    let (output, run) = Scratch::new().record(flags(Mode::Default), &["sh", "-c", script]);
    output.exits(0);
    let ends = [("0 cat workload", 1), ("0 ls workload", 2), ("0 sleep workload", 1)];
    assert_by(&run, "exit_group", who_and_when, &ends);
    assert_eq!(run.phase_source(), PhaseSource::None);
}

const TOY_RULES: &str = r#"runtime = "toy"
start = "boss"

[[rule]]
on = "exec"
names = ["toy*"]
to = "boss"

[[rule]]
from = ["boss"]
on = "fork"
to = "helper"

[[rule]]
from = ["helper"]
on = "filter"
to = "worker"
starts_guest = true

# Too late to apply: once the guest runs, a rename changes no role that a rule has given.
[[rule]]
from = ["worker"]
on = "rename"
to = "boss"
"#;

fn be_a_runtime(_: &[String]) {
    raw::getppid(1);
    raw::wait(raw::child(|| {
        raw::getppid(20);
        raw::confine(&[]);
        raw::getppid(100);
        raw::rename(b"boss");
        raw::getppid(200);
    }));
    raw::getppid(4000);
}

fn a_users_rules_apply_however_the_file_was_saved() {
    let scratch = Scratch::new();
    scratch.write("rules/Toy.TOML", format!("\u{feff}{}", TOY_RULES.replace('\n', "\r\n")));
    symlink(env::current_exe().unwrap(), scratch.path("toy-1.0")).unwrap();
    let flags = ["--surfaces=syscall", "--rules=rules"];
    let (output, run) = scratch.record(&flags, &["./toy-1.0", "subject", "toy-runtime"]);
    output.exits(0);
    assert_gaps(&run, &[]);
    assert_eq!(run.sandbox().unwrap().runtime, "toy");
    let expected = [
        ("1 boss setup", 1),
        ("1 helper setup", 20),
        ("1 worker workload", 300),
        ("1 boss teardown", 4000),
    ];
    assert_by(&run, "getppid", who_and_when, &expected);
}

fn wrong_rules_are_named_by_file_and_line() {
    let scratch = Scratch::new();
    let refusal = || scratch.run(&["record", "--rules=rules", "--", "true"]).exits(125);
    refusal().complains("cannot read the rules in rules");
    scratch.write("rules/toy.toml", TOY_RULES.replacen("on = \"fork\"", "on = \"spoon\"", 1));
    refusal().complains("toy.toml").complains("11").complains("spoon");
    scratch.write("rules/toy.toml", TOY_RULES.replacen("[\"helper\"]", "[\"halper\"]", 1));
    refusal().complains("toy.toml").complains("`halper`");
}
