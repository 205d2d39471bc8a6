//! No sandbox changes what `watch` says of another, or keeps of it.

use std::{
    collections::BTreeSet, fs, iter::repeat_with, os::unix::fs::symlink, thread, time::Duration,
};

use nix::sys::signal::Signal;
use observatory_core::{footprint::Footprint, model::GapKind};
use serde_json::Value;

use super::watcher::{IO_URING_SETUP, Watcher, files_in, in_bwrap, learn, times, work};
use crate::support::{Scratch, raw};

const NEIGHBOURS: usize = 100;
const KINDS: usize = 1100;

/// Makes task events that do not compress, slowly enough for the recorder to read them all.
pub fn take_random_names(_: &[String]) {
    for _ in 0..80 {
        for _ in 0..500 {
            raw::rename(String::from_iter(repeat_with(fastrand::alphanumeric).take(15)).as_bytes());
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// A shell's words that start [`KINDS`] sandboxes, each with a program of its own.
fn many_kinds(scratch: &Scratch) -> String {
    let link = |program, name: &str| symlink(which::which(program).unwrap(), scratch.path(name));
    // Any program of that name opens a sandbox, and this one starts far sooner.
    link("env", "bwrap").unwrap();
    (1..=KINDS).for_each(|number| link("true", &format!("p{number}")).unwrap());
    times(KINDS, "./bwrap ./p$i")
}

fn ids(events: impl IntoIterator<Item = Value>) -> BTreeSet<u64> {
    events.into_iter().filter_map(|event| event["sandbox"]["id"].as_u64()).collect()
}

/// The sandboxes that were reported for making a ring.
fn alerted(watcher: &Watcher) -> BTreeSet<u64> {
    ids(watcher.events("new").into_iter().filter(|event| event["name"] == "io_uring_setup"))
}

struct Flood {
    of: &'static str,
    flags: &'static str,
    command: fn(&Scratch) -> String,
    /// The gap that shows that it has reached its budget.
    gap: Option<&'static str>,
    /// How many sandboxes' kinds it leaves in the folder.
    baselines: usize,
}

const FLOODS: [Flood; 3] = [
    Flood {
        of: "findings",
        flags: "",
        command: |_| work(&["ioctls 20000", "numbers 2000"]),
        gap: Some("lines_left_out"),
        baselines: 1,
    },
    Flood {
        of: "kinds, baselines and labels",
        flags: "",
        command: many_kinds,
        gap: None,
        baselines: 1 + KINDS,
    },
    Flood {
        of: "recordings",
        flags: "--max-size 256K",
        command: |_| in_bwrap("random-names", &[]),
        gap: Some("not_recorded"),
        baselines: 1,
    },
];

pub fn a_flood_of_any_shared_resource_spares_a_hundred_neighbours() {
    for Flood { of, flags, command, gap, baselines } in FLOODS {
        let scratch = Scratch::new();
        learn(&scratch);
        files_in(&scratch, "state", "watch-").iter().for_each(|it| fs::remove_file(it).unwrap());
        let mut watcher =
            Watcher::of_shell(&scratch, &format!("-o state --listen 127.0.0.1:0 {flags}"));
        // Half have ended, and have a history to lose. The others run during the flood.
        let half = times(NEIGHBOURS / 2, &work(&["getppid 6", IO_URING_SETUP]));
        watcher.run(&half);
        watcher.wait_for("ended", NEIGHBOURS / 2);
        watcher.run(&format!("({}) & {half}; wait", command(&scratch)));
        let flooders = (baselines - 1).max(1);
        watcher.wait_for("ended", NEIGHBOURS + flooders);
        assert!(watcher.metric("observatory_new_items_total", "e2e") >= NEIGHBOURS as f64, "{of}");
        assert!(watcher.metric("observatory_resident_memory_bytes", "") < 150e6, "{of}");
        assert_eq!(watcher.finish(), Some(0), "{of}: {}", watcher.messages());

        let neighbours = alerted(&watcher);
        assert_eq!(neighbours.len(), NEIGHBOURS, "{of}");
        for gap in watcher.events("gap").iter().filter(|gap| gap["kind"] != "not_running") {
            let id = gap["sandbox"]["id"].as_u64();
            assert!(id.is_some_and(|id| !neighbours.contains(&id)), "{of}: {gap}");
        }
        assert!(gap.is_none_or(|kind| !watcher.gaps(kind).is_empty()), "{of}");
        assert_eq!(files_in(&scratch, "state/baselines", "bubblewrap").len(), baselines, "{of}");

        let mut calls = 0;
        for path in files_in(&scratch, "state", "watch-") {
            let footprint = Footprint::open(&path).unwrap();
            assert!(footprint.gaps().all(|gap| gap.kind != GapKind::CutFile), "{of}");
            let rows = footprint.rows().filter(|(row, _)| {
                row.name == "getppid" && neighbours.contains(&row.sandbox.0.into())
            });
            calls += rows.filter(|(row, _)| row.role.is_guest()).map(|it| it.1).sum::<u64>();
        }
        assert_eq!(calls, 7 * NEIGHBOURS as u64, "{of}");
    }
}

pub fn without_a_folder_many_kinds_do_not_make_it_forget_one() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "--learn 1s");
    watcher.run(&work(&[]));
    watcher.wait_for("ended", 1);
    watcher.run(&format!("sleep 1 & {}; wait", many_kinds(&scratch)));
    watcher.wait_for("ended", 1 + KINDS);
    watcher.run(&work(&[IO_URING_SETUP]));
    watcher.finish();
    assert_eq!(watcher.new_names(), ["io_uring_setup"]);
}

pub fn a_sandbox_whose_name_was_lost_is_judged_and_is_no_new_kind() {
    let scratch = Scratch::new();
    learn(&scratch);
    let mut watcher = Watcher::start_with(&scratch, "-o state -- sh", |command| {
        command.env("OBSERVATORY_LIMITS", "ring=16384")
    });
    // While `watch` stands still, its ring fills, and later reports are lost.
    watcher.signal(Signal::SIGSTOP);
    watcher.run(&times(40, &work(&[IO_URING_SETUP])));
    watcher.signal(Signal::SIGCONT);
    watcher.finish();
    let started = watcher.events("started");
    assert!(started.iter().all(|event| event["learning"] == false), "{started:?}");
    let unknown = ids(started.into_iter().filter(|event| event["baseline"].is_null()));
    assert!(!unknown.is_empty());
    assert_eq!(ids(watcher.gaps("unknown_kind")), unknown);
    assert_eq!(alerted(&watcher).len(), 40);
    assert_eq!(files_in(&scratch, "state/baselines", "bubblewrap").len(), 1);
}
