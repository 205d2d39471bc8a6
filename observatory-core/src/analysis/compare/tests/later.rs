//! What format 1 did not watch is compared only where both sides watched it.

use super::*;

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
    let result = sides[0].diff(&sides[1], &Options::default());
    assert_stable(&result, Verdict::Same, &[]);
}
