//! Words for what was recorded, and for what is missing from it.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{call, join, number, some_of};
use crate::{
    footprint::Footprint,
    model::{Action, Gap, GapKind, Refusal, Row, Unobserved, text::Text},
};

/// What was watched: `runc 1.1.5`, or the command line where no runtime was recognised.
pub fn subject(footprint: &Footprint) -> String {
    let sandboxes = footprint.runs().flat_map(|run| run.sandboxes.values());
    let mut subjects: BTreeSet<String> = sandboxes
        .map(|sandbox| join([&sandbox.runtime].into_iter().chain(&sandbox.version), " "))
        .collect();
    let bare = footprint.runs().filter(|run| run.sandboxes.is_empty());
    subjects.extend(bare.map(|run| super::shorten(&run.header.target, 60)));
    some_of(subjects, 3)
}

/// Why the work was not all done, if in any run it was not.
pub fn failure(footprint: &Footprint) -> Option<&Text> {
    footprint.gaps().find(|gap| gap.kind == GapKind::Failed).map(|gap| &gap.why)
}

/// A gap's reason, with its size and what it touches.
pub fn gap(gap: &Gap) -> String {
    let facts = [
        gap.count.map(|count| format!("count {}", number(count))),
        gap.surface.map(|surface| format!("surface {surface}")),
        gap.phase.map(|phase| format!("phase {phase}")),
        gap.role.as_ref().map(|role| format!("role {role}")),
    ];
    match join(facts.into_iter().flatten(), ", ").as_str() {
        "" => gap.why.to_string(),
        facts => format!("{} ({facts})", gap.why),
    }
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
