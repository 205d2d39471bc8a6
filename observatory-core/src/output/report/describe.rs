//! Words for what was recorded, and for what is missing from it.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::phrase::{join, some_of};

use crate::{
    footprint::Footprint,
    model::{Action, GapKind, Part, Refusal, Row, Text, Unobserved, names::call},
};

/// More than this would not fit on one line.
const MOST_SURFACES: usize = 5;

/// Why the work was not all done, if in any run it was not.
pub(crate) fn failure(footprint: &Footprint) -> Option<&Text> {
    footprint.gaps().find(|gap| gap.kind == GapKind::Failed).map(|gap| &gap.why)
}

/// One line for each reason: `lsm, path: this kernel refuses fexit programs`.
pub(crate) fn unobserved<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
    for Unobserved { surface, part, why } in all {
        by_reason.entry(why).or_default().insert((surface, part));
    }
    let mut groups = Vec::from_iter(by_reason.into_iter().map(|(why, what)| (what, why)));
    groups.sort();
    let line = |(what, why): (BTreeSet<_>, _)| {
        let what = what.into_iter().map(|(surface, part): (_, &Option<Part>)| match part {
            Some(part) => format!("{surface} ({part})"),
            None => format!("{surface}"),
        });
        format!("{}: {why}", join(what, ", "))
    };
    groups.into_iter().map(line).collect()
}

impl Unobserved {
    /// The surfaces alone, for one line: `lsm, path, part of io_uring`.
    pub fn briefly<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Option<String> {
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
}

impl Refusal {
    /// Who called what, and what seccomp did about it.
    pub fn describe(&self) -> String {
        let Refusal { role, tid, thread, action, .. } = self;
        let consequence = match (action, &self.errno) {
            (Action::KillProcess, _) => "killed the process".to_owned(),
            (Action::KillThread, _) => "killed the thread".to_owned(),
            (Action::Trap, _) => "sent it SIGSYS".to_owned(),
            (_, Some(errno)) => format!("returned {errno}"),
            (_, None) => "stopped the call".to_owned(),
        };
        format!(
            "thread \"{thread}\" ({role}, tid {tid}) called {}; seccomp {consequence} ({action})",
            call(&self.call, Some(self.abi), None)
        )
    }
}

impl Row {
    /// Stands in place of the refusals of a row that includes memory accounting, which would alarm for
    /// nothing. See [`Run::includes_accounting`](crate::footprint::Run::includes_accounting).
    pub const ACCOUNTING: &str = "(includes memory accounting)";
}
