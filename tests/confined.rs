//! Sandboxes that are known by what confines them, what they may touch, and what they are denied.

pub mod agents;
mod denials;
mod finding;
mod names;

use std::{
    collections::BTreeSet,
    fs::File,
    os::{
        fd::AsRawFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    process::Command,
};

use serde_json::Value;

use crate::support::{Output, Scratch, Subject, Trial, arch::NATIVE, raw, subject};

pub const SUBJECTS: &[Subject] = &[
    ("launch", launch),
    ("nest", finding::nest),
    ("confine-itself", finding::confine_itself),
    ("monitor", finding::monitor),
    ("fork-and-rename", names::fork_and_rename),
    ("denied", denials::denied),
    ("deny-many", denials::deny_many),
];

pub fn tests() -> Vec<Trial> {
    [finding::tests(), names::tests(), agents::tests(), denials::tests()]
        .into_iter()
        .flatten()
        .collect()
}

/// Allows `r:PATH` to be read and run, and `w:PATH` to be changed too.
fn enter_landlock(rules: &[impl AsRef<str>]) {
    const ALL: u64 = 0x1fff;
    const READ_AND_RUN: u64 = 0xd;
    assert_eq!(raw::call(libc::SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS.into(), 1]), 0);
    let ruleset = raw::call(libc::SYS_landlock_create_ruleset, &[raw::address(&ALL), 8, 0]);
    for (kind, path) in rules.iter().filter_map(|it| it.as_ref().split_once(':')) {
        let folder = File::options().read(true).custom_flags(libc::O_PATH).open(path).unwrap();
        let rule =
            [if kind == "w" { ALL } else { READ_AND_RUN }, folder.as_raw_fd().try_into().unwrap()];
        assert_eq!(
            raw::call(libc::SYS_landlock_add_rule, &[ruleset, 1, raw::address(&rule), 0]),
            0
        );
    }
    assert_eq!(raw::call(libc::SYS_landlock_restrict_self, &[ruleset, 0]), 0);
}

/// A launcher that no rule knows. Before `--`, it takes Landlock's rules and the syscalls to refuse.
fn launch(args: &[String]) {
    let (words, command) = args.split_at(args.iter().position(|it| it == "--").unwrap());
    let (rules, calls): (Vec<_>, Vec<_>) = words.iter().partition(|it| it.contains(':'));
    if !rules.is_empty() {
        enter_landlock(&rules);
    }
    if !calls.is_empty() {
        let numbers = calls.iter().map(|it| NATIVE.syscall_number(it).unwrap().into());
        raw::refuse(&Vec::from_iter(numbers), seccompiler::SeccompAction::Errno(1));
    }
    panic!("{}", Command::new(&command[1]).args(&command[2..]).exec());
}

/// A shell's words that start what follows them under the launcher.
fn launcher(words: &str) -> String {
    format!("{} {words} --", subject("launch", &[]).join(" "))
}

fn shell(scratch: &Scratch, script: &str) -> Output {
    Output::of(scratch.program("sh").args(["-c", script]))
}

/// Runs `observatory WORDS…` as a shell splits them.
fn observe(scratch: &Scratch, words: &str) -> Output {
    shell(scratch, &format!("{} {words}", crate::support::observatory()))
}

/// Holds the answer for the innermost sandbox to what the agent's probes find there. `survey` is their output.
#[track_caller]
fn assert_agrees(scratch: &Scratch, answer: &Value, survey: &str) {
    scratch.write("survey", survey);
    let probes = scratch.run(&["agent", "read", "survey", "--format", "json"]).exits(0).json();
    let all = answer["exposure"].as_array().unwrap();
    let innermost = all.iter().filter_map(|it| it["sandbox"]["id"].as_u64()).max().unwrap();
    let (mut wrong, mut seen) = (Vec::new(), BTreeSet::new());
    for probe in
        probes["primitives"].as_array().unwrap().iter().filter(|it| it["guest"] != "skipped")
    {
        let entry = all
            .iter()
            .find(|it| it["interface"] == probe["name"] && it["sandbox"]["id"] == innermost)
            .unwrap();
        // It only asks `access` about these, which Landlock has no say in.
        if entry["why"] == "Landlock denies it"
            && ["core_pattern", "block_device"].contains(&probe["name"].as_str().unwrap())
        {
            continue;
        }
        // The agent takes no detour, and tries only a handle of its root. A policy that is only named may have stopped it.
        let is_plainly_open = entry["state"] != "closed"
            && entry["via"] == Value::Array(Vec::new())
            && probe["name"] != "open_by_handle"
            && !entry["why"].as_str().unwrap().contains("may close it");
        let works = probe["works"] == true;
        seen.insert(works);
        wrong.extend(
            (if works { entry["state"] == "closed" } else { is_plainly_open })
                .then(|| format!("{probe} {}", entry["why"])),
        );
    }
    assert!(wrong.is_empty() && seen.len() == 2, "{wrong:#?}");
}

/// For a launcher that `start` begins, in a shell's words.
#[track_caller]
fn assert_probes_agree(scratch: &Scratch, before: &str, start: &str) {
    scratch.run(&["agent", "write", "agent"]).exits(0);
    let answer =
        observe(scratch, &format!("exposure --format json -- env {before} {start} sleep 1"))
            .exits(0)
            .json();
    let survey =
        shell(scratch, &format!("env {before} {start} {}", scratch.path("agent").display()))
            .exits(0);
    assert_agrees(scratch, &answer, &survey.stdout);
}
