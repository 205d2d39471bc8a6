//! The list of sandboxes, and the way into one and out again.

use observatory_core::{
    files::{Record, RowId, Tick},
    model::{Gap, GapKind, Millis, Phase, Row, Sandbox, SandboxId, Surface},
};

use super::{
    after, paint, press,
    sample::{self, Script},
    text,
};
use crate::tui::app::{App, Source};

fn two_containers(gap: GapKind) -> App<'static> {
    let mut script = Script::new("a", "");
    script.records.truncate(1);
    let calls = [("web\x1b[2J", "nginx:1", "epoll_wait"), ("agent", "python:3", "io_uring_setup")];
    for (number, (name, image, call)) in (1..).zip(calls) {
        let (id, name, image) = (SandboxId(number), Some(name.into()), Some(image.into()));
        script.records.extend([
            Record::Sandbox(Sandbox { name, image, ..Sandbox::inferred(id, "runc".into(), None) }),
            Record::Row(Row { sandbox: id, ..Row::new("guest", Surface::Syscall, call) }),
        ]);
    }
    let counts = vec![(RowId(0), 5), (RowId(1), 7)];
    let gap =
        Gap { sandbox: Some(SandboxId(1)), phase: Some(Phase::Setup), ..Gap::new(gap, "why") };
    script.records.extend([
        Record::Gap(gap),
        Record::Tick(Tick { at: Millis(250), counts, ..Tick::default() }),
    ]);
    App::new(Source::Replay(sample::replay(&[script.ended()])))
}

#[test]
fn several_sandboxes_open_as_a_list_and_each_opens_alone() {
    let mut app = two_containers(GapKind::LostCounts);
    let list = after(&mut app, "⇥");
    let line =
        |name| list.lines().find(|line| line.contains(name)).unwrap_or_else(|| panic!("{list}"));
    assert!(line("agent").contains("python:3") && line("agent").contains("io_uring!"), "{list}");
    assert!(!line(r"web\x1b[2J").contains('!') && list.contains("INCOMPLETE"), "{list}");

    let agent = after(&mut app, "j\n2");
    assert!(agent.contains("io_uring_setup") && !agent.contains("epoll_wait"), "{agent}");
    assert!(agent.starts_with(" agent") && !agent.contains("INCOMPLETE"), "{agent}");
    assert_eq!(after(&mut app, "\x1b"), list);

    let all = after(&mut app, "2");
    assert!(all.contains("io_uring_setup") && all.contains("epoll_wait"), "{all}");
    assert_eq!(after(&mut app, "\x1b"), list);
}

#[test]
fn a_late_attach_is_said_and_is_not_a_loss() {
    let mut app = two_containers(GapKind::LateAttach);
    for keys in ["⇥", "\n"] {
        let screen = after(&mut app, keys);
        assert!(screen.contains("attached late") && !screen.contains("INCOMPLETE"), "{screen}");
    }
    assert!(after(&mut app, "").contains("attached late: set-up not seen"));
}

#[test]
fn a_tall_window_shows_the_calls_of_the_selected_sandbox() {
    let mut app = two_containers(GapKind::LateAttach);
    for (keys, shown, hidden) in
        [("⇥", "epoll_wait", "io_uring_setup"), ("j", "io_uring_setup", "epoll_wait")]
    {
        press(&mut app, keys);
        let screen = text(&paint(&mut app, 120, 36));
        assert!(screen.contains(shown) && !screen.contains(hidden), "{screen}");
        assert!(screen.starts_with(" 2 sandboxes recorded"), "{screen}");
    }
}

#[test]
fn a_nested_sandbox_stands_under_its_parent_and_counts_for_it() {
    let mut script = Script::new("a", "");
    script.records.truncate(1);
    for (id, name, parent) in [(1, "dev", None), (2, "web", None), (3, "git", Some(SandboxId(1)))] {
        let plain = Sandbox::inferred(SandboxId(id), "runc".into(), None);
        script.records.push(Record::Sandbox(Sandbox { name: Some(name.into()), parent, ..plain }));
    }
    let denial = serde_json::json!({"denial": {"count": 2, "denial": {
        "sandbox": 3, "role": "guest", "program": "git", "call": "mkdir", "object": "/a", "errno": "EROFS",
        "writes": true, "lacked": [], "holds_lacked": false, "overrode_mode": false, "by_hook": false,
    }}});
    script.records.extend([
        Record::Row(Row {
            sandbox: SandboxId(3),
            ..Row::new("guest", Surface::Syscall, "io_uring_setup")
        }),
        serde_json::from_value(denial).unwrap(),
        Record::Tick(Tick { at: Millis(250), counts: vec![(RowId(0), 1)], ..Tick::default() }),
    ]);
    let mut app = App::new(Source::Replay(sample::replay(&[script.ended()])));
    let list = after(&mut app, "⇥");
    let lines = Vec::from_iter(list.lines().filter(|it| it.contains("runc")));
    assert!(
        lines[0].contains("dev") && lines[1].contains("└ git") && lines[2].contains("web"),
        "{list}"
    );
    assert_eq!(
        Vec::from_iter(lines.iter().map(|it| it.contains("io_uring!"))),
        [true, true, false]
    );
    assert!(after(&mut app, "\n2").contains("io_uring_setup"));
    assert!(after(&mut app, "7").contains("git: mkdir /a: denied by"));
}
