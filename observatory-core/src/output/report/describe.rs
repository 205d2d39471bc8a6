//! Words for what was recorded, and for what is missing from it.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{call, join, some_of};
pub use crate::analysis::sandbox::subject;
use crate::{
    footprint::Footprint,
    model::{Action, Gap, GapKind, Refusal, Row, Unobserved, text::Text},
};

/// More than this would not fit on one line.
const MOST_SURFACES: usize = 5;

/// Why the work was not all done, if in any run it was not.
pub fn failure(footprint: &Footprint) -> Option<&Text> {
    footprint.gaps().find(|gap| gap.kind == GapKind::Failed).map(|gap| &gap.why)
}

/// A gap's reason, with its size and what it touches.
pub fn gap(gap: &Gap) -> String {
    gap.to_string()
}

/// One line for each reason: `lsm, path: this kernel refuses fexit programs`.
pub fn unobserved<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
    for Unobserved { surface, part, why } in all {
        by_reason.entry(why).or_default().insert((surface, part));
    }
    let mut groups = Vec::from_iter(by_reason.into_iter().map(|(why, what)| (what, why)));
    groups.sort();
    let line = |(what, why): (BTreeSet<_>, _)| {
        let what = what.into_iter().map(|(surface, part): (_, &Option<Text>)| match part {
            Some(part) => format!("{surface} ({part})"),
            None => format!("{surface}"),
        });
        format!("{}: {why}", join(what, ", "))
    };
    groups.into_iter().map(line).collect()
}

/// The surfaces alone, for one line: `lsm, path, part of io_uring`.
pub fn unobserved_briefly<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Option<String> {
    let mut is_whole = BTreeMap::<_, bool>::new();
    for Unobserved { surface, part, .. } in all {
        *is_whole.entry(surface).or_default() |= part.is_none();
    }
    let mut is_whole = Vec::from_iter(is_whole);
    is_whole.sort_by_key(|&(_, is_whole)| !is_whole);
    let names = is_whole.iter().map(|(surface, is_whole)| match is_whole {
        true => surface.to_string(),
        false => format!("part of {surface}"),
    });
    (!is_whole.is_empty()).then(|| some_of(names, MOST_SURFACES))
}

/// A row's name, foreign ABI and detail.
pub fn row(row: &Row) -> String {
    call(&row.name, row.abi, row.detail.as_deref())
}

/// Who called what, and what seccomp did about it.
pub fn refusal(refusal: &Refusal) -> String {
    let Refusal { role, tid, thread, action, .. } = refusal;
    let consequence = match (action, &refusal.errno) {
        (Action::KillProcess, _) => "killed the process".to_owned(),
        (Action::KillThread, _) => "killed the thread".to_owned(),
        (Action::Trap, _) => "sent it SIGSYS".to_owned(),
        (_, Some(errno)) => format!("returned {errno}"),
        (_, None) => "stopped the call".to_owned(),
    };
    format!(
        "thread \"{thread}\" ({role}, tid {tid}) called {}; seccomp {consequence} ({action})",
        call(&refusal.call, Some(refusal.abi), None)
    )
}

/// Stands in place of the refusals of a row that [`includes_accounting`], which would alarm for nothing.
///
/// [`includes_accounting`]: crate::analysis::coverage::includes_accounting
pub const ACCOUNTING: &str = "(includes memory accounting)";
