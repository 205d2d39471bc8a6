//! What a replay keeps in memory, and which copy of a run it plays.

use observatory_core::files::Writer;

use super::{sample::Script, *};
use crate::tui::Replay;

#[test]
fn the_end_is_in_memory_and_the_ticks_are_not() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::create(file.path()).unwrap();
    Script::microvm("a", "1").records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap();
    let mut app = App::new(Source::Replay(Replay::open(&[file.path()]).unwrap()));
    after(&mut app, "2");

    file.as_file().set_len(0).unwrap();
    assert!(after(&mut app, "⇥").contains("19,400"));
    let Source::Replay(replay) = &mut app.source else { unreachable!() };
    replay.seek(crate::tui::keys::Seek::Back);
    assert!(replay.project(&mut app.panes).is_err());
}

#[test]
fn of_two_copies_of_a_run_the_later_is_played() {
    let mut cut = Script::microvm("a", "1");
    cut.records.truncate(3);
    let mut app = replaying(&[cut, Script::microvm("a", "1")]);
    assert!(after(&mut app, "2⇥").contains("19,400"));
    assert_eq!(app.panes.len(), 1);
}
