//! What comes first on a screen, and what is folded away, in a real recording of runc.

use std::path::Path;

use super::*;
use crate::tui::Replay;

fn runc() -> App<'static> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1.obs");
    let mut app = App::new(Source::Replay(Replay::open(&[file]).unwrap()));
    press(&mut app, "⇥");
    app
}

fn tall(app: &mut App, keys: &str) -> String {
    press(app, keys);
    text(&paint(app, 120, 36))
}

/// The first row of the box with this title.
fn first_row<'a>(screen: &'a str, title: &str) -> &'a str {
    let mut lines = screen.lines().skip_while(|line| !line.contains(&format!("╭ {title}")));
    lines.nth(2).unwrap_or_else(|| panic!("no {title} in:\n{screen}"))
}

#[test]
fn the_guest_comes_before_the_runtime() {
    for (keys, title) in [("1", "Roles"), ("2", "Syscalls"), ("4", "Confinement")] {
        let screen = tall(&mut runc(), keys);
        assert!(first_row(&screen, title).contains(" guest "), "{screen}");
    }
}

#[test]
fn a_risky_call_comes_before_a_harmless_one() {
    let screen = tall(&mut runc(), "4");
    let place = |call| screen.find(&format!(" {call} ")).unwrap_or(usize::MAX);
    assert!(place("splice").max(place("socket")) < place("accept"), "{screen}");
    assert!(!screen.contains("userns"), "the filter refuses CLONE_NEWUSER:\n{screen}");
}

#[test]
fn the_runtime_is_folded_until_it_is_asked_for() {
    for view in ["6", "7"] {
        let mut app = runc();
        assert!(tall(&mut app, view).contains("press a to show all"));
        assert!(!tall(&mut app, "a").contains("press a to show all"));
        assert!(!tall(&mut app, "a/r").contains("press a to show all"));
    }
}

#[test]
fn a_short_list_leaves_its_room_to_the_selected_row() {
    live(|app, _, _| assert!(tall(app, "2").contains("When, and how it ended")));
}
