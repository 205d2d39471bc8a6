//! One sandbox of a run, as a run of its own, so that every view can show it alone.

use std::collections::{BTreeMap, BTreeSet};

use observatory_core::{
    files::{LatencyCount, Record, RowId, Tick},
    footprint::Run,
    model::{Gap, Millis, Mode, SandboxId, TaskChange, TaskEvent},
};

use super::pane::Pane;

/// Brings `pane` up to date with the sandbox's part of `whole`.
pub(crate) fn follow(pane: &mut Option<Pane>, whole: &Pane, id: SandboxId) {
    let is_own = |gap: &&Gap| gap.sandbox.is_none_or(|of| of == id);
    let (run, gaps) = (narrow(&whole.run, id), whole.gaps.iter().filter(is_own).cloned().collect());
    match pane {
        // It ended a while ago, and a live run has pooled it. What was last seen of it stays on show.
        Some(_)
            if id != SandboxId::OUTSIDE
                && run.sandboxes.is_empty()
                && whole.run.pooled_sandboxes() > 0 => {}
        Some(pane)
            if run.elapsed >= pane.run.elapsed
                && run.sightings().len() >= pane.run.sightings().len() =>
        {
            pane.advance_to(run, gaps);
        }
        _ => *pane = Some(Pane::new(run, gaps)),
    }
}

/// With the sandboxes that are inside it.
fn narrow(whole: &Run, id: SandboxId) -> Run {
    let inside = whole.sandboxes.keys().copied().filter(|&it| whole.lineage(it).any(|of| of == id));
    let ids = &BTreeSet::from_iter(inside.chain([id]));
    let mut records = Vec::from_iter(
        ids.iter().filter_map(|it| whole.sandboxes.get(it)).cloned().map(Record::Sandbox),
    );
    records.extend(whole.phases.iter().filter(|it| it.sandbox == id).cloned().map(Record::Phase));
    records.extend(
        whole.refusals.iter().filter(|it| ids.contains(&it.sandbox)).cloned().map(Record::Refusal),
    );
    let denials = whole.denials.iter().filter(|(it, _)| ids.contains(&it.sandbox));
    records
        .extend(denials.map(|(denial, &count)| Record::Denial { denial: denial.clone(), count }));
    records.extend(
        whole
            .gaps()
            .filter(|it| it.sandbox.is_none_or(|of| ids.contains(&of)))
            .cloned()
            .map(Record::Gap),
    );

    let groups = Vec::from_iter(ids.iter().flat_map(|&it| whole.confinement_of(it)));
    let stacks = groups.iter().filter_map(|group| whole.stacks.get_key_value(&group.stack?));
    records.extend(stacks.map(|(&id, filters)| Record::Stack { id, filters: filters.clone() }));
    records.extend(
        ids.iter().map(|&it| Record::Confinement {
            sandbox: it,
            groups: whole.confinement_of(it).to_vec(),
        }),
    );
    records.extend(threads(whole, ids));
    records.extend(counts(whole, ids));
    records.extend(whole.trailer.clone().map(Record::Trailer));
    let mut run = Run::new(whole.header.clone());
    // These come from a run, so none is one that a run refuses.
    records.into_iter().for_each(|record| _ = run.fold(record));
    run.kernel.clone_from(&whole.kernel);
    run.gates.extend(ids.iter().filter_map(|&it| Some((it, whole.gates.get(&it)?.clone()))));
    run.task_events =
        whole.task_events.iter().filter(|it| ids.contains(&it.sandbox)).cloned().collect();
    run
}

fn threads(whole: &Run, ids: &BTreeSet<SandboxId>) -> impl Iterator<Item = Record> {
    let threads = whole.tree.threads().filter(move |thread| ids.contains(&thread.sandbox));
    (0..).zip(threads).flat_map(move |(serial, thread)| {
        let event = |(change, at)| TaskEvent {
            at,
            change,
            serial,
            tid: thread.tid,
            pid: thread.pid,
            parent_pid: thread.parent_pid,
            sandbox: thread.sandbox,
            role: thread.role.clone(),
            name: thread.name.clone(),
            command: thread.command.clone(),
        };
        let end = thread.ended.map(|at| event((TaskChange::Exit, at)));
        [event((TaskChange::Found, thread.started))].into_iter().chain(end).map(Record::Task)
    })
}

/// Each row is counted in the tick that first had it, so that it keeps that time.
fn counts(whole: &Run, ids: &BTreeSet<SandboxId>) -> Vec<Record> {
    let (mut records, mut ticks) = (Vec::new(), BTreeMap::<Millis, Tick>::new());
    let (mut in_flight, mut own_ids) = (Vec::new(), BTreeMap::new());
    let own =
        (0..).map(RowId).zip(whole.sightings()).filter(|(_, it)| ids.contains(&it.row.sandbox));
    for (row, (position, seen)) in (0..).map(RowId).zip(own) {
        records.push(Record::Row(seen.row.clone()));
        own_ids.insert(position, row);
        let tick = ticks.entry(seen.first_seen).or_default();
        tick.counts.extend((seen.count > 0).then_some((row, seen.count)));
        in_flight.extend((seen.in_flight > 0).then_some((row, seen.in_flight)));
    }
    let latencies =
        match (whole.header.mode == Mode::Latency).then(|| whole.unfold().pop()).flatten() {
            Some(Record::Tick(all)) => all.latencies,
            _ => Vec::new(),
        };
    let own =
        |LatencyCount(row, nanos, count)| Some(LatencyCount(*own_ids.get(&row)?, nanos, count));
    let latencies = latencies.into_iter().filter_map(own).collect();
    let last = Tick { at: whole.elapsed, latencies, in_flight: Some(in_flight), ..Tick::default() };
    records.extend(ticks.into_iter().map(|(at, tick)| Record::Tick(Tick { at, ..tick })));
    records.push(Record::Tick(last));
    records
}
