//! Could this run have seen that? An absence means something only where it could.
//!
//! Every verdict asks here, so this is the only place that says what a gap, an unobserved surface
//! or `--lean` spoils.

use std::collections::BTreeSet;

use observatory_support::phrase::some_of;
use strum::VariantArray;

use super::item::{Item, Kind};
use crate::{
    files::upgrade::LaterAddition,
    footprint::Run,
    model::{Gap, GapKind, Outcome, Part, Phase, Role, Row, SandboxId, Surface, Text, Unobserved},
};

impl Run {
    /// Whether the row's count includes the kernel's memory accounting, which asks for `CAP_SYS_ADMIN`
    /// whenever a task's memory grows, and carries on if that is denied. Only the `cap_capable`
    /// tracepoint sees those checks.
    pub fn includes_accounting(&self, row: &Row) -> bool {
        let is_from_tracepoint = |lack: &Unobserved| lack.part == Some(Part::DenialsByLsms);
        row.surface == Surface::Capability
            && row.name == "CAP_SYS_ADMIN"
            && self.header.unobserved.iter().any(is_from_tracepoint)
    }
}

/// What one run could see of some of its sandboxes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    pub(crate) gaps: Vec<Gap>,
    pub(crate) surfaces: BTreeSet<Surface>,
    /// The LSM hooks that were watched.
    pub(crate) hooks: BTreeSet<Text>,
    /// False under `--lean`, which sees neither outcomes nor refused calls.
    pub(crate) outcomes: bool,
    /// The surfaces on which every denial shows as one.
    pub(crate) denials: BTreeSet<Surface>,
}

/// How a gap bears on a list of all the syscalls that a program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MissingCalls {
    StartUp,
    ShutDown,
    /// Any call may be missing, or put down to the wrong thread.
    Any,
}

impl Coverage {
    /// Of all its sandboxes together.
    pub fn of(run: &Run) -> Self {
        Self::of_sandboxes(run, |_| true)
    }

    pub(crate) fn of_sandbox(run: &Run, sandbox: SandboxId) -> Self {
        Self::of_sandboxes(run, |id| id == sandbox)
    }

    pub(crate) fn of_sandboxes(run: &Run, is_chosen: impl Fn(SandboxId) -> bool) -> Self {
        let header = &run.header;
        let hides_denials = |Unobserved { part, .. }: &&Unobserved| {
            matches!(part, Some(Part::FailedOpens | Part::DenialsByLsms))
        };
        let partial = header.unobserved.iter().filter(hides_denials).map(|it| it.surface).collect();
        // An answer that rests on an unread gate says `unknown` itself.
        let gaps = run.gaps().filter(|gap| !gap.leaves_events_whole());
        Self {
            gaps: gaps
                .filter(|gap| gap.touches(|id| run.lineage(id).any(&is_chosen)))
                .cloned()
                .collect(),
            surfaces: header.observed.clone(),
            hooks: header.hooks.clone(),
            outcomes: header.mode.sees_outcomes(),
            denials: &header.observed - &partial,
        }
    }

    /// Whether the rows of this surface are all there and exact. No `phase` asks about all.
    pub(crate) fn has_all_rows(&self, surface: Surface, phase: Option<Phase>) -> bool {
        self.surfaces.contains(&surface) && self.losses(surface, phase).next().is_none()
    }

    /// Whether each name that was used has a row, even if details were lost.
    pub fn has_all_syscall_names(&self) -> bool {
        self.losses(Surface::Syscall, None).all(|gap| gap.kind == GapKind::LostDetail)
    }

    /// Whether each syscall that was counted has its detail.
    pub(crate) fn has_all_syscall_details(&self) -> bool {
        self.losses(Surface::Syscall, None).all(|gap| gap.kind != GapKind::LostDetail)
    }

    /// Whether every thread's filters and privileges are known, and up to date.
    pub fn has_all_confinement(&self) -> bool {
        !self.gaps.iter().any(Gap::spoils_confinement)
    }

    /// Whether a call that seccomp refused has a row.
    pub(crate) fn sees_refusals(&self) -> bool {
        self.outcomes
    }

    /// Each gap that a seccomp profile made from these rows would suffer from.
    pub(crate) fn missing_calls(&self) -> impl Iterator<Item = (&Gap, MissingCalls)> {
        let gaps = self.gaps.iter().filter(|gap| meet(gap.surface, Some(Surface::Syscall)));
        gaps.map(|gap| match gap.kind {
            GapKind::LateAttach => (gap, MissingCalls::StartUp),
            GapKind::Interrupted => (gap, MissingCalls::ShutDown),
            _ => (gap, MissingCalls::Any),
        })
    }

    /// Whether the item would be in the run, had it happened and, if given, ended in that way.
    pub(crate) fn covers(&self, item: &Item, outcome: Option<Outcome>) -> bool {
        let is_watched = match (item.surface, outcome) {
            (None, _) => true,
            (Some(Surface::Lsm), _) if !self.hooks.contains(&item.name) => false,
            (_, Some(Outcome::Refused | Outcome::Intercepted)) if !self.outcomes => false,
            (Some(Surface::Path), Some(Outcome::Error)) => self.denials.contains(&Surface::Path),
            (Some(surface), _) => self.surfaces.contains(&surface),
        };
        is_watched && !self.gaps.iter().any(|gap| gap.hides(item))
    }

    /// Whether the item may be shown as granted where it was denied.
    pub(crate) fn may_hide_denial(&self, item: &Item) -> bool {
        item.surface == Some(Surface::Capability) && !self.denials.contains(&Surface::Capability)
    }

    /// Whether a loss may have made the item up, out of events that belong to another.
    /// No `sandbox` asks about any.
    pub(crate) fn may_invent(&self, item: &Item, sandbox: Option<SandboxId>) -> bool {
        let overlaps = |gap: &&Gap| gap.touches(|id| meet(sandbox, Some(id))) && gap.hides(item);
        item.is_catch_all()
            || self.gaps.iter().filter(overlaps).any(|gap| match gap.kind {
                GapKind::LostAttribution => true,
                GapKind::LostDetail => item.detail.is_none(),
                // A run that stopped early holds the filters and privileges of its set-up.
                _ => item.is_confinement(),
            })
    }

    pub(crate) fn watches(&self, addition: LaterAddition) -> bool {
        match addition {
            LaterAddition::Surface(surface) => self.surfaces.contains(&surface),
            LaterAddition::Hook(hook) => self.hooks.contains(hook),
        }
    }

    /// From now on, it is as if the run had not watched this.
    pub(crate) fn forget(&mut self, addition: LaterAddition) {
        match addition {
            LaterAddition::Surface(surface) => {
                self.surfaces.remove(&surface);
                self.gaps.retain(|gap| gap.surface != Some(surface));
            }
            LaterAddition::Hook(hook) => _ = self.hooks.remove(hook),
        }
    }

    /// Where this run is blind: its gaps, and what only the `others` watched.
    pub(crate) fn blind_spots(&self, others: &[Self]) -> Vec<BlindSpot> {
        let unwatched = |surface, why| BlindSpot {
            kind: Kind::Use,
            role: None,
            phase: None,
            surface: Some(surface),
            why,
        };
        let mut spots: Vec<_> = self.gaps.iter().flat_map(BlindSpot::of_gap).collect();
        let surfaces: BTreeSet<_> = others.iter().flat_map(|other| &other.surfaces).collect();
        for &surface in surfaces.into_iter().filter(|surface| !self.surfaces.contains(surface)) {
            spots.push(unwatched(surface, format!("the {surface} surface was not observed")));
        }
        let hooks = others.iter().flat_map(|other| other.hooks.difference(&self.hooks));
        let hooks: BTreeSet<_> = hooks.collect();
        if self.surfaces.contains(&Surface::Lsm) && !hooks.is_empty() {
            let why = format!("some LSM hooks were not observed: {}", some_of(hooks, 4));
            spots.push(unwatched(Surface::Lsm, why));
        }
        if !self.outcomes && others.iter().any(|other| other.outcomes) {
            let why = "outcomes and refused calls were not observed (--lean)".to_owned();
            spots.push(unwatched(Surface::Syscall, why));
        }
        spots
    }

    fn losses(&self, surface: Surface, phase: Option<Phase>) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(move |gap| gap.spoils_rows(Some(surface), phase, None))
    }
}

/// Whether two values can be the same, where `None` is any.
fn meet<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
    a.is_none() || b.is_none() || a == b
}

impl Gap {
    /// Whether rows of this surface, phase and role may be missing or wrong. `None` asks about all.
    pub fn spoils_rows(
        &self,
        surface: Option<Surface>,
        phase: Option<Phase>,
        role: Option<&Role>,
    ) -> bool {
        self.kind != GapKind::LostEvents
            && !self.leaves_events_whole()
            && meet(self.surface, surface)
            && meet(self.phase, phase)
            && meet(self.role.as_ref(), role)
    }

    /// Whether filters and privileges may be missing or stale.
    pub fn spoils_confinement(&self) -> bool {
        use GapKind::{CutFile, Failed, LostEvents, LostTasks};
        match self.kind {
            // With a surface, it is only the list of single refusals that has holes.
            LostEvents => self.surface.is_none(),
            kind => matches!(kind, LostTasks | CutFile | Failed),
        }
    }

    fn touches(&self, is_chosen: impl Fn(SandboxId) -> bool) -> bool {
        // Events that lose their sandbox are counted as if they were outside any.
        self.sandbox.is_none_or(&is_chosen)
            || self.kind == GapKind::LostAttribution && is_chosen(SandboxId::OUTSIDE)
    }

    fn hides(&self, item: &Item) -> bool {
        let role = item.role.as_ref();
        match item.kind {
            Kind::Use => self.spoils_rows(item.surface, item.phase, role),
            Kind::Allow | Kind::Privilege | Kind::Role => {
                self.spoils_confinement() && meet(self.role.as_ref(), role)
            }
            // Their verdicts say `unknown` where their own evidence has a gap.
            Kind::Primitive | Kind::Leak => false,
        }
    }
}

/// A region in which a comparison may miss a change. A field that is `None` means "any".
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlindSpot {
    pub kind: Kind,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
    pub surface: Option<Surface>,
    pub why: String,
}

impl BlindSpot {
    fn of_gap(gap: &Gap) -> Vec<Self> {
        let spoils = |kind: &&Kind| match kind {
            Kind::Use => gap.spoils_rows(None, None, None),
            Kind::Allow | Kind::Privilege => gap.spoils_confinement(),
            Kind::Primitive | Kind::Leak => matches!(gap.kind, GapKind::Failed | GapKind::CutFile),
            Kind::Role => false,
        };
        let spot = |&kind| Self {
            kind,
            role: gap.role.clone(),
            phase: gap.phase.filter(|_| kind == Kind::Use),
            surface: gap.surface.filter(|_| kind == Kind::Use),
            why: gap.to_string(),
        };
        Kind::VARIANTS.iter().filter(spoils).map(spot).collect()
    }
}
