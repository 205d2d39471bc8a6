//! Records a subject, and adds up the rows of one surface.

use observatory_core::{
    footprint::Run,
    model::{Outcome, Row, Surface},
};

use crate::support::{Scratch, subject};

pub const ROUNDS: u64 = 50;

pub fn total(run: &Run, surface: Surface, name: &str, wanted: impl Fn(&Row) -> bool) -> u64 {
    let rows =
        run.rows().filter(|(row, _)| row.surface == surface && row.name == name && wanted(row));
    rows.map(|(_, count)| count).sum()
}

pub fn detail(wanted: &str) -> impl Fn(&Row) -> bool {
    move |row| row.detail.as_deref() == Some(wanted)
}

pub fn ended(outcome: Outcome) -> impl Fn(&Row) -> bool {
    move |row| row.outcome == outcome
}

pub fn any(_: &Row) -> bool {
    true
}

pub fn record(flags: &[&str], name: &str, args: &[&str]) -> Run {
    let (output, run) = Scratch::new().record(flags, &subject(name, args));
    output.exits(0);
    assert!(run.is_complete(), "{:?}", run.gaps().collect::<Vec<_>>());
    run
}
