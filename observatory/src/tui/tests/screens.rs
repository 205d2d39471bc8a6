//! A snapshot of every view and page. `INSTA_UPDATE=always cargo test --lib tui::` renews them.

use insta::assert_snapshot;
use observatory_core::{
    analysis::compare,
    model::{Gap, GapKind, Surface},
};

use super::{sample::Script, *};
use crate::tui::{Choice, diff::Diff, picker::Picker};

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
fn picker() {
    let choice = |pid, filtered_threads| Choice {
        pid,
        runtime: "runc".into(),
        version: (pid < 900).then(|| "1.1.5".into()),
        name: Text::from_bytes(b"web\x1b[2J"),
        threads: 4,
        filtered_threads,
    };
    let mut find = || Ok(vec![choice(400, 4), choice(812, 0), choice(950, 3)]);
    let mut picker = Picker::new(&mut find).unwrap();
    assert_snapshot!(after(&mut picker, "j"));
    press(&mut picker, "\n");
    assert_eq!(picker.chosen, Some(812));
}

#[test]
fn diff() {
    let before = Script::microvm("a", "1.15.0").ended();
    let mut upgraded = Script::microvm("b", "1.16.1");
    upgraded.count(Row::new("vmm", Surface::Syscall, "close"), 5);
    upgraded.end_tick();
    let [before, upgraded] = [before, upgraded.ended()].map(|script| script.run().into());
    let comparison = compare::diff(&before, &upgraded, &compare::Options::default());
    assert_snapshot!(after(&mut Diff::new(&comparison, false), ""));
}
