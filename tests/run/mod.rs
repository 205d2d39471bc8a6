//! `observatory run` with real runc and runsc.

mod bad_input;
mod faults;
pub mod oracles;
mod scripts;
mod sweep;

use std::{collections::BTreeSet, fs, os::unix::process::CommandExt, path::Path, process::Command};

use observatory_core::{footprint::Footprint, model::Phase};

use self::scripts::{shell_scenario, with_fake_runtime};
use crate::support::{
    Output, Scratch, Subject, Trial, expect::syscall_names, leftovers::assert_nothing_is_left,
};

pub const SUBJECTS: &[Subject] = &[("false-init", impostor)];

pub fn tests() -> Vec<Trial> {
    let own = trials![
        #[full(Arm)]
        both_containers_give_complete_footprints,
        many_runs_share_one_recording,
        a_guest_named_as_the_runtime_is_still_the_guest,
        a_users_root_is_used_but_never_changed,
        flags_reach_the_runtime,
        the_runtime_inherits_none_of_our_descriptors,
    ];
    [own, bad_input::tests(), faults::tests(), oracles::tests(), sweep::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn both_containers_give_complete_footprints() {
    let scratch = Scratch::new();
    let output = scratch
        .run(&["run", "heavy", "--runtime", "runc,RUNSC", "--keep-arguments", "-o", "new/out"])
        .exits(0);
    assert!(output.stdout.lines().all(|line| line.chars().count() <= 100), "{}", output.stdout);
    output.prints("guest").prints("sentry").prints("gofer");

    let [runc, runsc] = ["runc", "runsc"].map(|name| scratch.open(&format!("new/out/{name}.obs")));
    for run in [&runc, &runsc] {
        assert!(run.is_complete(), "{:?}", run.gaps().collect::<Vec<_>>());
        assert_eq!(run.steps.iter().filter(|step| step.error.is_none()).count(), 10);
        assert!(syscall_names(run, |row| row.phase == Phase::Setup).contains("pivot_root"));
        assert!(!syscall_names(run, |row| row.phase == Phase::Workload).contains("pivot_root"));
        assert_nothing_is_left(run);
    }
    // The scenario renames one file in each of its hundred rounds, and nowhere else.
    let renames =
        runc.rows().filter(|(row, _)| row.role.is_guest() && row.name.starts_with("rename"));
    let renames: Vec<_> = renames.map(|(row, count)| (row.step.as_deref(), count)).collect();
    assert_eq!(renames, [(Some("files"), 100)]);
    assert!(syscall_names(&runsc, |row| row.role.is_guest()).is_empty());
    assert!(!syscall_names(&runsc, |row| &*row.role == "sentry" && row.step.is_some()).is_empty());
}

fn many_runs_share_one_recording() {
    let scratch = Scratch::new();
    scratch.write("runc.obs", "what was here before\n");
    scratch.run(&["run", "--runtime", "runc", "--runs", "3", "-o", "."]).exits(0);
    let footprint = Footprint::open(&scratch.path("runc.obs")).unwrap();
    assert!(footprint.is_complete());
    let guests: Vec<BTreeSet<_>> = footprint
        .runs()
        .map(|run| run.rows().map(|(row, _)| row).filter(|row| row.role.is_guest()).collect())
        .collect();
    assert_eq!(guests.len(), 3);
    assert!(guests.iter().all(|rows| *rows == guests[0]), "lock-step leaves no stray call");
}

/// Takes the name of runc's init by exec and by prctl, and makes a call that runc never does.
fn impostor(args: &[String]) {
    if args.is_empty() {
        fs::copy("/subject", "/runc:[2:INIT]").unwrap();
        let error = Command::new("/runc:[2:INIT]").args(["subject", "false-init", "again"]).exec();
        panic!("{error}");
    }
    nix::sys::prctl::set_name(c"runc:[2:INIT]").unwrap();
    for _ in 0..7 {
        nix::unistd::getsid(None).unwrap();
    }
}

fn a_guest_named_as_the_runtime_is_still_the_guest() {
    let scratch = Scratch::new();
    let subject = std::env::current_exe().unwrap();
    scratch.write(
        "impostor.toml",
        format!(
            "rootfs = '/'\n[[step]]\ncommand = ['/subject', 'subject', 'false-init']\n\
             [runc]\nmounts = [{{ source = {subject:?}, target = '/subject' }}]\n"
        ),
    );
    scratch.run(&["run", "impostor.toml", "--runtime", "runc", "-o", "."]).exits(0);
    let run = scratch.open("runc.obs");
    let calls = run.rows().filter(|(row, _)| row.name == "getsid");
    let calls: Vec<_> = calls.map(|(row, count)| (&*row.role, row.phase, count)).collect();
    assert_eq!(calls, [("guest", Phase::Workload, 7)]);
}

fn a_users_root_is_used_but_never_changed() {
    let scratch = Scratch::new();
    let mark = format!("/{}", scratch.path("").file_name().unwrap().display());
    // What it leaves running must be gone before teardown.
    let script =
        format!("echo noise; echo x > {mark}; (while :; do umask 22; done) & test -s {mark}");
    let scenario = shell_scenario(&scratch, &script);
    scratch.run(&["run", scenario, "--runtime", "runc,runsc", "-o", "."]).exits(0);
    assert!(!Path::new(&mark).exists() && !Path::new("/.observatory").exists());
    let run = scratch.open("runc.obs");
    let teardown = run.phases.iter().find(|mark| mark.phase == Phase::Teardown).unwrap().at;
    let shells: Vec<_> = run.tree.threads().filter(|thread| thread.name == "sh").collect();
    assert!(shells.len() >= 2 && shells.iter().all(|shell| shell.ended.unwrap() <= teardown));
}

fn flags_reach_the_runtime() {
    let scratch = Scratch::new();
    let log = scratch.path("runc.log");
    // Saved by a Windows editor.
    scratch.write(
        "mine.toml",
        "\u{feff}[[step]]\r\nwork = 'Memory'\r\n[runc]\r\nflags = ['--debug']\r\n",
    );
    let flag = format!("runc=--log={}", log.display());
    scratch.run(&["run", "mine.toml", "--runtime", "runc", "--flag", &flag, "-o", "."]).exits(0);
    assert!(fs::read_to_string(log).unwrap().contains("debug"));
    let run = scratch.open("runc.obs");
    assert_eq!(run.header.scenario.as_deref(), Some("mine"));
    assert!(run.sandbox().unwrap().settings.contains(&"--debug".into()));
}

fn the_runtime_inherits_none_of_our_descriptors() {
    let scratch = Scratch::new();
    with_fake_runtime(&scratch, "exec ls /proc/self/fd > descriptors", &[]).exits(1);
    // With one that we inherited ourselves.
    let mut shell = scratch.program("sh");
    let script = "exec 7</dev/null; exec \"$0\" run --runtime runc --binary runc=./fake";
    Output::of(shell.args(["-c", script, crate::support::observatory()])).exits(1);
    // The last is the folder that `ls` reads.
    assert_eq!(fs::read_to_string(scratch.path("descriptors")).unwrap(), "0\n1\n2\n3\n");
}
