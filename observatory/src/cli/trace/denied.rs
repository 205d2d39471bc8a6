//! `observatory trace --denied`.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Write},
};

use anyhow::{Context, Result};
use observatory_capture::{
    interrupt,
    session::{Options, Session, Subscription},
    targets::{Target, Watch},
};
use observatory_core::{
    files::Record,
    footprint::{Run, SandboxFilter},
    model::Denial,
};

use crate::cli::observe::{self, TimeLimit};

/// Past this many, an old line may be printed again, and a runtime's denial may be left out.
const MAX_REMEMBERED: usize = 100_000;

pub(super) struct Printer<'a> {
    is_json: bool,
    roles: &'a [String],
    sandboxes: SandboxFilter,
    /// Those of a runtime wait here until it is known whether its sandbox has started.
    waiting: BTreeMap<Denial, u64>,
    printed: HashSet<String>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(is_json: bool, roles: &'a [String], sandboxes: SandboxFilter) -> Self {
        Self { is_json, roles, sandboxes, waiting: BTreeMap::new(), printed: HashSet::new() }
    }

    /// Prints each kind of denial once, as it first happens.
    pub(super) fn follow(
        mut self,
        target: Target,
        options: Options,
        limit: TimeLimit,
    ) -> Result<Run> {
        interrupt::catch()?;
        let (mut watch, mut records) = Watch::start_with(target, options, Session::subscribe)?;
        let (live, mut printed) = (watch.session().live(), Ok(()));
        observe::follow(&mut watch, limit, || {
            printed = live.read(|run| self.print(&mut records, run));
            printed.is_ok()
        });
        let run = watch.finish()?;
        run.gaps().for_each(|gap| log::warn!("gap: {}", gap.why));
        match printed.and_then(|()| self.print(&mut records, &run)) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_none_or(|it: &io::Error| it.kind() != io::ErrorKind::BrokenPipe) =>
            {
                Err(error)
            }
            _ => Ok(run),
        }
    }

    fn print(&mut self, records: &mut Subscription, run: &Run) -> Result<()> {
        let mut has_news = run.trailer.is_some();
        while let Some(batch) = records.try_next() {
            for record in batch.context("the output's reader is too slow; write to a file")? {
                has_news |= matches!(record, Record::SandboxEnd { .. });
                let (denial, count) = match record {
                    Record::Denial { denial, count } => (denial, count),
                    Record::Refusal(refusal) if refusal.action.kills() => {
                        (Denial::from(&refusal), 1)
                    }
                    _ => continue,
                };
                *self.waiting.entry(denial).or_default() += count;
                has_news = true;
            }
        }
        for (denial, count) in
            if has_news { std::mem::take(&mut self.waiting) } else { BTreeMap::new() }
        {
            let sandbox = run.sandboxes.get(&denial.sandbox);
            let is_chosen = |id| {
                self.sandboxes.has_number(id)
                    || run.sandboxes.get(&id).is_some_and(|it| self.sandboxes.has_name(it))
            };
            let is_wanted = (self.sandboxes.is_all() || run.lineage(denial.sandbox).any(is_chosen))
                && (self.roles.is_empty()
                    || self.roles.iter().any(|it| it.trim() == &*denial.role));
            match run.explain(denial.clone(), count).filter(|_| is_wanted) {
                Some(it) => {
                    let line = format!("[{}] {it}", denial.sandbox);
                    if self.printed.len() == MAX_REMEMBERED {
                        self.printed.clear();
                    }
                    if self.printed.insert(line.clone()) {
                        writeln!(
                            io::stdout(),
                            "{}",
                            if self.is_json { it.json(run)? } else { line }
                        )?;
                    }
                }
                None if sandbox.is_some_and(|it| it.ended.is_none())
                    && self.waiting.len() < MAX_REMEMBERED =>
                {
                    self.waiting.insert(denial, count);
                }
                None => {}
            }
        }
        Ok(())
    }
}
