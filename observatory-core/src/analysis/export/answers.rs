//! Keeps the answers that the recorded filter gave in the kernel's place. A program chooses its
//! fallback by an errno, goes on after a false success, and may handle SIGSYS.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Calls, Note,
    policy::{Alternative, Policy},
};
use crate::{
    analysis::seccomp::profile::{ENOSYS, EPERM, Rule, RuleAction},
    model::{Abi, Action, Row, names},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    Errno(u16),
    Trap,
}

impl Answer {
    /// What the profile gives with no rule.
    pub(super) const DEFAULT: Self = Self::Errno(EPERM);

    /// `None` unless seccomp refused the call in a way that a profile can repeat.
    pub(super) fn of(row: &Row) -> Option<Self> {
        match (row.action?, &row.errno) {
            (Action::Errno, None) => Some(Self::Errno(0)),
            (Action::Errno, Some(name)) => {
                (1..=names::MAX_ERRNO).find(|&errno| names::errno(errno) == *name).map(Self::Errno)
            }
            (Action::Trap, _) => Some(Self::Trap),
            _ => None,
        }
    }

    fn rule<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Rule {
        match self {
            Self::Errno(errno) => Rule::errno(names, errno),
            Self::Trap => Rule::new(names, RuleAction::Trap),
        }
    }
}

/// The rules that repeat the rows' refusals. A note names each call for which none can.
pub(super) fn rules(
    policy: &Policy,
    native: Abi,
    rows: &[&Row],
    notes: &mut Vec<Note>,
) -> Vec<Rule> {
    let mut refusals = BTreeMap::<&str, BTreeSet<(Answer, Abi, Option<&str>)>>::new();
    let (mut delegated, mut fatal, mut opened, mut changed) =
        <(Names, Names, Names, Names)>::default();
    for row in rows {
        let (name, abi) = (row.name.as_str(), row.abi.unwrap_or(native));
        let is_named = abi.syscalls().any(|(_, known)| known == name);
        match (row.action, Answer::of(row)) {
            (None, _) => false,
            _ if policy.admits(abi, name, row.detail.as_deref()) => opened.insert(name),
            (Some(Action::Notify | Action::Trace), _) => delegated.insert(name),
            (_, None) => fatal.insert(name),
            // runc answers a number above all that the profile names with ENOSYS.
            (_, Some(answer)) if !is_named => {
                answer != Answer::Errno(ENOSYS) && changed.insert(name)
            }
            (_, Some(answer)) => {
                refusals.entry(name).or_default().insert((answer, abi, row.detail.as_deref()))
            }
        };
    }
    if !policy.allows("clone3") {
        refusals.entry("clone3").or_insert([(Answer::Errno(ENOSYS), native, None)].into());
    }
    let number = |name: &str| native.syscall_number(name);
    let highest_allowed = policy.calls().filter_map(|(name, _)| number(name)).max();

    let (mut by_answer, mut by_detail) = (BTreeMap::<Answer, Vec<&str>>::new(), Vec::new());
    for (&name, seen) in &refusals {
        let answers: BTreeSet<Answer> = seen.iter().map(|&(answer, ..)| answer).collect();
        if let Some(&answer) =
            answers.first().filter(|_| answers.len() == 1 && !policy.allows(name))
        {
            // A call above the highest allowed one needs a rule even for EPERM, or runc gives ENOSYS.
            if answer != Answer::DEFAULT || number(name) > highest_allowed {
                by_answer.entry(answer).or_default().push(name);
            }
            continue;
        }
        for &(answer, abi, detail) in seen.iter().filter(|it| it.0 != Answer::DEFAULT) {
            let is_alone = seen.iter().all(|other| other.2 != detail || other.0 == answer);
            match Alternative::of_detail(abi, name, detail).filter(|_| is_alone) {
                Some(alternative) => by_detail.push(alternative.narrow(answer.rule([name]))),
                None => drop(changed.insert(name)),
            }
        }
    }
    let remarks = [
        (Calls::Opened, opened),
        (Calls::OtherAnswer, changed),
        (Calls::Fatal, fatal),
        (Calls::Delegated, delegated),
    ];
    notes.extend(remarks.into_iter().filter_map(|(what, names)| what.note(names)));
    by_detail.dedup();
    by_answer.into_iter().map(|(answer, names)| answer.rule(names)).chain(by_detail).collect()
}

type Names<'a> = BTreeSet<&'a str>;
