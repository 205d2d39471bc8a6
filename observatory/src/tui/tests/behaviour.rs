//! What keys do, and what must hold on every screen.

use observatory_core::{
    files::Tick,
    model::{Gap, GapKind, Outcome, Phase, Surface::Syscall},
};
use proptest::{prelude::*, test_runner::RngSeed};
use ratatui::style::Modifier;

use super::{sample::Script, *};

/// The lines of the screen that have all of `words`.
fn lines_with(screen: &str, words: &[&str]) -> usize {
    screen.lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
}

fn selected_line(app: &mut App) -> String {
    let buffer = paint(app, 80, 24);
    let is_selected = |&y: &u16| buffer[(78, y)].modifier.contains(Modifier::REVERSED);
    let y = (3..24).find(is_selected).expect("no line is selected");
    text(&buffer).lines().nth(y.into()).unwrap().to_owned()
}

#[test]
fn only_what_set_up_did_not_do_is_new() {
    live(|app, puppet, mut script| {
        script.count(Row { outcome: Outcome::Intercepted, ..Row::new("vmm", Syscall, "uname") }, 1);
        script.count(Row { outcome: Outcome::Refused, ..Row::new("vmm", Syscall, "mmap") }, 1);
        script.enter(Phase::Teardown, None);
        script.count(Row::new("vmm", Syscall, "munmap"), 1);
        script.end_tick();
        puppet.perform(&script, app);
        let screen = after(app, "2n");
        let listed = ["fsync", "mmap", "read", "uname", "munmap"]
            .map(|name| lines_with(&screen, &["vmm", name]));
        assert_eq!(listed, [1, 1, 0, 0, 0], "{screen}");
    });
}

#[test]
fn a_mark_makes_only_later_items_new() {
    live(|app, puppet, mut script| {
        assert!(after(app, "m").contains("nothing new"));
        script.enter(Phase::Workload, Some("network"));
        script.count(Row::new("vmm", Syscall, "fsync"), 1);
        script.count(Row::new("vmm", Syscall, "connect"), 1);
        script.end_tick();
        puppet.perform(&script, app);
        let screen = after(app, "");
        assert!(screen.contains("connect") && !screen.contains("fsync"), "{screen}");
        assert!(after(app, "M").contains("fsync"));
    });
}

#[test]
fn the_phase_key_splits_a_count() {
    live(|app, _, _| {
        for (keys, count) in [("2", " 1,832 "), ("p", " 12 "), ("p", " 1,820 "), ("pp", " 1,832 ")]
        {
            assert_eq!(lines_with(&after(app, keys), &["read", count]), 1, "{count}");
        }
    });
}

#[test]
fn a_pause_freezes_the_counts_but_not_the_gaps() {
    live(|app, puppet, mut script| {
        press(app, "2 ");
        script.count(Row::new("vmm", Syscall, "connect"), 1);
        script.records.push(Record::Gap(Gap::new(GapKind::LostCounts, "a map was full")));
        script.end_tick();
        puppet.perform(&script, app);
        assert!(!after(app, "").contains("connect"));
        for keys in ["1", "2", "3", "4", "5", "6", "7", "8", "?", "2\n", "t"] {
            let screen = after(app, keys);
            assert!(screen.contains("INCOMPLETE") && screen.contains("a map was full"), "{screen}");
        }
        assert!(after(app, "2 ").contains("connect"));
    });
}

#[test]
fn the_cursor_stays_on_its_row_when_the_order_changes() {
    live(|app, puppet, mut script| {
        press(app, "2j");
        assert!(selected_line(app).contains("read"));
        script.count(Row::new("vmm", Syscall, "fsync"), 1_000_000);
        script.end_tick();
        puppet.perform(&script, app);
        assert!(selected_line(app).contains("read"));
        press(app, "g");
        assert!(selected_line(app).contains("fsync"));
    });
}

#[test]
fn nothing_is_redrawn_without_news() {
    live(|app, puppet, mut script| {
        assert!(!app.refresh(Duration::from_secs(1)).unwrap());
        script.end_tick();
        puppet.run.borrow_mut().fold(script.records.pop().unwrap()).unwrap();
        assert!(app.refresh(Duration::ZERO).unwrap());
    });
}

#[test]
fn a_replay_plays_pauses_and_seeks() {
    let mut app = replaying(&[Script::microvm("a", "1").ended()]);
    assert!(!after(&mut app, "2").contains("mmap"));
    app.refresh(Duration::from_millis(300)).unwrap();
    let early = after(&mut app, " ");
    assert!(early.contains("mmap") && !early.contains("KVM_RUN"), "{early}");
    app.refresh(Duration::from_secs(9)).unwrap();
    assert_eq!(after(&mut app, ""), early);

    let middle = after(&mut app, "→→→");
    assert_eq!(lines_with(&after(&mut app, "⇥"), &["KVM_RUN", "19,400"]), 1);
    assert_eq!(after(&mut app, "←←←←←"), middle);
}

#[test]
fn a_file_begun_in_mid_run_plays_from_there() {
    let mut script = Script::microvm("a", "1");
    script.records = script.run().unfold();
    assert_eq!(lines_with(&after(&mut replaying(&[script]), "2"), &["KVM_RUN", "19,400"]), 1);
}

#[test]
fn a_cut_file_says_so_from_the_first_frame() {
    assert!(
        after(&mut replaying(&[Script::microvm("a", "1")]), "").contains("the file ends early")
    );
}

#[test]
fn extreme_numbers_in_a_file_are_drawn() {
    let mut script = Script::new("a", "1");
    for name in ["read", "write"] {
        script.count(Row::new("vmm", Syscall, name), u64::MAX);
        script.end_tick();
    }
    let at = observatory_core::model::Millis(u64::MAX);
    script.records.push(Record::Tick(Tick { at, ..Default::default() }));
    let mut app = replaying(&[script]);
    for keys in ["→", "→", "⇥", "←2"] {
        assert!(after(&mut app, keys).contains("vmm"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_keys_at_any_size_leave_the_gap_in_sight(
        steps in prop::collection::vec(("[1-9jkgGsSpnmMzto?/ +←→⇤⇥日\n\t\x1b-]{1,4}", 0..130_u16, 0..30_u16), 8),
    ) {
        let mut app = replaying(&[Script::microvm("a", "1"), Script::microvm("b", "2").ended()]);
        for (keys, width, height) in steps {
            press(&mut app, &keys);
            let screen = text(&paint(&mut app, width, height));
            prop_assert!(width < 10 || height == 0 || screen.contains("INCOMPLETE"), "{screen}");
            prop_assert!(!screen.contains('\x1b'));
        }
    }
}
