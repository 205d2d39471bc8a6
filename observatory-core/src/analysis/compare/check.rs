//! `check`: what a footprint has beyond a baseline. Only growth counts, and one run is enough.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Baseline, Comparison, Scope, Sign, Verdict, baseline::accepting_line, growth::Accepted,
    inventory::Inventory, value::is_gated,
};
use crate::{
    analysis::{
        coverage::BlindSpot,
        sandbox::{SandboxView, sandboxes},
    },
    footprint::Footprint,
    model::{Arch, FilterStack, Role, Surface, Text},
};

impl Footprint {
    /// Finds what a footprint has, within the scope, that the baseline does not accept.
    pub fn check(&self, baseline: &Baseline, scope: &Scope) -> Comparison {
        let mut now = Inventory::of(self).within(scope);
        let accepted = baseline.inventory(&now);
        let mut result = Comparison::new(Verdict::Within, accepted.setting.contrast(&now.setting));
        result.notes.extend(now.leave_out_unknown_to(&accepted));
        if accepted.setting.runtimes_differ(&now.setting) {
            result.notes.push("the baseline is of another runtime".into());
        }
        if now.items.keys().any(|item| !is_gated(item)) {
            result
                .notes
                .push("kernel functions vary too much to gate; `diff` compares them".into());
        }
        let matters = |spot: &BlindSpot| {
            scope.overlaps(spot)
                && spot.surface != Some(Surface::Kfunc)
                && !baseline.ignores_all(spot)
        };
        result.add_blind_spots("baseline", accepted.blind_spots(&now).into_iter().filter(matters));
        result.add_blind_spots("recording", now.blind_spots(&accepted).into_iter().filter(matters));

        let pool_phases = !accepted.setting.phases_agree(&now.setting);
        let common_arch = accepted.setting.common_arch(&now.setting);
        let names_sandboxes = self.runs().any(|run| run.sandboxes.len() > 1);
        let mut add_growth = |mut accepted: Inventory, mut now: Inventory| {
            now.leave_out_unknown_to(&accepted);
            now.items.retain(|item, presence| {
                presence.values.retain(|value, _| !baseline.ignores(item, value));
                is_gated(item) && scope.admits(item) && !presence.values.is_empty()
            });
            if let Some(arch) = common_arch {
                accepted.make_portable(arch);
                now.make_portable(arch);
            }
            if pool_phases {
                [&mut accepted, &mut now]
                    .into_iter()
                    .for_each(|side| side.pool(|item| item.phase = None));
            }
            let accepted = Accepted::new(accepted, &now, baseline.recording().is_none());
            for (item, presence) in &now.items {
                let growth = accepted.growth(item, presence, &now, self.runs().len());
                let Some((mut change, value)) = growth else { continue };
                change.accept = change.risky.then(|| accepting_line(item, value, true));
                // A probe belongs to a whole run, so it comes again with each of its sandboxes.
                if item.role.is_none() && result.changes.contains(&change) {
                    continue;
                }
                if !names_sandboxes {
                    change.sandboxes.clear();
                }
                // A refusal or a denial that ends is a policy's doing, and no accident of timing.
                let is_excusable = !scope.strict && change.change == Sign::Added;
                result.add(change, now.rare_list(item, presence).filter(|_| is_excusable));
            }
        };
        match baseline.recording() {
            Some(recording) => for_each_counterpart(recording, self, add_growth),
            None => add_growth(accepted, now),
        }
        result.changes.sort_by(|a, b| a.item.cmp(&b.item));
        result.conclude(Verdict::Grew)
    }
}

/// Which sandboxes of a baseline speak for a sandbox. Each has a runtime, unless it is the tasks
/// outside any sandbox.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Counterpart<'a> {
    SameName(Option<&'a Text>, &'a Text),
    SameRuntime(Option<&'a Text>),
    Any,
}

impl<'a> Counterpart<'a> {
    /// The closest first.
    fn all_of(sandbox: &SandboxView<'a>) -> impl Iterator<Item = Self> {
        let name = sandbox.sandbox().and_then(|sandbox| sandbox.name.as_ref());
        let same_name = name.map(|name| Self::SameName(sandbox.runtime(), name));
        same_name.into_iter().chain([Self::SameRuntime(sandbox.runtime()), Self::Any])
    }
}

/// Gives `compare` the sandboxes of `now`, each after the closest ones that the baseline has, so
/// that what one sandbox may do does not excuse another.
fn for_each_counterpart(
    baseline: &Footprint,
    now: &Footprint,
    mut compare: impl FnMut(Inventory, Inventory),
) {
    let [baseline, now] = [baseline, now].map(|side| {
        Vec::from_iter(side.runs().flat_map(sandboxes).filter(SandboxView::is_outermost))
    });
    let mut known = BTreeMap::<_, Vec<_>>::from([(Counterpart::Any, Vec::new())]);
    for sandbox in &baseline {
        Counterpart::all_of(sandbox).for_each(|key| known.entry(key).or_default().push(sandbox));
    }
    let mut matched = BTreeMap::<_, Vec<_>>::new();
    for sandbox in &now {
        let closest = Counterpart::all_of(sandbox).find(|key| known.contains_key(key));
        matched.entry(closest.unwrap_or(Counterpart::Any)).or_default().push(sandbox);
    }
    let mut compared_runs = BTreeSet::new();
    for (key, sandboxes) in matched {
        // A run's probes come with each of its sandboxes, so one of them is always compared.
        let runs = BTreeSet::from_iter(sandboxes.iter().map(|it| &it.run.header.run));
        if runs.is_subset(&compared_runs)
            && matches!((&known[&key][..], &sandboxes[..]), ([a], [b]) if is_same(a, b))
        {
            continue;
        }
        compared_runs.extend(runs);
        // A filter that the baseline has for the same role allows nothing new.
        let inventory = match filters(&known[&key]).zip(filters(&sandboxes)) {
            Some((accepted, now)) if now.is_subset(&accepted) => Inventory::without_ceilings,
            _ => Inventory::of_sandboxes,
        };
        compare(inventory(&known[&key]), inventory(&sandboxes));
    }
}

/// Whether they did the same, under the same confinement.
fn is_same(a: &SandboxView, b: &SandboxView) -> bool {
    let rows =
        |it: &SandboxView| Vec::from_iter(it.rows.iter().map(|&(row, _)| it.own(row).unplaced()));
    let has_same_privileges = a
        .confinement
        .iter()
        .map(|it| (&it.role, it.stack.is_some(), &it.privileges))
        .eq(b.confinement.iter().map(|it| (&it.role, it.stack.is_some(), &it.privileges)));
    let has_same_traits = a.roles().into_iter().all(|role| a.traits(role) == b.traits(role));
    a.runtime() == b.runtime()
        && has_same_privileges
        && has_same_traits
        && rows(a) == rows(b)
        && filters(&[a]).is_some_and(|own| Some(own) == filters(&[b]))
}

/// `None` if one was lost.
fn filters<'a>(
    sandboxes: &[&SandboxView<'a>],
) -> Option<BTreeSet<(&'a Role, Arch, &'a FilterStack)>> {
    let mut all = BTreeSet::new();
    for SandboxView { run, confinement, .. } in sandboxes {
        for (role, id) in confinement.iter().filter_map(|group| Some((&group.role, group.stack?))) {
            all.insert((role, run.header.host.arch, run.stacks.get(&id)?));
        }
    }
    Some(all)
}
