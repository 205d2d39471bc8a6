//! Every table and ring forced full, and a command that tries to use up the recorder's memory or disk.

use std::fs;

use nix::sys::signal::Signal;
use observatory_core::{footprint::Run, model::GapKind};

use crate::support::{
    Output, Scratch, Trial,
    expect::{assert_by, assert_calls, assert_gaps, syscalls, total},
    needs_full_speed, subject,
    work::Recorder,
};

const LIMITS: &str = "OBSERVATORY_LIMITS";

pub fn tests() -> Vec<Trial> {
    trials![
        a_full_table_of_details_loses_only_details,
        full_tables_of_counts_say_how_much_they_lost,
        a_full_ring_loses_no_count_and_invents_no_filter,
        a_full_table_of_programs_pools_the_rest,
        a_flood_of_refusals_is_listed_whole,
        refusals_that_miss_a_full_ring_are_counted_and_owned_up_to,
        a_wrong_limit_is_named,
        floods_leave_memory_and_file_bounded_and_hide_no_call if needs_full_speed,
    ]
}

/// Carries out the orders while the recorder is stopped, so that nothing is drained in between.
fn record_undrained(limits: &str, orders: &[&str]) -> Run {
    let scratch = Scratch::new();
    let mut recorder =
        Recorder::start_with(&scratch, "out.obs", |record| record.env(LIMITS, limits));
    recorder.settle();
    recorder.stop();
    orders.iter().for_each(|order| recorder.order(order));
    recorder.signal(Signal::SIGCONT);
    recorder.finish().exits(0);
    scratch.open("out.obs")
}

fn lost(run: &Run, kind: GapKind) -> u64 {
    run.gaps().filter(|gap| gap.kind == kind).filter_map(|gap| gap.count).sum()
}

fn a_full_table_of_details_loses_only_details() {
    let run = record_undrained("spill=1", &["ioctls 8000", "getppid 7"]);
    assert_eq!(total(&run, "ioctl"), 8000);
    assert_calls(&run, "getppid", &[("ok", 7)]);
    assert_gaps(&run, &[GapKind::LostDetail]);
}

fn full_tables_of_counts_say_how_much_they_lost() {
    let orders = ["ioctls 8000", "numbers 500", "getppid 7"];
    let counted = |run: &Run| syscalls(run).map(|(_, count)| count).sum::<u64>();
    let (roomy, cramped) =
        (record_undrained("", &orders), record_undrained("spill=1,coarse=1", &orders));
    assert_gaps(&roomy, &[GapKind::LostDetail]);
    assert_gaps(&cramped, &[GapKind::LostDetail, GapKind::LostCounts]);
    assert_eq!(counted(&cramped) + lost(&cramped, GapKind::LostCounts), counted(&roomy));
}

fn a_full_ring_loses_no_count_and_invents_no_filter() {
    let run = record_undrained("ring=4096", &["forks 100", "refuse 111", "syscall 111"]);
    assert_calls(&run, "getppid", &[("ok", 100)]);
    assert_calls(&run, "getpgrp", &[("refused errno EPERM", 1)]);
    assert_gaps(&run, &[GapKind::LostEvents, GapKind::LostDenials]);
    assert!(run.stacks.is_empty() && run.gaps().any(|gap| gap.spoils_confinement()));
}

fn a_full_table_of_programs_pools_the_rest() {
    let scratch = Scratch::new();
    let mut record = scratch.command(&["record", "--surfaces=syscall", "-o", "out.obs", "--"]);
    record.env(LIMITS, "programs=1").arg("env").args(subject("work", &["getppid 7"]));
    Output::of(&mut record).exits(0);
    let run = scratch.open("out.obs");
    assert_by(&run, "getppid", |row| row.role.to_string(), &[("(other)", 7)]);
    assert_gaps(&run, &[GapKind::LostAttribution]);
}

/// 500 distinct refusals of `ioctl`, then one of `getppid`. Returns how many of each are listed.
fn flood_of_refusals(limits: &str) -> (Run, [u64; 2]) {
    let run = record_undrained(limits, &["refuse 16", "refuse 110", "ioctls 500", "getppid 7"]);
    assert_eq!(total(&run, "ioctl"), 500);
    assert_eq!(total(&run, "getppid"), 7);
    let listed = |name| run.refusals.iter().filter(|it| it.syscall == name).count() as u64;
    let listed = ["ioctl", "getppid"].map(listed);
    (run, listed)
}

fn a_flood_of_refusals_is_listed_whole() {
    let (run, listed) = flood_of_refusals("");
    assert_eq!(listed, [500, 1]);
    assert_calls(&run, "getppid", &[("refused errno EPERM", 7)]);
    assert_gaps(&run, &[]);
}

fn refusals_that_miss_a_full_ring_are_counted_and_owned_up_to() {
    let (run, [ioctls, getppids]) = flood_of_refusals("ring=4096");
    assert!(ioctls < 500 && getppids == 0, "the ring was meant to fill up");
    assert_calls(&run, "getppid", &[("refused errno EPERM", 7)]);
    let lost = lost(&run, GapKind::LostEvents);
    assert!(ioctls + lost >= 501, "of 501 refusals, {ioctls} are listed and {lost} declared lost");
}

fn a_wrong_limit_is_named() {
    for (limits, says) in [("rings=4096", "`rings`"), ("spill=0", "positive")] {
        let scratch = Scratch::new();
        let mut record = scratch.command(&["record", "--", "true"]);
        Output::of(record.env(LIMITS, limits)).exits(125).complains(LIMITS).complains(says);
    }
}

/// Two rounds use up every budget. Without a bound, each later one would add some 10 MB to the file.
fn floods_leave_memory_and_file_bounded_and_hide_no_call() {
    let scratch = Scratch::new();
    let mut recorder = Recorder::start(&scratch, "out.obs");
    let mut two_rounds = || {
        for _ in 0..2 {
            for order in ["renames 26000", "filters 70", "forks 100", "ioctls 3000", "numbers 3000"]
            {
                recorder.order(order);
            }
            recorder.settle();
        }
        let status = fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
        let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let heap: u64 = heap.trim_end_matches("kB").trim().parse().unwrap();
        (heap << 10, fs::metadata(scratch.path("out.obs")).unwrap().len())
    };
    let ((heap, file), (later_heap, later_file)) = (two_rounds(), two_rounds());
    assert!(later_file < file + (1 << 20), "the file grew from {file} to {later_file} bytes");
    assert!(later_heap < heap + (6 << 20), "the heap grew from {heap} to {later_heap} bytes");
    recorder.order("syscall 111");
    recorder.finish().exits(0);

    let run = scratch.open("out.obs");
    assert_eq!((total(&run, "ioctl"), total(&run, "getppid")), (12_000, 400));
    assert_calls(&run, "getpgrp", &[("ok", 1)]);
    assert_gaps(&run, &[GapKind::LostDetail, GapKind::LostEvents]);
    assert!(run.tree.unlisted() > 0);
}
