//! One run as the screen last saw it. It is a copy, so pausing or drawing never holds up a recorder.

use std::{cell::OnceCell, collections::BTreeSet};

use observatory_core::{
    analysis::{Swept, exposure::SandboxExposure, seccomp::RoleCeiling},
    files::{Record, RowId},
    footprint::Run,
    model::{Gap, Millis, Phase, PhaseSource, Primitive, Surface, Unobserved},
};
use observatory_support::phrase::{join, some_of};
use strum::VariantArray;

use super::{
    item::{Index, Item, ItemId, Since},
    rates::Rates,
};

pub(crate) struct Pane {
    pub run: Run,
    pub rates: Rates,
    /// Every gap known, also those past the moment on show.
    pub gaps: Vec<Gap>,
    /// Every surface, or part of one, that was not observed.
    pub unobserved: Vec<Unobserved>,
    index: Index,
    /// When the user set the mark, and the first row that came after it.
    mark: Option<(Millis, RowId)>,
    derived: Derived,
}

/// Worked out when a view first asks, and kept until the run changes.
#[derive(Default)]
struct Derived {
    ceilings: OnceCell<Vec<RoleCeiling>>,
    swept: OnceCell<Vec<Swept>>,
    primitives: OnceCell<Vec<Primitive>>,
    exposure: OnceCell<Vec<SandboxExposure>>,
}

impl Pane {
    pub(crate) fn new(run: Run, gaps: Vec<Gap>) -> Self {
        let mut unobserved = run.header.unobserved.clone();
        for &surface in Surface::VARIANTS.iter().filter(|&&surface| !run.observes(surface)) {
            if !unobserved.iter().any(|known| known.surface == surface) {
                unobserved.push(Unobserved {
                    surface,
                    part: None,
                    why: "it was not watched".into(),
                });
            }
        }
        let (rates, index, derived) = Default::default();
        let mut pane = Self { run, rates, gaps, unobserved, index, mark: None, derived };
        pane.recompute();
        pane
    }

    /// Follows a live run, and says whether it changed. A frozen pane takes only its gaps.
    pub(crate) fn follow(&mut self, run: &Run, frozen: bool) -> bool {
        let gaps_changed = !self.gaps.iter().eq(run.gaps());
        if gaps_changed {
            self.gaps = run.gaps().cloned().collect();
        }
        let moves = !frozen && run.records() != self.run.records();
        if moves {
            if run.numbering().left_out() != self.run.numbering().left_out() {
                self.index = Index::default();
            }
            self.run.clone_from(run);
            self.recompute();
        }
        moves || gaps_changed
    }

    /// Goes on to a later copy of the run, which has the same rows in the same order, and maybe more.
    pub(crate) fn advance_to(&mut self, run: Run, gaps: Vec<Gap>) {
        (self.run, self.gaps) = (run, gaps);
        self.recompute();
    }

    /// Folds in a record of a replay.
    pub(crate) fn apply(&mut self, record: Record) -> anyhow::Result<()> {
        if let Record::Tick(tick) = &record {
            self.rates.add(&self.run, tick);
        }
        self.run.fold(record)?;
        self.derived = Derived::default();
        self.index.catch_up(&self.run);
        Ok(())
    }

    /// Goes to another moment of a replay, keeping the gaps and the mark.
    pub(crate) fn jump_to(&mut self, run: Run, rates: Rates) {
        (self.run, self.rates) = (run, rates);
        (self.index, self.derived) = Default::default();
        self.index.catch_up(&self.run);
    }

    fn recompute(&mut self) {
        self.derived = Derived::default();
        self.rates.sample(&self.run);
        self.index.catch_up(&self.run);
    }

    /// `web · runsc 20240729`, or the target where no runtime was recognised.
    pub(crate) fn title(&self) -> String {
        let sandboxes = self.run.sandboxes.values();
        let engines: BTreeSet<_> = sandboxes.map(|it| (&it.runtime, &it.version)).collect();
        let engines = some_of(
            engines
                .into_iter()
                .map(|(runtime, version)| join([runtime].into_iter().chain(version), " ")),
            2,
        );
        match self.run.sandboxes.len() {
            0 => self.run.header.target.to_string(),
            1 => match self.run.sandbox().and_then(|it| it.name.as_ref()) {
                Some(name) => format!("{name} · {engines}"),
                None => engines,
            },
            count => format!("{count} sandboxes of {engines}"),
        }
    }

    /// Where the phases of its sandboxes came from. It is empty if there are no phases.
    pub(crate) fn phase_sources(&self) -> BTreeSet<PhaseSource> {
        let sources = self.run.sandboxes.values().map(|sandbox| sandbox.phases);
        sources.filter(|&source| source != PhaseSource::None).collect()
    }

    /// When start-up was over. Without phases, that is taken to be after the first second.
    pub(crate) fn workload_start(&self) -> Millis {
        let mark = self.run.phases.iter().find(|mark| mark.phase == Phase::Workload);
        mark.map_or(Millis(1000), |mark| mark.at)
    }

    pub(crate) fn ceilings(&self) -> &[RoleCeiling] {
        self.derived.ceilings.get_or_init(|| RoleCeiling::of_runs([&self.run]))
    }

    pub(crate) fn swept(&self) -> &[Swept] {
        self.derived.swept.get_or_init(|| Swept::of_runs([&self.run]))
    }

    pub(crate) fn primitives(&self) -> &[Primitive] {
        self.derived.primitives.get_or_init(|| self.run.primitives())
    }

    pub(crate) fn exposure(&self) -> &[SandboxExposure] {
        self.derived.exposure.get_or_init(|| self.run.exposure())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.run.trailer.is_some()
    }

    pub(crate) fn set_mark(&mut self) {
        self.mark = Some((self.run.elapsed, self.run.numbering().next_id()));
    }

    pub(crate) fn clear_mark(&mut self) {
        self.mark = None;
    }

    pub(crate) fn since(&self) -> Since {
        let has_setup = || self.run.sightings().iter().any(|seen| seen.row.phase == Phase::Setup);
        let mark =
            self.mark.map(|(at, row)| Since::Mark(at, self.run.numbering().kept_before(row)));
        mark.unwrap_or_else(|| if has_setup() { Since::Setup } else { Since::Nothing })
    }

    /// In the order in which they appeared.
    pub(crate) fn items(&self, phase: Option<Phase>) -> impl Iterator<Item = Item<'_>> {
        let since = self.since();
        self.index.ids().filter_map(move |id| self.index.item(id, &self.run, phase, since))
    }

    pub(crate) fn item(&self, id: ItemId) -> Option<Item<'_>> {
        self.index.item(id, &self.run, None, self.since())
    }

    /// Events a second, or `None` once the run is over.
    pub(crate) fn rate(&self, rows: impl IntoIterator<Item = usize>) -> Option<u64> {
        (!self.has_ended()).then(|| self.rates.of(rows))
    }
}
