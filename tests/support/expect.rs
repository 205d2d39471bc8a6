//! Records a subject, and sets a recording's rows beside the expected ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
};

use observatory_core::{
    footprint::Run,
    model::{GapKind, Mode, Row, Surface},
};

use super::{
    command::{Output, Scratch},
    needs::in_lab,
};

pub const MODES: [Mode; 3] = [Mode::Lean, Mode::Default, Mode::Latency];

/// The flags of `record` for a mode, on the syscall surface alone, which is the quickest to start.
pub fn flags(mode: Mode) -> &'static [&'static str] {
    match mode {
        Mode::WithoutSyscalls => &["--without-syscalls"],
        Mode::Lean => &["--surfaces=syscall", "--lean"],
        Mode::Default => &["--surfaces=syscall"],
        Mode::Latency => &["--surfaces=syscall", "--latency"],
    }
}

/// A twentieth of `amount` in the lab, where emulation would make the whole take minutes.
pub fn scaled(amount: u64) -> u64 {
    if in_lab() { amount / 20 } else { amount }
}

/// Records a command that must succeed, with nothing lost.
#[track_caller]
pub fn record(mode: Mode, command: &[impl AsRef<OsStr>]) -> (Output, Run) {
    let (output, run) = Scratch::new().record(flags(mode), command);
    let output = output.exits(0);
    assert_gaps(&run, &[]);
    (output, run)
}

/// `outcome`, as this mode shows it.
pub fn seen_as(mode: Mode, outcome: &str) -> &str {
    if mode == Mode::Lean { "entered" } else { outcome }
}

pub fn syscalls(run: &Run) -> impl Iterator<Item = (&Row, u64)> {
    run.rows().filter(|(row, _)| row.surface == Surface::Syscall)
}

pub fn syscall_names(run: &Run, wanted: impl Fn(&Row) -> bool) -> BTreeSet<String> {
    let rows = run.rows().map(|(row, _)| row).filter(|row| row.surface == Surface::Syscall);
    rows.filter(|row| wanted(row)).map(|row| row.name.to_string()).collect()
}

pub fn total(run: &Run, name: &str) -> u64 {
    syscalls(run).filter(|(row, _)| row.name == name).map(|(_, count)| count).sum()
}

/// A foreign ABI, the outcome, the action and the errno: `ok`, or `i386 refused errno EPERM`.
pub fn ending(row: &Row) -> String {
    let words = [
        row.abi.filter(|abi| !abi.is_native()).map(|abi| abi.to_string()),
        Some(row.outcome.to_string()),
        row.action.map(|action| action.to_string()),
        row.errno.as_ref().map(ToString::to_string),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// All calls of this name, summed under `key`, must be exactly `expected`.
#[track_caller]
pub fn assert_by(run: &Run, name: &str, key: fn(&Row) -> String, expected: &[(&str, u64)]) {
    let mut found = BTreeMap::new();
    for (row, count) in syscalls(run).filter(|(row, _)| row.name == name) {
        *found.entry(key(row)).or_default() += count;
    }
    let expected: BTreeMap<_, _> = expected.iter().map(|&(key, n)| (key.to_owned(), n)).collect();
    assert_eq!(found, expected, "{name}, in {} mode", run.header.mode);
}

/// All calls of this name, summed by their [`ending`], must be exactly `expected`.
#[track_caller]
pub fn assert_calls(run: &Run, name: &str, expected: &[(&str, u64)]) {
    assert_by(run, name, ending, expected);
}

/// The run must have gaps of these kinds, and of no other.
#[track_caller]
pub fn assert_gaps(run: &Run, expected: &[GapKind]) {
    let gaps: Vec<_> = run.gaps().collect();
    let has_all = expected.iter().all(|kind| gaps.iter().any(|gap| gap.kind == *kind));
    let has_no_other = gaps.iter().all(|gap| expected.contains(&gap.kind));
    assert!(has_all && has_no_other, "expected {expected:?}, and found {gaps:#?}");
}

/// The sandbox, the role and the phase: `1 guest workload`.
pub fn who_and_when(row: &Row) -> String {
    format!("{} {} {}", row.sandbox, row.role, row.phase)
}
