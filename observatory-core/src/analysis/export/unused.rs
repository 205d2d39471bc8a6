//! Closes the risky interfaces that a recording did not use, and leaves all else as it was.

use super::{
    Calls, Draft, ProfileError,
    source::{Options, Source},
};
use crate::{
    analysis::{
        call::SOCKETCALL,
        exposure::{Change, Interface, Reach, State},
        seccomp::Profile,
    },
    footprint::Footprint,
};

/// What the user's tool can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// A seccomp profile, and nothing else.
    Profile,
    /// A profile, capabilities and `no_new_privs`.
    Container,
    /// As a container, but its seccomp rules test no argument but the flags of namespaces.
    Service,
}

impl Means {
    pub(crate) fn can_refuse(self, interface: &Interface) -> bool {
        self != Self::Service
            || interface.name == "userns"
            || interface.calls.iter().all(|it| it.fields.is_empty() || it.name == SOCKETCALL)
    }
}

impl Draft {
    /// `base` without each risky interface that can be closed at no cost to the recorded work. So the
    /// result still suits code that was not recorded.
    pub fn without_unused(
        base: Profile,
        footprint: &Footprint,
        options: &Options,
        means: Means,
    ) -> Result<Self, ProfileError> {
        let source = Source::new(footprint, options)?;
        source.check_guest()?;
        let reaches = Vec::from_iter(footprint.runs().flat_map(Reach::of_run));
        let is_used = |interface| {
            reaches.iter().any(|reach| reach.uses_any(&[Change::Refuse(interface)]) != Some(false))
        };
        let needs_a_way_around = |interface| {
            reaches.iter().any(|reach| reach.uses_a_way_around(interface) != Some(false))
        };
        let risky = || Interface::all().iter().filter(|it| it.risky);
        let unused = Vec::from_iter(
            risky()
                .filter(|it| it.has_only_risky_calls() && !is_used(it) && !needs_a_way_around(it)),
        );
        let mut draft = Self::from(base);
        draft.close(&Vec::from_iter(unused.iter().map(|it| it.name.clone())))?;
        let mut changes = Vec::from_iter(
            unused.into_iter().filter(|it| means.can_refuse(it)).map(Change::Refuse),
        );
        // A rule is enough for most. The rest need a capability dropped, or no_new_privs.
        for (interface, reach) in
            risky().flat_map(|it| reaches.iter().map(move |reach| (it, reach)))
        {
            let mut candidates = reach.candidates(interface);
            candidates.retain(|change| {
                let is_used = reaches
                    .iter()
                    .any(|it| it.uses_any(std::slice::from_ref(change)) == Some(true));
                means != Means::Profile
                    && matches!(change, Change::Drop(_) | Change::NoNewPrivileges)
                    && !is_used
            });
            if reaches.iter().all(|it| it.verdict(interface).answer.state != State::Touched) {
                let mut fixes = reach.fixes_after(interface, &changes, candidates);
                // Dropping a capability takes less from a setuid program than no_new_privs does.
                fixes.sort_by_key(|fix| fix.changes.contains(&Change::NoNewPrivileges));
                let more = Vec::from_iter(fixes.into_iter().take(1).flat_map(|fix| fix.changes));
                draft.changes.extend_from_slice(&more);
                changes.extend(more);
            }
        }
        let stays_open = |interface: &&'static Interface| {
            reaches
                .iter()
                .any(|reach| reach.gates(interface, &changes).answer.state != State::Closed)
        };
        let (used, left): (Vec<_>, Vec<_>) =
            risky().filter(stays_open).partition(|it| is_used(it) && it.has_own_calls());
        // One note for each rule would bury those that matter.
        let was_open = |it: &&'static Interface| {
            reaches.iter().any(|reach| reach.gates(it, &[]).answer.state != State::Closed)
        };
        let closed = Vec::from_iter(risky().filter(was_open).filter(|it| !stays_open(it)));
        draft.notes = source.notes;
        for (what, interfaces) in
            [(Calls::NowClosed, closed), (Calls::InUse, used), (Calls::LeftOpen, left)]
        {
            draft.notes.extend(what.note(interfaces.iter().map(|it| &it.name)));
        }
        Ok(draft)
    }
}
