//! Turns a run in progress back into records, so that a file begun late opens on its own.

use super::Run;
use crate::files::recording::{LatencyCount, Record, RowId, Tick};

impl Run {
    /// Records that fold into this run's table, with all of its counts in one tick.
    ///
    /// Ticks that are to follow them need the ids of [`Run::numbering`].
    pub fn unfold(&self) -> Vec<Record> {
        let mut records = vec![Record::Header(self.header.clone())];
        records.extend(self.sandboxes.values().cloned().map(Record::Sandbox));
        records.extend(self.phases.iter().cloned().map(Record::Phase));
        records.extend(self.tree.as_events().map(Record::Task));
        records.extend(
            self.stacks.iter().map(|(&id, filters)| Record::Stack { id, filters: filters.clone() }),
        );
        let groups: Vec<_> = self.confinement().cloned().collect();
        for groups in groups.chunk_by(|a, b| a.sandbox == b.sandbox) {
            records
                .push(Record::Confinement { sandbox: groups[0].sandbox, groups: groups.to_vec() });
        }
        records.extend(self.kernel.clone().map(Box::new).map(Record::Kernel));
        let gates = self.gates.clone().into_iter();
        records.extend(gates.map(|(sandbox, roles)| Record::Gates { sandbox, roles }));
        records.extend(
            self.views.clone().into_iter().map(|(sandbox, view)| Record::View { sandbox, view }),
        );
        records.extend(
            self.denials
                .clone()
                .into_iter()
                .map(|(denial, count)| Record::Denial { denial, count }),
        );
        records.extend(self.refusals.iter().cloned().map(Record::Refusal));
        records.extend(self.steps.iter().cloned().map(Record::Step));
        records.extend(self.probes.iter().cloned().map(Record::Probe));
        records.extend(self.leaks.iter().cloned().map(Record::Leak));
        records.extend(self.gaps().cloned().chain(self.pooling_gaps()).map(Record::Gap));

        let (mut tick, mut in_flight) = (Tick { at: self.elapsed, ..Tick::default() }, Vec::new());
        for (id, seen) in (0..).map(RowId).zip(self.sightings()) {
            records.push(Record::Row(seen.row.clone()));
            tick.counts.extend((seen.count > 0).then_some((id, seen.count)));
            tick.latencies.extend(
                seen.latency.buckets().map(|(nanos, count)| LatencyCount(id, nanos, count)),
            );
            in_flight.extend((seen.in_flight > 0).then_some((id, seen.in_flight)));
        }
        records.push(Record::Tick(Tick { in_flight: Some(in_flight), ..tick }));
        records
    }
}
