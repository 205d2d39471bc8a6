//! Chooses the rows that a seccomp profile is made from, and says what the profile may lack.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::policy::Policy;
use crate::{
    footprint::{Footprint, Run},
    model::{
        GapKind, Outcome, Row, SandboxId, Surface,
        text::{Text, nearest},
    },
    output::report::{
        describe,
        format::{join, some_of},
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
    footprint: &'a Footprint,
    options: &'a Options,
    pub notes: Vec<String>,
}

impl<'a> Source<'a> {
    pub fn new(footprint: &'a Footprint, options: &'a Options) -> Result<Self> {
        let mut source = Self { footprint, options, notes: Vec::new() };
        source.check_gaps()?;
        let roles: BTreeSet<&str> = source.rows().map(|row| &*row.role).collect();
        if roles.is_empty() {
            let Some(wanted) = options.sandbox else {
                bail!("the recording holds no syscalls; record the workload again")
            };
            let known = footprint.rows().map(|(row, _)| row.sandbox).collect::<BTreeSet<_>>();
            bail!("the recording has no sandbox {wanted}; it has {}", some_of(known, 10));
        }
        if let Some(unknown) = options.roles.iter().find(|role| source.spelling(role).is_none()) {
            let hint = nearest(unknown, roles.iter().copied()).map_or_else(
                || format!("it has {}", some_of(&roles, 10)),
                |near| format!("did you mean {near}?"),
            );
            bail!("the recording has no role {unknown}; {hint}");
        }
        Ok(source)
    }

    fn check_gaps(&mut self) -> Result<()> {
        let gaps = self.footprint.gaps();
        let mut notes = BTreeSet::new();
        for gap in gaps.filter(|gap| gap.surface.is_none_or(|surface| surface == Surface::Syscall))
        {
            notes.insert(match gap.kind {
                GapKind::LateAttach => "the recording began late, so the profile lacks start-up; \
                    record from the start before you start anything under it"
                    .to_owned(),
                GapKind::Interrupted => {
                    "the recording ended early, so the profile lacks shut-down".to_owned()
                }
                _ => {
                    let gap = describe::gap(gap);
                    ensure!(
                        self.options.force,
                        "the recording is incomplete, so a profile from it could refuse calls that \
                         are needed ({gap}); record again, or give --force"
                    );
                    format!("the profile may refuse calls that are needed: {gap}")
                }
            });
        }
        self.notes.extend(notes);
        Ok(())
    }

    fn spelling(&self, role: &str) -> Option<&'a str> {
        self.rows().map(|row| &*row.role).find(|known| known.eq_ignore_ascii_case(role))
    }

    /// The roles that were asked for, as the recording spells them.
    pub fn chosen_roles(&self) -> BTreeSet<&'a str> {
        self.options.roles.iter().filter_map(|role| self.spelling(role)).collect()
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a Run> + use<'a> {
        self.footprint.runs()
    }

    /// The syscalls of the chosen sandbox that were put to the host kernel.
    pub fn rows_of(&self, run: &'a Run) -> impl Iterator<Item = &'a Row> + use<'a> {
        let sandbox = self.options.sandbox;
        run.rows().map(|(row, _)| row).filter(move |row| {
            row.surface == Surface::Syscall
                && row.outcome != Outcome::Intercepted
                && sandbox.is_none_or(|sandbox| row.sandbox == sandbox)
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &'a Row> {
        self.runs().flat_map(|run| self.rows_of(run))
    }

    /// Allows those of the rows that reached the kernel, and then the lists of unseen calls.
    pub fn policy(&mut self, whose: &str, rows: &[&Row], unseen: &[&[String]]) -> Policy {
        let mut policy = Policy::default();
        rows.iter()
            .filter(|row| row.outcome.reached_kernel())
            .for_each(|row| policy.allow_row(row));
        let added: BTreeSet<&str> =
            unseen.iter().flat_map(|list| policy.allow_unseen(list)).collect();
        if !added.is_empty() {
            self.notes.push(format!("{whose} also allows, unrecorded: {}", join(added, " ")));
        }
        if !policy.unnamed.is_empty() {
            let unnamed = some_of(&policy.unnamed, 5);
            self.notes.push(format!("{whose} cannot allow calls that have no name: {unnamed}"));
        }
        // With details lost, a rule would refuse the very values that are missing.
        let lost_detail = self.footprint.gaps().any(|gap| {
            gap.kind == GapKind::LostDetail && gap.spoils_rows(Some(Surface::Syscall), None, None)
        });
        if self.options.names_only || lost_detail {
            policy.drop_argument_rules();
        }
        policy
    }
}
