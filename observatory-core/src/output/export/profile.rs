//! Chooses the rows that a seccomp profile is made from, and says what the profile may lack.

use std::collections::BTreeSet;

use super::{ProfileError, policy::Policy};
use crate::{
    analysis::{
        coverage::{Coverage, MissingCalls},
        sandbox::{SandboxView, sandboxes},
    },
    footprint::Footprint,
    model::{
        Abi, GapKind, Outcome, Row, SandboxId, Surface,
        phrase::{join, some_of},
        text::{Text, nearest},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Empty leaves the choice to the format.
    pub roles: Vec<Text>,
    pub sandbox: Option<SandboxId>,
    /// Leave out the argument rules.
    pub names_only: bool,
    /// Go on although the recording has lost calls.
    pub force: bool,
}

#[derive(Debug)]
pub struct Profile {
    pub json: serde_json::Value,
    /// What its user should know.
    pub notes: Vec<String>,
}

/// A footprint that is fit to make a profile from.
pub(super) struct Source<'a> {
    /// The chosen sandboxes, each with only the syscalls that were put to the host kernel.
    pub sandboxes: Vec<SandboxView<'a>>,
    pub native: Abi,
    /// For each run, what it saw of the chosen sandboxes.
    coverage: Vec<Coverage>,
    options: &'a Options,
    pub notes: Vec<String>,
}

impl<'a> Source<'a> {
    pub fn new(footprint: &'a Footprint, options: &'a Options) -> Result<Self, ProfileError> {
        Self::checked(footprint, options, false)
    }

    /// For a profile that only adds to another, which is what a failed run calls for.
    pub fn even_if_failed(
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
        let is_chosen = |id| options.sandbox.is_none_or(|wanted| wanted == id);
        let mut sandboxes: Vec<_> = footprint.runs().flat_map(sandboxes).collect();
        let known: BTreeSet<_> = sandboxes.iter().map(|sandbox| sandbox.id).collect();
        sandboxes.retain(|sandbox| is_chosen(sandbox.id));
        for sandbox in &mut sandboxes {
            sandbox.rows.retain(|(row, _)| {
                row.surface == Surface::Syscall && row.outcome != Outcome::Intercepted
            });
        }
        let native = match (sandboxes.first(), options.sandbox) {
            (Some(any), _) => any.run.header.host.arch.native_abi(),
            (None, None) => return Err(ProfileError::NoSyscalls),
            (None, Some(wanted)) => {
                return Err(ProfileError::NoSuchSandbox { wanted, known: Vec::from_iter(known) });
            }
        };
        let by_run = sandboxes.chunk_by(|a, b| a.run.header.run == b.run.header.run);
        let coverage = by_run.map(|its| Coverage::of_sandboxes(its[0].run, is_chosen)).collect();
        let mut source = Self { sandboxes, native, coverage, options, notes: Vec::new() };
        source.check_gaps(may_fail)?;
        source.check_roles()?;
        Ok(source)
    }

    fn check_gaps(&mut self, may_fail: bool) -> Result<(), ProfileError> {
        let mut notes = BTreeSet::new();
        for (gap, missing) in self.coverage.iter().flat_map(Coverage::missing_calls) {
            notes.insert(match missing {
                MissingCalls::StartUp => {
                    "the recording began late, so the profile lacks start-up; \
                    record from the start before you start anything under it"
                        .to_owned()
                }
                MissingCalls::ShutDown => {
                    "the recording ended early, so the profile lacks shut-down".to_owned()
                }
                MissingCalls::Any if may_fail && gap.kind == GapKind::Failed => {
                    "the run failed, so the job may need more calls than it got to; `run --log` finds \
                     them all at once"
                        .to_owned()
                }
                MissingCalls::Any if self.options.force => {
                    format!("the profile may refuse calls that are needed: {gap}")
                }
                MissingCalls::Any => return Err(ProfileError::Incomplete(gap.clone())),
            });
        }
        self.notes.extend(notes);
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

    fn spelling(&self, role: &str) -> Option<&'a str> {
        self.rows().map(|row| &*row.role).find(|known| known.eq_ignore_ascii_case(role))
    }

    /// The roles that were asked for, as the recording spells them.
    pub fn chosen_roles(&self) -> BTreeSet<&'a str> {
        self.options.roles.iter().filter_map(|role| self.spelling(role)).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.sandboxes.iter().flat_map(|sandbox| &sandbox.rows).map(|&(row, _)| row)
    }

    /// Whether the row is of a runtime's init, and not of the guest that it becomes.
    pub fn loads_filter(&self, row: &Row) -> bool {
        self.sandboxes.iter().any(|it| it.id == row.sandbox && it.traits(&row.role).loads_filter)
    }

    /// Keeps only these sandboxes, if there are any, and says whether there were.
    pub fn prefer(&mut self, is_wanted: impl Fn(&SandboxView) -> bool) -> bool {
        let found = self.sandboxes.iter().any(&is_wanted);
        if found {
            self.sandboxes.retain(is_wanted);
        }
        let mut by_run = self.sandboxes.chunk_by(|a, b| a.run.header.run == b.run.header.run);
        if let Some(several) = by_run.find(|of_run| found && of_run.len() > 1) {
            self.notes.push(format!(
                "the profile allows what any of the sandboxes {} used; --sandbox chooses one",
                some_of(several.iter().map(SandboxView::label), 3)
            ));
        }
        found
    }

    /// Allows those of the rows that reached the kernel, and then the lists of unseen calls.
    pub fn policy(&mut self, whose: &str, rows: &[&Row], unseen: &[&[String]]) -> Policy {
        let mut policy = Policy::new(self.native);
        rows.iter()
            .filter(|row| row.outcome.reached_kernel())
            .for_each(|row| policy.allow_row(row));
        let added: BTreeSet<&str> =
            unseen.iter().flat_map(|list| policy.allow_unseen(list)).collect();
        if !added.is_empty() {
            self.notes
                .push(format!("{whose} also allows these unrecorded calls: {}", join(added, " ")));
        }
        if !policy.unnamed.is_empty() {
            let unnamed = some_of(&policy.unnamed, 5);
            self.notes.push(format!("{whose} cannot allow calls that have no name: {unnamed}"));
        }
        // With details lost, a rule would refuse the very values that are missing.
        let lost_detail = !self.coverage.iter().all(Coverage::has_all_syscall_details);
        if self.options.names_only || lost_detail {
            policy.drop_argument_rules();
        }
        policy
    }
}
