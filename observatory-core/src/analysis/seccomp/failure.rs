//! Says which refused calls may be why a run failed.

use std::collections::BTreeSet;

use observatory_support::phrase::some_of;

use crate::{
    footprint::Run,
    model::{Action, GapKind, Outcome, Row},
};

const MOST_NAMED: usize = 12;
/// How a gap's reason, which is one line, spells a line break.
const LINE_BREAK: &str = r"\x0a";

impl Run {
    /// `seccomp refused poll`, if it refused any call in the part of the run that failed.
    pub fn refusals_before_failure(&self) -> Option<String> {
        self.gaps().find(|gap| gap.kind == GapKind::Failed)?;
        let step = self.steps.iter().find(|step| step.error.is_some()).map(|step| &step.name);
        let is_routine = |row: &Row| {
            let is_false_success = row.action == Some(Action::Errno) && row.errno.is_none();
            is_false_success || row.name == "clone3" && row.errno.as_deref() == Some("ENOSYS")
        };
        let rows = self.rows().map(|(row, _)| row);
        let calls: BTreeSet<String> = rows
            .filter(|row| row.outcome == Outcome::Refused && row.step.as_ref() == step)
            .filter(|row| !is_routine(row))
            .map(|row| match &row.detail {
                Some(detail) => format!("{} {detail}", row.name),
                None => row.name.to_string(),
            })
            .collect();
        (!calls.is_empty()).then(|| format!("seccomp refused {}", some_of(calls, MOST_NAMED)))
    }

    /// Why a run failed, with the refused calls first, and then each line of its last output.
    pub fn explain_failure(&self) -> Option<Vec<String>> {
        let why = &self.gaps().find(|gap| gap.kind == GapKind::Failed)?.why;
        let refusals = self.refusals_before_failure().map(|calls| calls + "; ").unwrap_or_default();
        Some(format!("{refusals}{why}").split(LINE_BREAK).map(String::from).collect())
    }
}
