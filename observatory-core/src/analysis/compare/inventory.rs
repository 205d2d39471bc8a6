//! One side of a comparison: every item of a footprint, with the runs in which it appeared.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use observatory_support::phrase::join;

use super::{Scope, confinement, portable, rare::RareList, setting::Setting, value::Value};
use crate::{
    analysis::{
        coverage::{BlindSpot, Coverage},
        item::{Item, Kind},
        sandbox::{SandboxLabel, SandboxView, sandboxes},
        seccomp::{self, Filter},
    },
    files::upgrade::LaterAddition,
    footprint::{Footprint, Run},
    model::{
        Arch, Gap, GapKind, LeakVerdict, Outcome, Phase, PrimitiveVerdict, Role, Row, SandboxId,
        Text,
    },
};

/// A run's place in [`Inventory::coverage`].
pub(super) type RunIndex = usize;

/// Sandboxes of one run and one runtime that have an item. A filter's items are many, and so are the
/// sandboxes that share it, so each item holds only the index of such a group.
#[derive(Clone, Debug, PartialEq)]
struct Origin {
    run: RunIndex,
    runtime: Option<Text>,
    sandboxes: Vec<SandboxLabel>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Presence {
    /// The number of events in each run that has the item.
    pub counts: BTreeMap<RunIndex, u64>,
    pub values: BTreeMap<Value, BTreeSet<RunIndex>>,
    /// Who and when, which the item itself no longer says once it is pooled.
    pub roles: BTreeSet<Role>,
    pub phases: BTreeSet<Phase>,
    /// For each value, places in [`Inventory::origins`]. A text baseline has none.
    origins: BTreeMap<Value, Vec<usize>>,
    /// Whether the untrusted code itself used it.
    by_guest: bool,
    /// Whether it is a risky act, or a privilege of a role that the guest can reach.
    pub may_be_risky: bool,
}

impl Presence {
    pub(crate) fn has(&self, value: &Value) -> bool {
        self.values.contains_key(value)
    }

    pub(crate) fn is_only_refused(&self) -> bool {
        self.values.keys().all(Value::is_refusal)
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        for (run, count) in other.counts {
            let total = self.counts.entry(run).or_default();
            *total = total.saturating_add(count);
        }
        for (value, runs) in other.values {
            self.values.entry(value).or_default().extend(runs);
        }
        for (value, origins) in other.origins {
            self.origins.entry(value).or_default().extend(origins);
        }
        self.by_guest |= other.by_guest;
        self.may_be_risky |= other.may_be_risky;
        self.roles.extend(other.roles);
        self.phases.extend(other.phases);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inventory {
    pub setting: Setting,
    /// One for each run.
    pub coverage: Vec<Coverage>,
    pub items: BTreeMap<Item, Presence>,
    origins: Vec<Origin>,
}

/// One row, over the sandboxes of a run.
#[derive(Default)]
struct Uses {
    count: u64,
    origins: Vec<usize>,
    by_guest: bool,
    is_risky: bool,
}

impl Inventory {
    /// Has no items yet.
    pub(crate) fn new(setting: Setting, coverage: Vec<Coverage>) -> Self {
        Self { setting, coverage, ..Self::default() }
    }

    pub(crate) fn of(footprint: &Footprint) -> Self {
        let all: Vec<_> =
            footprint.runs().flat_map(sandboxes).filter(SandboxView::is_outermost).collect();
        Self { setting: Setting::of(footprint), ..Self::of_sandboxes(&Vec::from_iter(&all)) }
    }

    /// It has no setting. Sandboxes of one run must be next to each other.
    pub(crate) fn of_sandboxes(sandboxes: &[&SandboxView]) -> Self {
        let mut inventory = Self::without_ceilings(sandboxes);
        for (index, of_run) in by_run(sandboxes).enumerate() {
            inventory.add_filters(index, of_run);
        }
        inventory
    }

    /// The same without what their filters allow, which is most of the work.
    pub(crate) fn without_ceilings(sandboxes: &[&SandboxView]) -> Self {
        let mut inventory = Self::default();
        for (index, of_run) in by_run(sandboxes).enumerate() {
            let run = of_run[0].run;
            let ids: BTreeSet<_> = of_run.iter().map(|sandbox| sandbox.id).collect();
            inventory.coverage.push(Coverage::of_sandboxes(run, |id| ids.contains(&id)));
            let mut rows = HashMap::new();
            of_run.iter().for_each(|sandbox| inventory.add_sandbox(index, sandbox, &mut rows));
            for (row, Uses { count, origins, by_guest, is_risky }) in rows {
                let presence = inventory.add(index, Item::of(&row), Value::of(&row), count);
                presence.origins.entry(Value::of(&row)).or_default().extend(origins);
                presence.by_guest |= by_guest;
                presence.may_be_risky |= is_risky;
            }
            inventory.add_probes(index, run);
        }
        inventory
    }

    /// Its rows are only added up in `rows`, since sandboxes mostly have the same.
    fn add_sandbox(&mut self, run: RunIndex, sandbox: &SandboxView, rows: &mut HashMap<Row, Uses>) {
        let runtime = sandbox.runtime().cloned();
        let origin = self.add_origin(Origin { run, runtime, sandboxes: vec![sandbox.label()] });
        for &(row, count) in &sandbox.rows {
            let row = &*sandbox.own(row);
            let is_risky = row.risky_act(sandbox.sandbox()).is_some();
            if is_risky || row.outcome != Outcome::Intercepted {
                let uses = rows.entry(row.unplaced()).or_default();
                uses.count = uses.count.saturating_add(count);
                uses.origins.push(origin);
                uses.by_guest |= sandbox.traits(&row.role).untrusted;
                uses.is_risky |= is_risky;
            }
        }
        for group in &sandbox.confinement {
            let filtered = group.stack.is_some();
            for (item, value) in confinement::privileges(&group.role, &group.privileges, filtered) {
                self.add_from(origin, item, value, 0).may_be_risky |=
                    sandbox.sandbox().is_none() || sandbox.traits(&group.role).is_exposed();
            }
        }
    }

    fn add_filters(&mut self, run: RunIndex, sandboxes: &[&SandboxView]) {
        for group in seccomp::roles_in(sandboxes.iter().copied()) {
            let ids = group.sandboxes.iter().copied();
            match &group.filter {
                Filter::Known(ceiling) => {
                    let sandboxes = ids.map(|id| SandboxLabel::of(sandboxes[0].run, id)).collect();
                    let origin = self.add_origin(Origin { run, runtime: group.runtime, sandboxes });
                    for (item, value) in confinement::allowances(&group.role, ceiling) {
                        self.add_from(origin, item, value, 0);
                    }
                }
                Filter::Lost => self.coverage[run].gaps.extend(ids.map(|id| Gap {
                    role: Some(group.role.clone()),
                    sandbox: Some(id),
                    ..Gap::new(GapKind::LostEvents, "a seccomp filter could not be read")
                })),
                Filter::None => {}
            }
        }
    }

    fn add_probes(&mut self, index: RunIndex, run: &Run) {
        let mut states = Vec::new();
        for probe in run.primitives() {
            if !matches!(probe.verdict, PrimitiveVerdict::Unknown | PrimitiveVerdict::Skipped) {
                let item = Item::new(Kind::Primitive, None, probe.result.name);
                states.push((item, Value::Primitive(probe.verdict)));
            }
        }
        for leak in run.leaks.iter().filter(|leak| leak.verdict != LeakVerdict::Unknown) {
            states
                .push((Item::new(Kind::Leak, None, leak.name.clone()), Value::Leak(leak.verdict)));
        }
        for (item, value) in states {
            self.add(index, item, value, 0);
        }
    }

    fn add_origin(&mut self, origin: Origin) -> usize {
        self.origins.push(origin);
        self.origins.len() - 1
    }

    fn add_from(&mut self, origin: usize, item: Item, value: Value, count: u64) -> &mut Presence {
        let presence = self.add(self.origins[origin].run, item, value.clone(), count);
        presence.origins.entry(value).or_default().push(origin);
        presence
    }

    pub(crate) fn add(
        &mut self,
        run: RunIndex,
        item: Item,
        value: Value,
        count: u64,
    ) -> &mut Presence {
        let (role, phase) = (item.role.clone(), item.phase);
        let presence = self.items.entry(item).or_default();
        let total = presence.counts.entry(run).or_default();
        *total = total.saturating_add(count);
        presence.values.entry(value).or_default().insert(run);
        presence.roles.extend(role);
        presence.phases.extend(phase);
        presence
    }

    pub(crate) fn within(mut self, scope: &Scope) -> Self {
        self.items.retain(|item, _| scope.admits(item));
        self
    }

    /// Leaves out what was added after format 1, where `other` does not know of it. Returns a note that
    /// names it.
    pub(crate) fn leave_out_unknown_to(&mut self, other: &Self) -> Option<String> {
        let watches = |side: &Self, it| side.coverage.iter().any(|run| run.watches(it));
        let unknown: Vec<_> = LaterAddition::ALL
            .into_iter()
            .filter(|&it| watches(self, it) && !watches(other, it))
            .collect();
        for &addition in &unknown {
            self.coverage.iter_mut().for_each(|run| run.forget(addition));
            self.items.retain(|item, _| !addition.holds(item.surface, &item.name));
        }
        let names = join(unknown.iter().map(|it| it.name()), ", ");
        (!unknown.is_empty())
            .then(|| format!("not compared, since only one side watched it: {names}"))
    }

    /// Keeps what every architecture has, in the terms of this one.
    pub(crate) fn make_portable(&mut self, arch: Arch) {
        for (item, presence) in std::mem::take(&mut self.items) {
            if let Some(item) = portable::on(arch, item) {
                self.items.entry(item).or_default().absorb(presence);
            }
        }
    }

    /// Joins the items that `forget` makes equal.
    pub(crate) fn pool(&mut self, forget: impl Fn(&mut Item)) {
        for (mut item, presence) in std::mem::take(&mut self.items) {
            forget(&mut item);
            self.items.entry(item).or_default().absorb(presence);
        }
    }

    /// The runs that would hold this item, had it happened in any of these ways.
    pub(crate) fn witnesses(&self, item: &Item, values: &[&Value]) -> BTreeSet<RunIndex> {
        let sees = |run: &RunIndex| {
            values.iter().any(|value| self.coverage[*run].covers(item, value.outcome()))
        };
        (0..self.coverage.len()).filter(sees).collect()
    }

    /// Whether the item has these values only where a loss may have made it up.
    pub(crate) fn may_invent(&self, item: &Item, presence: &Presence, values: &[&Value]) -> bool {
        let is_doubtful = |run: RunIndex, sandbox: Option<SandboxId>| {
            self.coverage[run].may_invent(item, sandbox)
        };
        values.iter().all(|&value| match presence.origins.contains_key(value) {
            true => self.origins_of(presence, value).all(|origin| {
                origin.sandboxes.iter().all(|sandbox| is_doubtful(origin.run, Some(sandbox.id)))
            }),
            false => presence.values[value].iter().all(|&run| is_doubtful(run, None)),
        })
    }

    /// Whether every run may show the item as granted where it was denied.
    pub(crate) fn may_hide_denial(&self, item: &Item) -> bool {
        self.coverage.iter().all(|run| run.may_hide_denial(item))
    }

    /// The sandboxes in which an item has any of these values.
    pub(crate) fn sandboxes(
        &self,
        presence: &Presence,
        values: &[&Value],
    ) -> BTreeSet<SandboxLabel> {
        let origins = values.iter().flat_map(|value| self.origins_of(presence, value));
        origins.flat_map(|origin| origin.sandboxes.iter().cloned()).collect()
    }

    /// A list of rare calls, if the runtime of each sandbox that has the item lists it.
    pub(crate) fn rare_list(&self, item: &Item, presence: &Presence) -> Option<&'static RareList> {
        let origins = presence.values.keys().flat_map(|value| self.origins_of(presence, value));
        let runtimes: BTreeSet<_> = origins.map(|origin| origin.runtime.as_ref()).collect();
        let list = |runtime: Option<&Text>| {
            RareList::covering(runtime?, item, &presence.roles, &presence.phases)
        };
        runtimes
            .into_iter()
            .map(list)
            .collect::<Option<Vec<_>>>()?
            .pop()
            .filter(|_| !presence.by_guest)
    }

    /// Where any run is blind, given what the runs of `other` watched.
    pub(crate) fn blind_spots(&self, other: &Self) -> Vec<BlindSpot> {
        self.coverage.iter().flat_map(|run| run.blind_spots(&other.coverage)).collect()
    }

    fn origins_of(&self, presence: &Presence, value: &Value) -> impl Iterator<Item = &Origin> {
        presence.origins.get(value).into_iter().flatten().map(|&index| &self.origins[index])
    }
}

fn by_run<'a, 'b>(
    sandboxes: &'a [&'a SandboxView<'b>],
) -> impl Iterator<Item = &'a [&'a SandboxView<'b>]> {
    sandboxes.chunk_by(|a, b| a.run.header.run == b.run.header.run)
}
