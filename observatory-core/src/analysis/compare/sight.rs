//! What a run could have seen. An item's absence means something only where it could.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::item::{Item, Kind};
use crate::{
    footprint::Run,
    model::{Gap, GapKind, Mode, Phase, Role, Surface, text::Text},
    output::report::{describe, format::some_of},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sight {
    pub gaps: Vec<Gap>,
    pub surfaces: BTreeSet<Surface>,
    /// The LSM hooks that were watched.
    pub hooks: BTreeSet<Text>,
    /// False under `--lean`, which sees neither outcomes nor refused calls.
    pub outcomes: bool,
}

impl Sight {
    pub fn of(run: &Run) -> Self {
        Self {
            gaps: run.gaps().cloned().collect(),
            surfaces: run.header.observed.clone(),
            hooks: run.header.hooks.clone(),
            outcomes: run.header.mode != Mode::Lean,
        }
    }

    /// Whether the item would be in the run, had it happened.
    pub fn covers(&self, item: &Item) -> bool {
        let watched = match item.surface {
            None => true,
            Some(Surface::Lsm) if !self.hooks.contains(&item.name) => false,
            Some(surface) => self.surfaces.contains(&surface),
        };
        watched && !self.gaps.iter().any(|gap| hides(gap, item))
    }

    /// Whether a loss may have made the item up, out of events that belong to another.
    pub fn may_invent(&self, item: &Item) -> bool {
        self.gaps.iter().filter(|gap| hides(gap, item)).any(|gap| match gap.kind {
            GapKind::LostAttribution => true,
            GapKind::LostDetail => item.detail.is_none(),
            // A run that stopped early holds the filters and privileges of its set-up.
            _ => item.is_confinement(),
        })
    }

    /// Where this run is blind: its gaps, and what only the `others` watched.
    pub fn blind_spots(&self, others: &[Sight]) -> Vec<BlindSpot> {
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
}

fn hides(gap: &Gap, item: &Item) -> bool {
    let role = item.role.as_ref();
    match item.kind {
        Kind::Use => gap.spoils_rows(item.surface, item.phase, role),
        Kind::Allow | Kind::Privilege | Kind::Role => {
            gap.spoils_confinement() && gap.role.as_ref().zip(role).is_none_or(|(a, b)| a == b)
        }
        // Their verdicts say `unknown` where their own evidence has a gap.
        Kind::Primitive | Kind::Leak => false,
    }
}

/// A region in which a comparison may miss a change. A field that is `None` means "any".
#[derive(Clone, Debug, PartialEq)]
pub struct BlindSpot {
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
            why: describe::gap(gap),
        };
        Kind::VARIANTS.iter().filter(spoils).map(spot).collect()
    }
}
