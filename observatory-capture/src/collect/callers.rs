//! Who first caused each row: the process, the program that it ran at that moment, and its ancestors.
//!
//! Counts are read up to a tick after their events. By then the process may have run another program,
//! or ended, so what it was before is kept for a while.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use observatory_common::kernel::{Change, TaskReport};
use observatory_core::{
    files::RowId,
    model::{Row, SandboxId, Text},
};

use super::counts::FirstEvent;
use crate::sync::lock;

/// A process, and this many of its nearest ancestors.
const MAX_LINEAGE: usize = 1 + 8;
/// How many programs of one thread are remembered. No thread runs so many in a tick.
const MAX_PROGRAMS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// The name that the kernel gave it at its last exec, which no rename or argument changes.
    pub program: Text,
}

/// The first to cause a row.
#[derive(Clone, Debug)]
pub struct Caller {
    pub pid: u32,
    /// Its real uid at that moment.
    pub uid: u32,
    /// It, and then its parent and so on. It is empty if the reports of the task were lost.
    pub lineage: Arc<[Process]>,
    /// The syscall that it was in.
    pub during: Option<Row>,
}

/// The callers that the session's user has yet to take. Each is here before its row is delivered.
#[derive(Clone, Default)]
pub struct Callers(Arc<Mutex<HashMap<RowId, Caller>>>);

impl Callers {
    pub fn take(&self, row: RowId) -> Option<Caller> {
        lock(&self.0).remove(&row)
    }

    pub(super) fn add(&self, row: RowId, caller: Caller) {
        lock(&self.0).insert(row, caller);
    }
}

struct Thread {
    sandbox: SandboxId,
    /// Oldest first, each with the time from which it held.
    lineages: Vec<(u64, Arc<[Process]>)>,
    ended_at: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Lineages {
    threads: HashMap<u64, Thread>,
    /// The serial of each process's first thread, for the tasks whose birth was not seen.
    leaders: HashMap<u32, u64>,
    /// The threads that have run a program or ended, and when: in this tick, and in the one before.
    changed: [Vec<(u64, u64)>; 2],
}

impl Lineages {
    pub(crate) fn apply(&mut self, report: &TaskReport, sandbox: SandboxId) {
        let &TaskReport { serial, time, pid, change, .. } = report;
        let is_known = self.threads.contains_key(&serial);
        if !is_known && change == Change::NONE {
            return;
        }
        if !is_known || change == Change::EXEC {
            let lineage = self.lineage(report);
            let new = Thread { sandbox, lineages: Vec::new(), ended_at: None };
            let lineages = &mut self.threads.entry(serial).or_insert(new).lineages;
            lineages.drain(..lineages.len().saturating_sub(MAX_PROGRAMS));
            lineages.push((if is_known { time } else { 0 }, lineage));
            if report.tid == pid {
                self.leaders.insert(pid, serial);
            }
        }
        if let Some(thread) = self.threads.get_mut(&serial) {
            thread.sandbox = sandbox;
            thread.ended_at = thread.ended_at.or((change == Change::EXIT).then_some(time));
        }
        if matches!(change, Change::EXEC | Change::EXIT) {
            self.changed[0].push((serial, time));
        }
    }

    fn lineage(&self, report: &TaskReport) -> Arc<[Process]> {
        let latest = |serial: &u64| Some(&self.threads.get(serial)?.lineages.last()?.1);
        let relative = latest(&report.serial).or_else(|| latest(&report.creator)).or_else(|| {
            [report.pid, report.parent_pid].iter().find_map(|it| latest(self.leaders.get(it)?))
        });
        let program = match relative {
            Some(relative) if report.change == Change::BORN => relative[0].program.clone(),
            _ => Text::from_c_bytes(&report.name.to_bytes()),
        };
        let relatives = relative.into_iter().flat_map(|it| it.iter());
        let ancestors = relatives.skip_while(|it| it.pid == report.pid).cloned();
        [Process { pid: report.pid, program }]
            .into_iter()
            .chain(ancestors)
            .take(MAX_LINEAGE)
            .collect()
    }

    pub(super) fn caller(&self, first: &FirstEvent, during: Option<Row>) -> Caller {
        let lineages = self.threads.get(&first.serial).into_iter().flat_map(|it| &it.lineages);
        let then = lineages.rev().find(|(since, _)| *since <= first.time);
        let lineage = then.map(|(_, lineage)| lineage.clone()).unwrap_or_default();
        Caller { pid: first.pid, uid: first.uid, lineage, during }
    }

    /// At the end of a tick, frees what no later count can refer to. `ended` is sorted.
    pub(super) fn forget(&mut self, ended: &[SandboxId]) {
        self.changed.swap(0, 1);
        let before = self.threads.len();
        for (serial, time) in std::mem::take(&mut self.changed[0]) {
            let Some(thread) = self.threads.get_mut(&serial) else { continue };
            let current = thread.lineages.iter().rposition(|(since, _)| *since <= time);
            thread.lineages.drain(..current.unwrap_or(0));
            if thread.ended_at == Some(time) {
                self.threads.remove(&serial);
            }
        }
        if !ended.is_empty() {
            self.threads.retain(|_, thread| ended.binary_search(&thread.sandbox).is_err());
        }
        if self.threads.len() < before {
            self.leaders.retain(|_, serial| self.threads.contains_key(serial));
        }
    }
}
