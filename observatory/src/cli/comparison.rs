//! The arguments that `diff` and `check` share.

use anyhow::{Result, ensure};
use observatory_core::{
    analysis::{
        Kind,
        compare::{Comparison, Scope},
    },
    footprint::Footprint,
    model::{Pattern, Phase, Surface},
    output::report::Selection,
};

use super::{
    args::{ReportFormat, repeat_flag, word},
    print::print,
};

/// How `diff` and `check` print their result.
#[derive(clap::Args)]
pub(super) struct OutputArgs {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: ReportFormat,
    /// Also list the changes that may be noise: unstable, uncertain or rare ones
    #[arg(long)]
    pub all: bool,
}

impl OutputArgs {
    /// `next` is the advice that ends the text.
    pub(super) fn print(&self, comparison: &Comparison, next: Option<String>) -> Result<()> {
        self.format.print(|| comparison.document(self.all), || print(&comparison.json()?), next)
    }
}

/// What `diff` and `check` compare.
#[derive(clap::Args)]
#[command(next_help_heading = "What to compare (each takes a list, as a,b)")]
pub(super) struct ScopeArgs {
    /// Only these kinds of item; `allow` is the seccomp ceiling
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Kind>())]
    kind: Vec<Kind>,
    /// Only these roles; * stands for any text
    #[arg(long, value_delimiter = ',')]
    role: Vec<Pattern>,
    /// Only what was used in these phases
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Phase>())]
    phase: Vec<Phase>,
    /// Only these kinds of event
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Surface>())]
    surface: Vec<Surface>,
    /// Also count the calls that a runtime's scheduler and allocator make only now and then
    #[arg(long)]
    strict: bool,
}

impl ScopeArgs {
    /// The flags that choose the same items again.
    pub(super) fn flags(&self) -> String {
        let roles = self.role.iter().map(|role| &role.0);
        repeat_flag("kind", &self.kind)
            + &repeat_flag("role", roles)
            + &repeat_flag("phase", &self.phase)
            + &repeat_flag("surface", &self.surface)
            + if self.strict { " --strict" } else { "" }
    }

    /// Refuses a role that none of `footprints` has: it would compare nothing, and pass.
    pub(super) fn scope(self, footprints: &[&Footprint]) -> Result<Scope> {
        for role in &self.role {
            let selection = Selection { roles: vec![role.clone()], ..Selection::default() };
            let misses: Vec<_> =
                footprints.iter().flat_map(|side| selection.misses(side)).collect();
            ensure!(misses.len() < footprints.len(), "{}", misses[0]);
        }
        let Self { kind, role, phase, surface, strict } = self;
        Ok(Scope { kinds: kind, roles: role, phases: phase, surfaces: surface, strict })
    }
}
