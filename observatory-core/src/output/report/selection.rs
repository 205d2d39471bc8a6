//! Picks rows from a footprint, and says under which heading each belongs.

use std::collections::BTreeSet;

use observatory_support::{
    phrase::{nearest, some_of},
    vocabulary,
};

use crate::{
    footprint::{Footprint, RowStats, Run},
    model::{Abi, Outcome, Pattern, Phase, Row, Surface, Text},
};

/// Which rows to show. A row must match every list that is not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The ids of runs.
    pub runs: Vec<Pattern>,
    /// The numbers of sandboxes.
    pub sandboxes: Vec<u32>,
    /// The names of roles.
    pub roles: Vec<Pattern>,
    /// The phases.
    pub phases: Vec<Phase>,
    /// The names of steps.
    pub steps: Vec<Pattern>,
    /// The surfaces.
    pub surfaces: Vec<Surface>,
    /// The names of syscalls, hooks and the like.
    pub names: Vec<Pattern>,
    /// The calling conventions.
    pub abis: Vec<Abi>,
    /// Commands and flags, such as `KVM_*`.
    pub details: Vec<Pattern>,
    /// The ways of ending.
    pub outcomes: Vec<Outcome>,
    /// The names of errors.
    pub errnos: Vec<Pattern>,
}

/// A flag, its patterns, and the text of a row that they are held against.
type TextFilter<'a> =
    (&'static str, &'a [Pattern], for<'r> fn(&'r Run, &'r Row) -> Option<&'r str>);

impl Selection {
    /// The chosen rows, each with its run.
    pub fn of<'a>(
        &self,
        footprint: &'a Footprint,
    ) -> impl Iterator<Item = (&'a Run, &'a RowStats)> {
        let all = footprint.runs().flat_map(|run| run.sightings().iter().map(move |s| (run, s)));
        all.filter(|(run, seen)| seen.count > 0 && self.admits(run, &seen.row))
    }

    /// Advice on each word that matches nothing in the footprint, and so may be misspelt.
    pub fn misses(&self, footprint: &Footprint) -> Vec<String> {
        let mut advice = Vec::new();
        for (flag, patterns, text) in self.text_filters() {
            for pattern in patterns {
                let known: BTreeSet<&str> = footprint
                    .runs()
                    .flat_map(|run| run.rows().filter_map(move |(row, _)| text(run, row)))
                    .collect();
                if known.iter().any(|word| pattern.matches(word)) {
                    continue;
                }
                let hint = match nearest(&pattern.0, known.iter().copied()) {
                    Some(near) => format!("; did you mean {near}?"),
                    None if known.is_empty() => String::new(),
                    None => format!("; the recording has {}", some_of(&known, 8)),
                };
                advice.push(format!("no row has the {flag} {}{hint}", pattern.0));
            }
        }
        advice
    }

    fn admits(&self, run: &Run, row: &Row) -> bool {
        fn among<T: PartialEq>(wanted: &[T], value: Option<T>) -> bool {
            wanted.is_empty() || value.is_some_and(|value| wanted.contains(&value))
        }
        among(&self.sandboxes, Some(row.sandbox.0))
            && among(&self.phases, Some(row.phase))
            && among(&self.surfaces, Some(row.surface))
            && among(&self.abis, row.abi)
            && among(&self.outcomes, Some(row.outcome))
            && self.text_filters().iter().all(|(_, patterns, text)| {
                let matches = |text| patterns.iter().any(|pattern| pattern.matches(text));
                patterns.is_empty() || text(run, row).is_some_and(matches)
            })
    }

    fn text_filters(&self) -> [TextFilter<'_>; 6] {
        [
            ("run", &self.runs, |run, _| Some(&run.header.run.0)),
            ("role", &self.roles, |_, row| Some(&row.role)),
            ("step", &self.steps, |_, row| row.step.as_deref()),
            ("name", &self.names, |_, row| Some(&row.name)),
            ("detail", &self.details, |_, row| row.detail.as_deref()),
            ("errno", &self.errnos, |_, row| row.errno.as_deref()),
        ]
    }
}

vocabulary! {
    /// A column by which rows can be grouped.
    pub Column {
        Run = "run",
        Sandbox = "sandbox",
        Role = "role",
        Phase = "phase",
        Step = "step",
        Surface = "surface",
        Name = "name",
        Abi = "abi",
        Detail = "detail",
        Outcome = "outcome",
    }
}

/// The value of a [`Column`], after a rank that puts phases and steps in the order of time.
pub(super) type Group = Vec<(usize, Option<String>)>;

pub(super) fn group(by: &[Column], run: &Run, row: &Row) -> Group {
    let value = |column: &Column| match column {
        Column::Run => (0, Some(run.header.run.to_string())),
        Column::Sandbox => (row.sandbox.0 as usize, Some(row.sandbox.to_string())),
        Column::Role => (0, Some(row.role.to_string())),
        Column::Phase => (row.phase as usize, Some(row.phase.to_string())),
        Column::Step => {
            let index = run.steps.iter().position(|step| Some(&step.name) == row.step.as_ref());
            (index.unwrap_or(usize::MAX), row.step.as_ref().map(Text::to_string))
        }
        Column::Surface => (row.surface as usize, Some(row.surface.to_string())),
        Column::Name => (0, Some(row.name.to_string())),
        Column::Abi => (0, row.abi.map(|abi| abi.to_string())),
        Column::Detail => (0, row.detail.as_ref().map(Text::to_string)),
        Column::Outcome => (row.outcome as usize, Some(row.outcome.to_string())),
    };
    by.iter().map(value).collect()
}
