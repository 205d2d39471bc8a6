//! Chooses the rows that a seccomp profile is made from, and says what the profile may lack.

use std::collections::BTreeSet;

use observatory_support::phrase::{nearest, some_of};

use super::{Calls, Note, ProfileError, Remark, policy::Policy};
use crate::{
    analysis::{
        call::Call,
        coverage::{Coverage, MissingCalls},
        sandbox::{SandboxView, sandboxes},
    },
    footprint::Footprint,
    model::{Abi, GapKind, Outcome, Row, Surface, Text},
};

/// What to make a profile from.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Empty leaves the choice to the format.
    pub roles: Vec<Text>,
    /// Leave out the argument rules.
    pub names_only: bool,
    /// Go on although the recording has lost calls.
    pub force: bool,
}

/// A footprint that is fit to make a profile from.
pub(super) struct Source<'a> {
    /// The sandboxes, each with only the syscalls that were put to the host kernel.
    pub sandboxes: Vec<SandboxView<'a>>,
    /// That of the first recording.
    pub native: Abi,
    /// For each run, what it could see.
    coverage: Vec<Coverage>,
    options: &'a Options,
    pub notes: Vec<Note>,
}

impl<'a> Source<'a> {
    pub(super) fn new(
        footprint: &'a Footprint,
        options: &'a Options,
    ) -> Result<Self, ProfileError> {
        Self::checked(footprint, options, false)
    }

    /// For a profile that only adds to another, which is what a failed run calls for.
    pub(crate) fn even_if_failed(
        footprint: &'a Footprint,
        options: &'a Options,
    ) -> Result<Self, ProfileError> {
        Self::checked(footprint, options, true)
    }

    fn checked(
        footprint: &'a Footprint,
        options: &'a Options,
        may_fail: bool,
    ) -> Result<Self, ProfileError> {
        let mut sandboxes: Vec<_> =
            footprint.runs().flat_map(sandboxes).filter(SandboxView::is_outermost).collect();
        for sandbox in &mut sandboxes {
            sandbox.rows.retain(|(row, _)| {
                row.surface == Surface::Syscall && row.outcome != Outcome::Intercepted
            });
        }
        let native =
            sandboxes.first().ok_or(ProfileError::NoSyscalls)?.run.header.host.arch.native_abi();
        let coverage = footprint.runs().map(Coverage::of).collect();
        let mut source = Self { sandboxes, native, coverage, options, notes: Vec::new() };
        source.check_gaps(may_fail)?;
        source.check_roles()?;
        Ok(source)
    }

    fn check_gaps(&mut self, may_fail: bool) -> Result<(), ProfileError> {
        let mut notes = BTreeSet::new();
        for (gap, missing) in self.coverage.iter().flat_map(Coverage::missing_calls) {
            notes.insert(match missing {
                MissingCalls::StartUp => Remark::NoStartUp,
                MissingCalls::ShutDown => Remark::NoShutDown,
                MissingCalls::Any if may_fail && gap.kind == GapKind::Failed => Remark::FailedRun,
                MissingCalls::Any if self.options.force => Remark::Incomplete(gap.clone()),
                MissingCalls::Any => return Err(ProfileError::Incomplete(gap.clone())),
            });
        }
        self.notes.extend(notes.into_iter().map(Note));
        Ok(())
    }

    fn check_roles(&self) -> Result<(), ProfileError> {
        let roles: BTreeSet<&str> = self.rows().map(|row| &*row.role).collect();
        if roles.is_empty() {
            return Err(ProfileError::NoSyscalls);
        }
        let Some(wanted) = self.options.roles.iter().find(|role| self.spelling(role).is_none())
        else {
            return Ok(());
        };
        let hint = nearest(wanted, roles.iter().copied()).map_or_else(
            || format!("it has {}", some_of(&roles, 10)),
            |near| format!("did you mean {near}?"),
        );
        Err(ProfileError::NoSuchRole { wanted: wanted.clone(), hint })
    }

    /// runsc takes the same profile as runc, but applies it to the guest, whose calls the host never
    /// runs. So a profile of its own calls would pass for one of the job.
    pub(super) fn check_guest(&self) -> Result<(), ProfileError> {
        let has_guest =
            |it: &SandboxView| it.roles().into_iter().any(|role| it.traits(role).untrusted);
        let is_runsc =
            self.sandboxes.iter().filter_map(SandboxView::runtime).any(|it| *it == "runsc");
        match is_runsc && !self.sandboxes.iter().any(has_guest) && self.options.roles.is_empty() {
            true => Err(ProfileError::OfRunsc),
            false => Ok(()),
        }
    }

    fn spelling(&self, role: &str) -> Option<&'a str> {
        self.rows().map(|row| &*row.role).find(|known| known.eq_ignore_ascii_case(role))
    }

    /// The roles that were asked for, as the recording spells them.
    pub(crate) fn chosen_roles(&self) -> BTreeSet<&'a str> {
        self.options.roles.iter().filter_map(|role| self.spelling(role)).collect()
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.sandboxes.iter().flat_map(|sandbox| &sandbox.rows).map(|&(row, _)| row)
    }

    /// Whether the row is of a runtime's init, and not of the guest that it becomes.
    pub(super) fn loads_filter(&self, row: &Row) -> bool {
        self.sandboxes.iter().any(|it| it.id == row.sandbox && it.traits(&row.role).loads_filter)
    }

    /// Keeps only these sandboxes, if there are any, and says whether there were.
    pub(crate) fn prefer(&mut self, is_wanted: impl Fn(&SandboxView) -> bool) -> bool {
        let found = self.sandboxes.iter().any(&is_wanted);
        if found {
            self.sandboxes.retain(is_wanted);
        }
        let mut by_run = self.sandboxes.chunk_by(|a, b| a.run.header.run == b.run.header.run);
        if let Some(several) = by_run.find(|of_run| found && of_run.len() > 1) {
            self.notes.push(
                Remark::SeveralSandboxes(several.iter().map(SandboxView::label).collect()).into(),
            );
        }
        found
    }

    /// Allows those of the rows that reached the kernel, and then the unseen calls.
    pub(crate) fn policy(&mut self, role: Option<&str>, rows: &[&Row], unseen: &[Call]) -> Policy {
        let natives = self.sandboxes.iter().map(|it| it.run.header.host.arch.native_abi());
        let mut policy = Policy::new(natives.collect());
        rows.iter()
            .filter(|row| row.outcome.reached_kernel())
            .for_each(|row| policy.allow_row(row));
        self.notes.extend(Calls::Unrecorded.note_for(role, policy.allow_unseen(unseen)));
        self.notes.extend(Calls::Unnamed.note_for(role, &policy.unnamed));
        // With details lost, a rule would refuse the very values that are missing.
        let lost_detail = !self.coverage.iter().all(Coverage::has_all_syscall_details);
        if self.options.names_only || lost_detail {
            policy.drop_argument_rules();
        }
        policy
    }
}
