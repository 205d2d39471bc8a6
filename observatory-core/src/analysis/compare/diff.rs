//! What changed between two footprints.

use std::collections::BTreeSet;

use super::{
    Comparison, Scope, Verdict, comparison::CeilingSize, inventory::Inventory, pair::Pair,
    portable, value::Value,
};
use crate::{
    analysis::{
        exposure::{Interface, Reach, State},
        item::{Item, Kind},
    },
    footprint::Footprint,
    model::{Abi, Role},
};

/// How two footprints are compared.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The part that is compared.
    pub scope: Scope,
    /// Also report counts that changed by at least this factor.
    pub count_factor: Option<f64>,
    /// Compare what all roles did together.
    pub pool_roles: bool,
    /// Compare what all phases did together.
    pub pool_phases: bool,
}

impl Footprint {
    /// Finds what only one of two footprints has.
    pub fn diff(&self, after: &Footprint, options: &Options) -> Comparison {
        let scope = &options.scope;
        // Which roles a side has is told by their privileges, whatever kinds are asked for.
        let any_kind = Scope { kinds: Vec::new(), ..scope.clone() };
        let sides = [self, after];
        let [mut before, mut after] = sides.map(|side| Inventory::of(side).within(&any_kind));
        let mut comparison =
            Comparison::new(Verdict::Same, before.setting.contrast(&after.setting));
        comparison.notes.extend(after.leave_out_unknown_to(&before));
        comparison.notes.extend(before.leave_out_unknown_to(&after));
        for (name, side, other) in [("before", &before, &after), ("after", &after, &before)] {
            let spots = side.blind_spots(other).into_iter();
            comparison.add_blind_spots(name, spots.filter(|spot| scope.overlaps(spot)));
        }
        let unlike_runtimes = before.setting.runtimes_differ(&after.setting);
        if unlike_runtimes {
            comparison.notes.push("use is compared without role, since the runtimes differ".into());
        }
        let pool_phases = options.pool_phases || !before.setting.phases_agree(&after.setting);
        for side in [&mut before, &mut after] {
            side.pool(|item| {
                let pool_roles = options.pool_roles || (unlike_runtimes && item.kind == Kind::Use);
                item.role.take_if(|_| pool_roles);
                item.phase.take_if(|_| pool_phases);
            });
        }
        comparison.ceilings = ceiling_sizes(&before, &after);
        let common_arch = before.setting.common_arch(&after.setting);
        if let Some(arch) = common_arch {
            before.make_portable(arch);
            after.make_portable(arch);
        }
        fold_lone_roles(&mut before, &mut after);

        let items: BTreeSet<_> = before.items.keys().chain(after.items.keys()).collect();
        for item in items.into_iter().filter(|item| scope.admits(item)) {
            let pair = Pair::new(item, &before, &after);
            let list = pair.rare_list().filter(|_| !scope.strict);
            for change in pair.changes(options.count_factor) {
                comparison.add(change, list);
            }
        }
        if scope.kinds.is_empty() && scope.roles.is_empty() {
            let [before, after] = sides.map(gates);
            let went = |from, to| {
                let all = Interface::all().iter().zip(before.iter().zip(&after));
                let all =
                    all.filter(|(it, _)| common_arch.is_none() || portable::is_everywhere(it));
                Vec::from_iter(
                    all.filter(|(_, it)| *it == (&Some(from), &Some(to)))
                        .map(|(it, _)| it.name.as_str()),
                )
            };
            comparison.opened = went(State::Closed, State::Open);
            comparison.closed = went(State::Open, State::Closed);
        }
        let has_one_run =
            |side: &Inventory| side.coverage.len() == 1 && !side.setting.runtimes.is_empty();
        let mut comparison = comparison.conclude(Verdict::Differs);
        if comparison.verdict == Verdict::Differs && (has_one_run(&before) || has_one_run(&after)) {
            comparison
                .notes
                .push("one run cannot tell a change from chance; use `run --runs 5`".into());
        }
        comparison
    }
}

/// For each interface, its widest state in any sandbox, whether or not it was used.
fn gates(side: &Footprint) -> Vec<Option<State>> {
    let reaches = Vec::from_iter(side.runs().flat_map(Reach::of_run));
    let widest = |interface| {
        reaches.iter().map(|it| it.verdict(interface).answer.state.max(State::Open)).min()
    };
    Interface::all().iter().map(widest).collect()
}

fn ceiling_sizes(before: &Inventory, after: &Inventory) -> Vec<CeilingSize> {
    fn open(side: &Inventory) -> impl Iterator<Item = &Option<Role>> {
        let native =
            |item: &&Item| item.kind == Kind::Allow && item.abi.is_some_and(Abi::is_native);
        side.items.keys().filter(native).map(|item| &item.role)
    }
    let size = |side, role| Some(open(side).filter(|&of| of == role).count()).filter(|&n| n > 0);
    let roles: BTreeSet<_> = open(before).chain(open(after)).collect();
    let sizes = |role| CeilingSize {
        role: Option::clone(role),
        before: size(before, role),
        after: size(after, role),
    };
    roles.into_iter().map(sizes).collect()
}

/// A role or a filter that only one side has would list hundreds of calls and capabilities as
/// added, when the news is that it is there at all. Each becomes one item.
fn fold_lone_roles(before: &mut Inventory, after: &mut Inventory) {
    let roles = |side: &Inventory, kind| -> BTreeSet<Option<Role>> {
        side.items.keys().filter(|item| item.kind == kind).map(|item| item.role.clone()).collect()
    };
    let [present, filtered] =
        [Kind::Privilege, Kind::Allow].map(|kind| &roles(before, kind) & &roles(after, kind));
    let folded = |item: &Item| match (item.kind, &item.role) {
        (Kind::Allow | Kind::Privilege, Some(role)) if !present.contains(&item.role) => {
            Some(Item::new(Kind::Role, None, role.0.clone()))
        }
        (Kind::Allow, role) if !filtered.contains(role) => {
            Some(Item::new(Kind::Allow, role.as_ref(), "the filter"))
        }
        _ => None,
    };
    for side in [before, after] {
        for (item, presence) in std::mem::take(&mut side.items) {
            match folded(&item) {
                None => side.items.entry(item).or_default().absorb(presence),
                Some(whole) => {
                    let runs = presence.counts.into_keys();
                    for run in runs {
                        side.add(run, whole.clone(), Value::Outright, 0);
                    }
                }
            }
        }
    }
}
