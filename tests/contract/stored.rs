//! What users stored with a released version opens, whole. Never renew these fixtures.
//!
//! 64bf31e.tar.zst holds what that version wrote in the lab: a recording of format 2 with its baseline,
//! the folders of `watch` and `study`, a kernel map, and its own `show --format json` of the recordings.

use std::fs;

use observatory_core::{files::KernelMap, model::Surface};
use serde_json::Value;

use super::find_changes;
use crate::support::{Output, Scratch, Trial, fixtures::with_fixtures, needs_bwrap};

const WATCHED: &str = "watch/watch-20261230T105853.323Z.obs.zst";

pub fn tests() -> Vec<Trial> {
    trials![
        format_1_opens_whole,
        format_2_opens_whole_even_after_a_merge,
        a_baseline_accepts_its_own_recording_and_no_other,
        a_study_folder_gives_the_same_report,
        a_watch_folder_goes_on_judging if needs_bwrap,
        a_kernel_map_opens_whole,
        a_new_recording_states_its_own_format,
    ]
}

pub fn with_stored_files() -> Scratch {
    let scratch = with_fixtures();
    let archive = include_bytes!("../fixtures/released/64bf31e.tar.zst");
    scratch.write("stored.tar", zstd::decode_all(&archive[..]).unwrap());
    Output::of(scratch.program("tar").args(["-xf", "stored.tar"])).exits(0);
    scratch
}

#[track_caller]
fn assert_prints_as_then(scratch: &Scratch, words: &[&str], then: &str) {
    let then: Value = serde_json::from_slice(&fs::read(scratch.path(then)).unwrap()).unwrap();
    let now = scratch.run(&[words, &["--format", "json"]].concat()).exits(0).json();
    let mut changed = Vec::new();
    find_changes(&then, Some(&now), "", &mut changed);
    // These weighed only the filters, and are now held to the `exposure` command.
    changed.retain(|(pointer, _)| !pointer.starts_with("/exposure"));
    assert!(changed.is_empty(), "{:#?}", &changed[..changed.len().min(10)]);
}

fn format_1_opens_whole() {
    let scratch = with_fixtures();
    let run = scratch.open("format-1.obs");
    assert!(run.is_complete() && run.sandbox().unwrap().runtime == "runc");
    // Every line but the header was understood: none was skipped as an unknown kind.
    let lines = fs::read_to_string(scratch.path("format-1.obs")).unwrap().lines().count();
    assert_eq!(run.records(), lines as u64 - 1);
    assert_eq!(run.rows().map(|(_, count)| count).sum::<u64>(), 3481);
    let guest = run.confinement().find(|group| group.role.is_guest()).unwrap();
    assert!(run.stacks.contains_key(&guest.stack.unwrap()));
}

fn format_2_opens_whole_even_after_a_merge() {
    let scratch = with_stored_files();
    scratch.run(&["merge", "netlink.obs", "-o", "merged.obs"]).exits(0);
    for file in ["netlink.obs", "merged.obs"] {
        assert_prints_as_then(&scratch, &["show", file], "netlink.json");
        assert!(scratch.open(file).rows().any(|(row, _)| row.surface == Surface::Netlink));
        let text = fs::read_to_string(scratch.path(file)).unwrap();
        assert!(text.contains(r#"{"header":{"format":2"#), "{file} no longer says its format");
    }
}

fn a_baseline_accepts_its_own_recording_and_no_other() {
    let scratch = with_stored_files();
    let check = |file| scratch.run(&["check", file, "--baseline", "netlink.baseline"]);
    check("netlink.obs").exits(0);
    check("study/runc/light.obs").exits(1);
}

fn a_study_folder_gives_the_same_report() {
    let words = ["study", "--from", "study", "--as-of", "2026-06-01"];
    assert_prints_as_then(&with_stored_files(), &words, "study/study.json");
}

fn a_watch_folder_goes_on_judging() {
    let scratch = with_stored_files();
    assert_prints_as_then(&scratch, &["show", WATCHED], "watch.json");
    let read = |path| fs::read_to_string(scratch.path(path)).unwrap();
    let baseline = read("watch/baselines/bubblewrap-true.baseline");

    // The kind is named after its program, and this one does more than the `true` that was learnt.
    fs::copy(which::which("ls").unwrap(), scratch.path("true")).unwrap();
    let words = "watch -o watch --keep 36500d --surfaces syscall -- bwrap --unshare-all --ro-bind / / ./true /proc/self/fd";
    let output = scratch.run(&Vec::from_iter(words.split(' ')));
    let output = output.prints(r#""learning":false"#).prints(r#""name":"getdents64""#);
    assert!(!output.stdout.contains(r#""name":"execve""#), "{output:?}");
    assert_eq!(read("watch/baselines/bubblewrap-true.baseline"), baseline);
    assert!(scratch.path(WATCHED).exists());
}

fn a_kernel_map_opens_whole() {
    let map = KernelMap::open(&with_stored_files().path("toy.map")).unwrap();
    assert_eq!((map.build_id().unwrap().as_str(), map.sizes()), ("0123456789abcdef", [0, 2, 3]));
}

fn a_new_recording_states_its_own_format() {
    let scratch = Scratch::new();
    scratch.record(&[], &["true"]).0.exits(0);
    let text = fs::read_to_string(scratch.path("out.obs")).unwrap();
    assert!(text.starts_with(r#"{"header":{"format":3,"#), "{text:.100}");
    assert!(text.matches(r#"{"header""#).count() == 1 && !text.contains("more_surfaces"));
}
