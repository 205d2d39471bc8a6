//! What the first release did not watch is compared only where both sides watched it.

use super::*;
use crate::files::recording::{Reader, Writer};

fn watching(hooks: &[&str], surfaces: &[Surface]) -> Sketch {
    Sketch::new().header(|header| {
        header.observed.extend(surfaces.iter().chain([&Surface::Lsm]));
        header.hooks = hooks.iter().map(|&hook| hook.into()).collect();
    })
}

fn today() -> Sketch {
    watching(&["file_ioctl", "file_ioctl_compat"], &[Surface::Netlink])
        .row(Row::new("guest", Surface::Netlink, "RTM_NEWQDISC"))
        .row(Row::new("guest", Surface::Lsm, "file_ioctl_compat"))
}

#[test]
fn an_old_baseline_passes_and_a_new_one_gates() {
    let against =
        |baseline| checked_against_text(&updated(None, &[baseline], false).unwrap(), today());
    let old = against(watching(&["file_ioctl"], &[]));
    assert_stable(&old, Verdict::Within, &[]);
    assert!(old.notes.iter().any(|note| note.contains("netlink")), "{:?}", old.notes);

    let new = against(watching(&["file_ioctl", "file_ioctl_compat"], &[Surface::Netlink]));
    assert_eq!((new.verdict, new.changes.len()), (Verdict::Grew, 2));

    let typed = checked_against_text("use guest workload syscall read", today());
    assert_stable(&typed, Verdict::Within, &[]);
}

#[test]
fn a_recording_that_leaves_out_what_the_baseline_watched_is_inconclusive() {
    let baseline = updated(None, &[today()], false).unwrap();
    let result = checked_against_text(&baseline, watching(&["file_ioctl"], &[]));
    assert_eq!(result.verdict, Verdict::Inconclusive);
}

#[test]
fn an_old_and_a_new_recording_of_one_program_are_the_same() {
    let sides = [watching(&["file_ioctl"], &[]), today()].map(|run| footprint(&[run]));
    let result = super::super::diff(&sides[0], &sides[1], &Options::default());
    assert_stable(&result, Verdict::Same, &[]);
}

#[test]
fn a_file_leaves_format_1_only_when_it_has_to() {
    let folder = tempfile::tempdir().unwrap();
    for (run, has_to) in [(watching(&[], &[Surface::Netlink]), false), (today(), true)] {
        let path = folder.path().join("run.obs");
        let mut writer = Writer::create(&path).unwrap();
        run.records().for_each(|record| writer.write(&record).unwrap());
        writer.finish().unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(!text.lines().next().unwrap().contains("netlink"));
        assert_eq!(text.matches(r#"{"header":{"format":2"#).count(), usize::from(has_to));

        let (read, written) = (Footprint::read(Reader::open(&path).unwrap()).unwrap(), run.run());
        let read = read.runs().next().unwrap();
        assert!(read.header == written.header && read.rows().eq(written.rows()));
    }
}
