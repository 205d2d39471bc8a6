//! What the user of a profile should know about it.

use std::collections::BTreeSet;

use crate::{
    analysis::{call::Call, sandbox::SandboxLabel},
    model::{Abi, Gap, Text},
};

/// Something that the user of a profile should know. `Display` puts it into words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note(pub(crate) Remark);

/// Where a `role` is `None`, the remark is about the whole profile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remark {
    NoStartUp,
    NoShutDown,
    FailedRun,
    Incomplete(Gap),
    SeveralSandboxes(Vec<SandboxLabel>),
    NoGuest,
    Clone3,
    Lean,
    ForeignAbis(Vec<Abi>),
    AnyArguments(Text),
    NothingAdded,
    OnlyLogs,
    Closed { interface: &'static str, calls: Vec<Call>, multiplexers: Vec<String> },
    ForeignCalls(Text),
    NotRecorded(Text),
    IncludesSetUp(Text),
    NoDefaultErrno(u16),
    SystemdDefaults,
    About { role: Option<Text>, what: Calls, calls: BTreeSet<String> },
}

/// What some calls have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Calls {
    Unrecorded,
    Unnamed,
    Recent,
    Opened,
    OtherAnswer,
    Fatal,
    Delegated,
    Added,
    Lifted,
    RefusedElsewhere,
    Undecided,
    FalseSuccess,
    Untested,
    Unanswered,
    /// The rest are about interfaces.
    NowClosed,
    InUse,
    Narrowed,
    LeftOpen,
    Risky,
}

impl From<Remark> for Note {
    fn from(remark: Remark) -> Self {
        Self(remark)
    }
}

impl Calls {
    /// `None` if there are no such calls.
    pub(crate) fn note(self, calls: impl IntoIterator<Item: ToString>) -> Option<Note> {
        self.note_for(None, calls)
    }

    pub(crate) fn note_for(
        self,
        role: Option<&str>,
        calls: impl IntoIterator<Item: ToString>,
    ) -> Option<Note> {
        let calls = BTreeSet::from_iter(calls.into_iter().map(|call| call.to_string()));
        (!calls.is_empty())
            .then(|| Remark::About { role: role.map(Text::from), what: self, calls }.into())
    }
}
