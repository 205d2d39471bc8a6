//! What is known of an item, and whether that is any exposure.

use std::fmt;

use observatory_support::phrase::join;

use crate::{
    analysis::{item::Item, seccomp::Alternatives},
    model::{Condition, LeakVerdict, Outcome, PrimitiveVerdict, Row, Surface, Text},
};

/// The gist of a condition that names no value.
const SOME_ARGUMENTS: &str = "some arguments";
/// The errors with which the kernel says that a call is not permitted.
const NOT_PERMITTED: [&str; 2] = ["EPERM", "EACCES"];

/// One state of an item. An item may have several, even in one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Value {
    /// How a use ended, with its errno.
    Ended(Outcome, Option<Text>),
    /// A syscall is allowed with any arguments, or a privilege is held.
    Outright,
    /// One condition under which a syscall is allowed.
    When(Condition),
    /// A privilege's setting.
    Term(Text),
    /// The analysis could not tell when the syscall is allowed.
    Undecided,
    Primitive(PrimitiveVerdict),
    Leak(LeakVerdict),
}

impl Value {
    /// How the row's events ended. The errno that seccomp gave a refused call is left out.
    pub(crate) fn of(row: &Row) -> Self {
        Self::Ended(row.outcome, row.errno.clone().filter(|_| row.outcome == Outcome::Error))
    }

    /// Whether seccomp or the runtime stopped the call before the host kernel ran it.
    pub(crate) fn is_refusal(&self) -> bool {
        self.outcome().is_some_and(|outcome| !outcome.reached_kernel())
    }

    /// Whether the kernel's own checks said no. Seccomp's refusals come before those.
    pub(crate) fn is_denial(&self, item: &Item) -> bool {
        let Self::Ended(Outcome::Error, errno) = self else { return false };
        matches!(item.surface, Some(Surface::Lsm | Surface::Capability | Surface::Path))
            || errno.as_deref().is_some_and(|errno| NOT_PERMITTED.contains(&errno))
    }

    /// Of a privilege: whether it is held. Only one uid and one sort of label count as that.
    pub(super) fn lifts_limits(&self) -> bool {
        !matches!(self, Self::Term(term) if *term != "0" && !term.contains("unconfined"))
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Ended(outcome, _) => Some(*outcome),
            _ => None,
        }
    }

    fn condition(&self) -> Option<&Condition> {
        match self {
            Self::When(condition) => Some(condition),
            _ => None,
        }
    }

    /// As it is displayed, but of a filter's condition only the named values, as `KVM_RUN`.
    pub(crate) fn gist(&self) -> String {
        let Self::When(condition) = self else { return self.to_string() };
        match join(condition.constants(), "/") {
            names if names.is_empty() => SOME_ARGUMENTS.to_owned(),
            names => names,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(Outcome::Error, Some(errno)) => errno.fmt(f),
            Self::Ended(outcome, _) => outcome.fmt(f),
            Self::Outright => f.write_str("any arguments"),
            Self::When(condition) => condition.fmt(f),
            Self::Term(term) => term.fmt(f),
            Self::Undecided => f.write_str("undecided"),
            Self::Primitive(verdict) => verdict.fmt(f),
            Self::Leak(verdict) => verdict.fmt(f),
        }
    }
}

/// Drops each condition of `now` that lets through only what one of `was` does.
pub(super) fn drop_tighter(item: &Item, was: &[&Value], now: &mut Vec<&Value>) {
    if now.iter().any(|value| value.condition().is_some()) {
        let was = Alternatives::new(item.abi, &item.name, was.iter().flat_map(|it| it.condition()));
        now.retain(|value| !value.condition().is_some_and(|it| was.include(it)));
    }
}

/// Kernel functions vary too much between identical runs for `check` to compare them.
pub(super) fn is_gated(item: &Item) -> bool {
    item.surface != Some(Surface::Kfunc)
}

/// Whether this state is any exposure at all, and so needs a line in a baseline.
pub(super) fn is_exposure(value: &Value) -> bool {
    match value {
        Value::Primitive(verdict) => exposure(*verdict) > 0,
        Value::Leak(verdict) => *verdict == LeakVerdict::Leaked,
        _ => true,
    }
}

/// How much of the host kernel a primitive reaches.
pub(super) fn exposure(verdict: PrimitiveVerdict) -> u8 {
    match verdict {
        PrimitiveVerdict::Direct => 3,
        PrimitiveVerdict::HostRefused => 2,
        PrimitiveVerdict::Relayed => 1,
        _ => 0,
    }
}
