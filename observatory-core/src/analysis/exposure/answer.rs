//! What one gate says, and how the answers of several gates combine.

use observatory_support::vocabulary;

use super::reason::Reason;

vocabulary! {
    /// Widest first.
    pub State {
        /// Its kernel code ran for the sandbox after set-up.
        Touched = "touched",
        /// Every gate in front of it is open.
        Open = "open",
        /// No gate is known to be closed, and the recording lacks one.
        Unknown = "unknown",
        Closed = "closed",
    }
}

vocabulary! {
    /// A step that a sandbox must take before it can use an interface.
    pub(crate) Detour {
        /// A call of a 32-bit convention, such as `socketcall`.
        OtherAbi = "other_abi",
        IoUring = "io_uring",
        /// In place of `socket`. Most families refuse it, but only after their own code has run.
        Socketpair = "socketpair",
        UserNamespace = "user_namespace",
        Mknod = "mknod",
        Mount = "mount",
        /// Running a program that is setuid root, or has file capabilities.
        Setuid = "setuid",
        /// It works only through a descriptor that the sandbox has.
        Descriptor = "descriptor",
        /// The kernel would load a module for it.
        Module = "module",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub state: State,
    /// An answer that goes without saying has none.
    pub(crate) reasons: Vec<Reason>,
    pub detours: Vec<Detour>,
}

impl Answer {
    pub(crate) fn new(state: State, reason: impl Into<Option<Reason>>) -> Self {
        let reasons = Vec::from_iter(reason.into());
        Self { state, reasons, detours: Vec::new() }
    }

    pub(crate) fn open(reason: impl Into<Option<Reason>>) -> Self {
        Self::new(State::Open, reason)
    }

    pub(crate) fn closed(reason: impl Into<Option<Reason>>) -> Self {
        Self::new(State::Closed, reason)
    }

    pub(crate) fn unknown(reason: impl Into<Option<Reason>>) -> Self {
        Self::new(State::Unknown, reason)
    }

    pub(super) fn by(mut self, detour: Detour) -> Self {
        if self.state == State::Open {
            self.detours.push(detour);
        }
        self
    }

    /// Gives an open answer this reason in place of its own.
    pub(super) fn if_open(self, reason: Reason) -> Self {
        match self.state {
            State::Open => Self { reasons: vec![reason], ..self },
            _ => self,
        }
    }

    /// Leaves it to another answer to explain a closed gate.
    pub(super) fn quiet_if_closed(self) -> Self {
        if self.state == State::Closed { Self::closed(None) } else { self }
    }

    /// Leaves it to another answer to explain an open gate.
    pub(super) fn quiet_if_open(self) -> Self {
        if self.state == State::Open { Self { reasons: Vec::new(), ..self } } else { self }
    }

    /// Gates that must all be passed: the most closed one decides.
    pub(super) fn all(answers: impl IntoIterator<Item = Self>) -> Self {
        let answers = Vec::from_iter(answers);
        let state = answers.iter().map(|answer| answer.state).max().unwrap_or(State::Open);
        Self::joined(state, answers)
    }

    /// Alternative gates: the most open one decides, and of several, the one with fewest detours.
    pub(crate) fn any(answers: impl IntoIterator<Item = Self>) -> Self {
        let answers = Vec::from_iter(answers);
        match answers.iter().min_by_key(|answer| (answer.state, answer.detours.len())) {
            Some(best) if best.state <= State::Open => best.clone(),
            best => Self::joined(best.map_or(State::Closed, |best| best.state), answers),
        }
    }

    fn joined(state: State, answers: Vec<Self>) -> Self {
        let mut whole = Self::new(state, None);
        for answer in answers.into_iter().filter(|answer| answer.state == state) {
            for reason in answer.reasons {
                if !whole.reasons.contains(&reason) {
                    whole.reasons.push(reason);
                }
            }
            whole.detours.extend(answer.detours);
        }
        whole.detours.sort();
        whole.detours.dedup();
        whole
    }
}
