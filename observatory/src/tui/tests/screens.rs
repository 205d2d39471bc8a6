//! A snapshot of every view and page. `INSTA_UPDATE=always cargo test --lib tui::` renews them.

use insta::assert_snapshot;
use observatory_core::{
    analysis::compare,
    footprint::Footprint,
    model::{Gap, GapKind, Surface},
};

use super::{sample::Script, *};
use crate::tui::diff::Diff;

fn lossy(mut script: Script) -> Script {
    let gap = Gap::new(GapKind::LostDetail, "the table of details was full");
    script.records.push(Record::Gap(Gap { count: Some(1234), role: Some("vmm".into()), ..gap }));
    script.end_tick();
    script
}

#[test]
fn each_view_and_page() {
    let screens = [
        ("overview", "1"),
        ("syscalls", "2"),
        ("hooks", "3"),
        ("ceiling", "4"),
        ("primitives", "5"),
        ("tree", "6"),
        ("events", "7"),
        ("help", "?"),
        ("syscall_detail", "2\n"),
        ("allowance_detail", "4\n"),
        ("primitive_detail", "5\n"),
        ("thread_detail", "6\n"),
        ("refusal_detail", "7\n"),
        ("trace", "3t"),
        ("typing_a_filter", "2ss/kvm !create"),
    ];
    for (name, keys) in screens {
        live(|app, _, _| assert_snapshot!(name, after(app, keys)));
    }
}

#[test]
fn gaps() {
    live(|app, puppet, script| {
        puppet.perform(&lossy(script), app);
        assert_snapshot!(after(app, "8"));
    });
}

#[test]
fn output() {
    live(|app, puppet, _| {
        puppet.output.push(b"booting\n\x1b[2Jdone\n");
        assert_snapshot!(after(app, "o"));
    });
}

#[test]
fn wide_overview() {
    live(|app, _, _| assert_snapshot!(text(&paint(app, 120, 24))));
}

#[test]
fn tiny_window() {
    live(|app, _, _| assert_snapshot!(text(&paint(app, 20, 4))));
}

#[test]
fn replays_side_by_side() {
    let scripts = [Script::microvm("a", "1.15.0"), lossy(Script::microvm("b", "1.16.1"))];
    assert_snapshot!(after(&mut replaying(&scripts.map(Script::ended)), "→→→→→\t"));
}

#[test]
fn diff() {
    let before = Script::microvm("a", "1.15.0").ended();
    let mut upgraded = Script::microvm("b", "1.16.1");
    upgraded.count(Row::new("vmm", Surface::Syscall, "close"), 5);
    upgraded.end_tick();
    let [before, upgraded]: [Footprint; 2] =
        [before, upgraded.ended()].map(|script| script.run().into());
    let comparison = before.diff(&upgraded, &compare::Options::default());
    assert_snapshot!(after(&mut Diff::new(&comparison, false), ""));
}
