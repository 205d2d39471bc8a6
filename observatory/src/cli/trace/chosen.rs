//! `trace --sandbox`: passes on only the events of the chosen sandboxes.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use observatory_capture::session::Subscription;
use observatory_core::{
    files::Record,
    footprint::SandboxFilter,
    model::{Occurrence, SandboxId},
};

/// A sandbox's name may come after its first events, so they wait this long for it.
const NAME_PATIENCE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 100_000;

pub(crate) struct Chosen {
    filter: SandboxFilter,
    records: Subscription,
    /// Whether each sandbox that has a name is chosen by it.
    named: BTreeMap<SandboxId, bool>,
    waiting: VecDeque<(Instant, Occurrence)>,
    /// Events that were dropped before it was known whether they were wanted.
    pub lost: u64,
    pub has_matched: bool,
}

impl Chosen {
    pub(crate) fn new(filter: SandboxFilter, records: Subscription) -> Self {
        let (named, waiting) = Default::default();
        Self { filter, records, named, waiting, lost: 0, has_matched: false }
    }

    /// Takes in the names that have come.
    pub(crate) fn catch_up(&mut self) {
        while let Some(batch) = self.records.try_next() {
            for record in batch.inspect_err(|_| self.lost += 1).unwrap_or_default() {
                let Record::Sandbox(sandbox) = record else { continue };
                let has_name = self.filter.has_name(&sandbox);
                self.has_matched |= has_name || self.filter.has_number(sandbox.id);
                if has_name || sandbox.name.is_some() {
                    self.named.insert(sandbox.id, has_name);
                }
            }
        }
    }

    pub(crate) fn push(&mut self, event: Occurrence) {
        match self.is_chosen(event.row.sandbox) {
            Some(false) => {}
            _ if self.waiting.len() == MAX_WAITING => self.lost += 1,
            _ => self.waiting.push_back((Instant::now(), event)),
        }
    }

    /// The next event to print, in order. With `is_last`, no more names will come.
    pub(crate) fn pop(&mut self, is_last: bool) -> Option<Occurrence> {
        loop {
            let (arrived, event) = self.waiting.front()?;
            match self.is_chosen(event.row.sandbox) {
                Some(true) => {
                    self.has_matched = true;
                    return self.waiting.pop_front().map(|(_, event)| event);
                }
                None if !is_last && arrived.elapsed() < NAME_PATIENCE => return None,
                _ => self.waiting.pop_front(),
            };
        }
    }

    /// `None` while it depends on a name that has not come.
    fn is_chosen(&self, id: SandboxId) -> Option<bool> {
        match self.filter.has_number(id) {
            true => Some(true),
            false if id == SandboxId::OUTSIDE => Some(false),
            false => self.named.get(&id).copied(),
        }
    }
}
