//! Faults that strike the recorder. The result is exact or says what it lacks, the watched command
//! is unharmed, and nothing is left behind.

mod floods;
mod leftovers;
mod neighbours;
mod waits;

use std::fs;

use nix::sys::signal::Signal;
use observatory_core::model::{GapKind, Surface};

use self::leftovers::KernelObjects;
use crate::support::{
    Scratch, Subject, Trial,
    expect::{assert_calls, assert_gaps, total},
    mounts, observatory, subject, wait_until,
    work::Recorder,
};

pub const SUBJECTS: &[Subject] = &[
    ("hang-a-look", waits::hang_a_look),
    ("flood-beside-neighbours", neighbours::flood_beside_neighbours),
    ("own-filters", neighbours::sandboxes_with_own_filters),
];

pub fn tests() -> Vec<Trial> {
    let own = trials![
        a_killed_recorder_leaves_its_file_its_command_and_nothing_else,
        a_killed_recorders_compressed_file_opens,
        a_full_disk_spares_the_command_and_what_was_written,
        a_stopped_and_resumed_recorder_is_exact,
        two_recorders_side_by_side_see_only_their_own,
        two_recorders_of_one_command_agree,
        a_surface_whose_kernel_field_is_missing_is_unobserved,
    ];
    own.into_iter()
        .chain(floods::tests())
        .chain(neighbours::tests())
        .chain(waits::tests())
        .collect()
}

fn a_killed_recorder_leaves_its_file_its_command_and_nothing_else() {
    let scratch = Scratch::new();
    let mut recorder = Recorder::start(&scratch, "out.obs");
    recorder.order("getppid 1000");
    recorder.settle();
    let objects = KernelObjects::held_by(recorder.pid());
    recorder.signal(Signal::SIGKILL);
    // While the command still lives, so that it is shown to hold none of them.
    objects.wait_until_freed();
    recorder.order("getppid 1");
    recorder.finish().exits(137);

    let run = scratch.open("out.obs");
    assert_calls(&run, "getppid", &[("ok", 1000)]);
    assert_gaps(&run, &[GapKind::CutFile]);
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);
}

fn a_killed_recorders_compressed_file_opens() {
    let scratch = Scratch::new();
    let mut recorder = Recorder::start(&scratch, "out.obs.zst");
    recorder.order("getppid 1000");
    wait_until("the calls are on disk", || total(&scratch.open("out.obs.zst"), "getppid") == 1000);
    recorder.signal(Signal::SIGKILL);
    recorder.finish().exits(137);
    let run = scratch.open("out.obs.zst");
    assert_calls(&run, "getppid", &[("ok", 1000)]);
    assert_gaps(&run, &[GapKind::CutFile]);
}

fn a_full_disk_spares_the_command_and_what_was_written() {
    let scratch = Scratch::new();
    mounts::with_tmpfs(&scratch.path(""), "size=64k", || {
        let mut recorder = Recorder::start(&scratch, "out.obs");
        recorder.order("getppid 1000");
        recorder.settle();
        recorder.order("renames 1000");
        let size = || fs::metadata(scratch.path("out.obs")).unwrap().len();
        wait_until("the disk is full", || size() == 64 << 10);
        recorder.order("getppid 1");
        recorder.finish().exits(125).complains("No space left").complains("still opens");

        let run = scratch.open("out.obs");
        assert_calls(&run, "getppid", &[("ok", 1000)]);
        assert_gaps(&run, &[GapKind::CutFile]);
    });
}

fn a_stopped_and_resumed_recorder_is_exact() {
    let scratch = Scratch::new();
    let mut recorder = Recorder::start(&scratch, "out.obs");
    let objects = KernelObjects::held_by(recorder.pid());
    for _ in 0..3 {
        recorder.stop();
        recorder.order("forks 20");
        recorder.order("four-threads 5000");
        recorder.signal(Signal::SIGCONT);
        recorder.order("getppid 5000");
    }
    recorder.finish().exits(0);
    let run = scratch.open("out.obs");
    assert_calls(&run, "getppid", &[("ok", 3 * 25_020)]);
    assert_eq!(run.tree.threads().count(), 1 + 3 * 24);
    assert_gaps(&run, &[]);
    objects.wait_until_freed();
}

fn two_recorders_side_by_side_see_only_their_own() {
    let scratch = Scratch::new();
    let mut first = Recorder::start(&scratch, "first.obs");
    let mut second = Recorder::start(&scratch, "second.obs");
    first.order("getppid 100");
    second.order("getppid 20");
    first.finish().exits(0);
    second.order("forks 3");
    second.finish().exits(0);
    for (file, calls) in [("first.obs", 100), ("second.obs", 23)] {
        assert_calls(&scratch.open(file), "getppid", &[("ok", calls)]);
        assert_gaps(&scratch.open(file), &[]);
    }
}

fn two_recorders_of_one_command_agree() {
    let scratch = Scratch::new();
    let inner = [observatory(), "record", "--surfaces=syscall", "-o", "inner.obs", "--"];
    let work = subject("work", &["four-threads 5000", "forks 10"]);
    let command: Vec<_> = inner.into_iter().map(String::from).chain(work).collect();
    let (output, outer) = scratch.record(&["--surfaces=syscall"], &command);
    output.exits(0);
    for run in [outer, scratch.open("inner.obs")] {
        assert_calls(&run, "getppid", &[("ok", 20_010)]);
        assert_gaps(&run, &[]);
    }
}

fn a_surface_whose_kernel_field_is_missing_is_unobserved() {
    mounts::with_names_swapped_in_btf(["sk_protocol", "no_protocol"], || {
        let (output, run) = Scratch::new().record(&["--surfaces=netlink"], &["true"]);
        output.exits(0);
        assert!(!run.observes(Surface::Netlink) && run.observes(Surface::Syscall));
        let reason = run.header.unobserved.iter().find(|it| it.surface == Surface::Netlink);
        assert!(reason.unwrap().why.contains("`sock.sk_protocol`"), "{reason:?}");
    });
}
