//! One sandbox floods a table or a ring that all share. Its hundred neighbours must lose nothing.
//!
//! The recorder is stopped meanwhile, so that nothing is drained and the flood takes all that it can.

use std::{
    fs,
    io::{self, Read, Write},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{getppid, pause},
};
use observatory_core::{
    footprint::Run,
    model::{GapKind, Row, SandboxId, StackId},
};

use crate::{
    lives::RULES,
    support::{Output, Scratch, Trial, raw, subject, work},
};

const NEIGHBOURS: u32 = 100;
const FLOOD: SandboxId = SandboxId(1);
/// What each neighbour does, unless a test says otherwise.
const ORDINARY: &str = "ioctls 5,refuse 110,getppid 7,forks 1";

pub fn tests() -> Vec<Trial> {
    trials![
        a_flood_of_filters_spoils_no_neighbour,
        floods_of_other_reports_spoil_no_neighbour,
        a_flood_of_details_spoils_no_neighbour,
        a_flood_of_syscall_numbers_costs_no_neighbour_a_count,
        a_flood_of_paths_spoils_no_neighbour,
        a_flood_of_zombies_spoils_no_neighbour,
        a_flood_of_traced_events_hides_no_neighbours,
        ended_sandboxes_leave_no_filters_in_memory if crate::support::needs_full_speed,
    ]
}

/// Opens a sandbox, and carries out orders that have commas between them.
fn obey_in_a_sandbox(orders: &str) {
    raw::rename(b"box");
    for order in orders.split(',') {
        let (what, amount) = order.split_once(' ').unwrap();
        let amount: i64 = amount.parse().unwrap();
        match what {
            "zombies" => (0..amount).for_each(|_| _ = raw::child(|| {})),
            "paths" => {
                let files = fs::read_dir("/proc/sys/kernel").unwrap().flatten();
                files.take(amount.try_into().unwrap()).for_each(|it| _ = fs::File::open(it.path()));
            }
            "version" => drop(fs::File::open("/proc/version").unwrap()),
            "refused-numbers" => _ = raw::wait(raw::child(|| try_every_number(amount))),
            _ => work::obey(&[order.to_owned()]),
        }
    }
}

/// In two ABIs, under a filter that lets none of the calls run.
fn try_every_number(last: i64) {
    const X32: i64 = 1 << 30;
    let mut program = raw::filter(&[(libc::SYS_exit_group, libc::SECCOMP_RET_ALLOW)]);
    program.last_mut().unwrap().k = raw::errno(libc::EPERM);
    raw::install(&program, 0);
    // The kernel lets the two calls of uprobes past every filter.
    for number in (0..=last).filter(|it| ![libc::SYS_exit_group, 335, 336].contains(it)) {
        raw::call(number, &[]);
        raw::call(X32 | number, &[]);
    }
}

/// The arguments are the orders of the flood and of each neighbour. The flood's sandbox lives on.
pub fn flood_beside_neighbours(orders: &[String]) {
    let (mut is_done, mut done) = io::pipe().unwrap();
    kill(getppid(), Signal::SIGSTOP).unwrap();
    let flood = raw::child(|| {
        obey_in_a_sandbox(&orders[0]);
        done.write_all(b".").unwrap();
        pause();
    });
    is_done.read_exact(&mut [0]).unwrap();
    for _ in 0..NEIGHBOURS {
        assert_eq!(raw::wait(raw::child(|| obey_in_a_sandbox(&orders[1]))), 0);
    }
    kill(flood, Signal::SIGKILL).unwrap();
    raw::wait(flood);
    kill(getppid(), Signal::SIGCONT).unwrap();
}

fn observe(scratch: &Scratch, flags: &str, limits: &str, orders: [&str; 2]) -> Output {
    scratch.write("rules/box.toml", RULES);
    let mut command = scratch.command(&Vec::from_iter(flags.split(' ')));
    command.args(["--rules=rules", "--"]).args(subject("flood-beside-neighbours", &orders));
    // In this mode, followed tasks are in a table of fixed size.
    command.env("OBSERVATORY_ATTACH", "preempt-safe").env("OBSERVATORY_LIMITS", limits);
    Output::of(&mut command).exits(0)
}

fn record(limits: &str, orders: [&str; 2]) -> Run {
    let scratch = Scratch::new();
    observe(&scratch, "record --surfaces=path -o out.obs", limits, orders);
    scratch.open("out.obs")
}

fn neighbours() -> impl Iterator<Item = SandboxId> {
    (1..=NEIGHBOURS).map(|number| SandboxId(FLOOD.0 + number))
}

fn count(run: &Run, sandbox: SandboxId, wanted: impl Fn(&Row) -> bool) -> u64 {
    run.rows().filter(|(row, _)| row.sandbox == sandbox && wanted(row)).map(|it| it.1).sum()
}

#[track_caller]
fn assert_only_the_flood_lost(run: &Run, lost: GapKind) {
    let gaps = Vec::from_iter(run.gaps());
    assert!(gaps.iter().any(|gap| gap.kind == lost), "the flood was too small: {gaps:#?}");
    assert!(gaps.iter().all(|gap| gap.sandbox == Some(FLOOD)), "{gaps:#?}");
}

/// Each has all the calls, details, refusals, threads and filters of [`ORDINARY`].
#[track_caller]
fn assert_neighbours_are_whole(run: &Run) {
    for id in neighbours() {
        assert_eq!(count(run, id, |row| row.name == "getppid"), 8, "sandbox {id}");
        assert_eq!(count(run, id, |row| row.name == "ioctl" && row.detail.is_some()), 5);
        assert!(run.refusals.iter().any(|it| it.sandbox == id && it.syscall == "getppid"));
        let groups = Vec::from_iter(run.confinement().filter(|group| group.sandbox == id));
        assert_eq!(groups.iter().map(|group| group.threads).sum::<u64>(), 2);
        assert!(groups.iter().all(|it| it.stack.is_some_and(|stack| stack != StackId::UNKNOWN)));
    }
}

fn a_flood_of_filters_spoils_no_neighbour() {
    let run = record("", ["filters 200", ORDINARY]);
    assert_only_the_flood_lost(&run, GapKind::LostEvents);
    assert_neighbours_are_whole(&run);
}

fn floods_of_other_reports_spoil_no_neighbour() {
    let run = record("ring=2097152", ["refuse 16,ioctls 5000,renames 10000,forks 50", ORDINARY]);
    assert_only_the_flood_lost(&run, GapKind::LostEvents);
    assert_neighbours_are_whole(&run);
}

fn a_flood_of_details_spoils_no_neighbour() {
    let run = record("", ["ioctls 40000", ORDINARY]);
    assert_only_the_flood_lost(&run, GapKind::LostDetail);
    assert_neighbours_are_whole(&run);
}

/// With no room for details, every refusal goes to the last table.
fn a_flood_of_syscall_numbers_costs_no_neighbour_a_count() {
    let run = record("spill=1,coarse=1024", ["refused-numbers 575", "refuse 110,getppid 7"]);
    let lost = run.gaps().filter(|gap| gap.kind == GapKind::LostCounts);
    assert_eq!(Vec::from_iter(lost.map(|gap| gap.sandbox)), [Some(FLOOD)]);
    assert!(neighbours().all(|id| count(&run, id, |row| row.name == "getppid") == 7));
}

fn a_flood_of_paths_spoils_no_neighbour() {
    let run = record("strings=16", ["paths 60", "version 1"]);
    assert_only_the_flood_lost(&run, GapKind::LostDetail);
    assert!(neighbours().all(|id| count(&run, id, |row| row.name == "/proc/version") == 1));
}

fn a_flood_of_zombies_spoils_no_neighbour() {
    let run = record("tasks=700", ["zombies 750", ORDINARY]);
    assert_only_the_flood_lost(&run, GapKind::LostTasks);
    assert_neighbours_are_whole(&run);
}

fn a_flood_of_traced_events_hides_no_neighbours() {
    let flags = "trace --surfaces=syscall --syscall=getppid,getpgrp";
    let output = observe(&Scratch::new(), flags, "trace=65536", ["getppid 2000", "syscall 111"]);
    let output = output.complains("LOST");
    assert_eq!(output.stdout.matches("getpgrp(").count(), NEIGHBOURS as usize);
}

/// Sandboxes come and go, each with 128 kB of filters of its own. After each round of them, it prints
/// the kilobytes of the recorder's heap.
pub fn sandboxes_with_own_filters(_: &[String]) {
    for round in 0..3 {
        for number in 0..150 {
            raw::wait(raw::child(|| {
                raw::rename(b"box");
                (0..4).for_each(|_| work::install_a_long_filter(round * 1000 + number));
            }));
            std::thread::sleep(std::time::Duration::from_millis(4));
        }
        std::thread::sleep(std::time::Duration::from_secs(1));
        let status = fs::read_to_string(format!("/proc/{}/status", getppid())).unwrap();
        let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        println!("{}", heap.trim_end_matches("kB").trim());
    }
}

/// If they were kept, each round would add 48 MB.
fn ended_sandboxes_leave_no_filters_in_memory() {
    let scratch = Scratch::new();
    scratch.write("rules/box.toml", RULES);
    let flags = ["--surfaces=syscall", "--rules=rules"];
    let (output, run) = scratch.record(&flags, &subject("own-filters", &[]));
    let heaps = Vec::from_iter(output.exits(0).stdout.lines().map(|it| it.parse::<u64>().unwrap()));
    assert!(heaps[2] < heaps[0] + 40_000, "the heap grew: {heaps:?} kB");
    let stacks = run.confinement().filter_map(|group| run.stacks.get(&group.stack?));
    let whole = stacks.filter(|stack| stack.instructions() == 16_000).count();
    // On a busy machine the ring may fill, which is a gap of its own. Nothing else may lose a filter.
    let has_overflowed = run.gaps().any(|gap| !gap.why.contains("filters could not be read"));
    assert!(whole == 450 || has_overflowed, "the file has the filters of {whole} sandboxes");
}
