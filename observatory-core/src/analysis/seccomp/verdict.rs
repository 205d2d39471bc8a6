//! What filters return, and what the kernel makes of it.

use std::fmt;

use linux_raw_sys::ptrace::{
    SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ALLOW, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO,
    SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_LOG, SECCOMP_RET_TRACE,
    SECCOMP_RET_TRAP, SECCOMP_RET_USER_NOTIF,
};
use observatory_support::vocabulary;

use crate::model::{Action, names};

/// A filter's return value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Return {
    pub value: u32,
    /// If not, all that is known is that the real value is no milder than this one.
    pub exact: bool,
}

impl Return {
    pub(crate) const ALLOW: Self = Self { value: SECCOMP_RET_ALLOW, exact: true };
    pub(super) const UNKNOWN: Self = Self { exact: false, ..Self::ALLOW };

    /// Drops data that does not change the verdict, so that equal verdicts compare equal.
    pub(super) fn new(value: u32) -> Self {
        let action = value & SECCOMP_RET_ACTION_FULL;
        Self { value: if action == SECCOMP_RET_ERRNO { value } else { action }, exact: true }
    }

    /// The kernel ranks actions as signed numbers, lowest first.
    fn mildness(self) -> i32 {
        (self.value & SECCOMP_RET_ACTION_FULL).cast_signed()
    }

    /// The result of two stacked filters. Of equal actions, the newer filter's data is used.
    pub(crate) fn stacked(newer: Self, older: Self) -> Self {
        let value = if older.mildness() < newer.mildness() { older.value } else { newer.value };
        Self { value, exact: newer.exact && older.exact }
    }

    /// What is known when the result is one of two.
    pub(crate) fn either(a: Self, b: Self) -> Self {
        let value = if a.mildness() < b.mildness() { b.value } else { a.value };
        Self { value, exact: a == b && a.exact }
    }

    pub(super) fn verdict(self) -> Verdict {
        if !self.exact && self.value != SECCOMP_RET_KILL_PROCESS {
            let may_run = self.mildness() >= SECCOMP_RET_LOG.cast_signed();
            return if may_run { Verdict::Undecided } else { Verdict::RefusedSomehow };
        }
        match self.value & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => Verdict::Allowed,
            SECCOMP_RET_ERRNO => {
                Verdict::Errno(((self.value & SECCOMP_RET_DATA) as u16).min(names::MAX_ERRNO))
            }
            SECCOMP_RET_KILL_THREAD => Verdict::Refused(Action::KillThread),
            SECCOMP_RET_TRAP => Verdict::Refused(Action::Trap),
            SECCOMP_RET_USER_NOTIF => Verdict::Refused(Action::Notify),
            SECCOMP_RET_TRACE => Verdict::Refused(Action::Trace),
            // An action that the kernel does not know kills too.
            _ => Verdict::Refused(Action::KillProcess),
        }
    }
}

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// It reaches the kernel.
    Allowed,
    /// It returns this error. With 0, it seems to succeed.
    Errno(u16),
    /// Any action but [`Action::Errno`].
    Refused(Action),
    /// One filter refuses it, and another, which may do so more strictly, is undecided.
    RefusedSomehow,
    /// The analysis could not tell.
    Undecided,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed => f.write_str("allowed"),
            Self::Errno(0) => f.write_str("errno 0 (a false success)"),
            Self::Errno(errno) => write!(f, "errno {}", names::errno(*errno)),
            Self::Refused(action) => action.fmt(f),
            Self::RefusedSomehow => f.write_str("an undecided action"),
            Self::Undecided => f.write_str("undecided"),
        }
    }
}

vocabulary! {
    /// How open a syscall is, least first.
    pub Access {
        Refused = "refused",
        /// Allowed with some arguments.
        Conditional = "conditional",
        /// The analysis ran out of work for some arguments. Treat it as open.
        Undecided = "undecided",
        /// Allowed with any arguments.
        Allowed = "allowed",
    }
}

/// What becomes of a set of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdicts {
    pub some_allowed: bool,
    pub some_undecided: bool,
    /// Whether a supervisor or a tracer decides some of them.
    pub some_delegated: bool,
    /// The least and the greatest refusal, which is enough to tell one way from several.
    refusals: Option<(Verdict, Verdict)>,
}

impl From<Verdict> for Verdicts {
    fn from(verdict: Verdict) -> Self {
        let refused = !matches!(verdict, Verdict::Allowed | Verdict::Undecided);
        Self {
            some_allowed: verdict == Verdict::Allowed,
            some_undecided: verdict == Verdict::Undecided,
            some_delegated: matches!(verdict, Verdict::Refused(Action::Notify | Action::Trace)),
            refusals: refused.then_some((verdict, verdict)),
        }
    }
}

impl Verdicts {
    pub(super) fn union(self, other: Self) -> Self {
        Self {
            some_allowed: self.some_allowed || other.some_allowed,
            some_undecided: self.some_undecided || other.some_undecided,
            some_delegated: self.some_delegated || other.some_delegated,
            refusals: match (self.refusals, other.refusals) {
                (Some(a), Some(b)) => Some((a.0.min(b.0), a.1.max(b.1))),
                (a, b) => a.or(b),
            },
        }
    }

    pub(crate) fn access(self) -> Access {
        match self {
            Self { some_undecided: true, .. } => Access::Undecided,
            Self { some_allowed: false, .. } => Access::Refused,
            Self { refusals: None, .. } => Access::Allowed,
            _ => Access::Conditional,
        }
    }

    /// How the refused ones among them are refused.
    pub(crate) fn refusal(self) -> Option<String> {
        self.refusals.map(|(least, greatest)| match least == greatest {
            true => least.to_string(),
            false => format!("several actions, such as {least} and {greatest}"),
        })
    }
}
