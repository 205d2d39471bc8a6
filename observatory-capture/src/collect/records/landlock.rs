//! Puts Landlock's rulesets together, from the calls that make them.

use std::collections::{BTreeSet, HashMap};

use observatory_common::kernel::{LandlockCall, LandlockReport};
use observatory_core::model::{Ruleset, SandboxId};

use super::path;

const EXECUTE: u64 = 1;
const READ_FILE: u64 = 4;
const WRITE_FILE: u64 = 2;
/// Writing and truncating files, and making or removing each kind.
const CHANGES: u64 = 0x5ff2;
const CONNECT_TCP: u64 = 2;
/// Of one sandbox. Further rulesets, and those with more rules, count as not seen.
const MAX_RULESETS: usize = 64;
pub(super) const MAX_RULES: usize = 512;

/// The rulesets that may still be applied, by the kernel's address of each.
#[derive(Default)]
pub(super) struct Rulesets(HashMap<SandboxId, HashMap<u64, Ruleset>>);

pub(super) fn size(Ruleset { reads, writes, runs, ports }: &Ruleset) -> usize {
    [reads, writes, runs].into_iter().flatten().map(BTreeSet::len).sum::<usize>()
        + ports.as_ref().map_or(0, BTreeSet::len)
}

impl Rulesets {
    /// Returns the ruleset, if the call has applied one that was seen whole.
    pub(super) fn take(&mut self, sandbox: SandboxId, report: &LandlockReport) -> Option<Ruleset> {
        let (all, [rights, second]) = (self.0.entry(sandbox).or_default(), report.words);
        if report.call == LandlockCall::RESTRICT_SELF {
            return all.get(&report.ruleset).cloned();
        }
        let known = all.remove(&report.ruleset);
        let ruleset = if report.call == LandlockCall::CREATE_RULESET {
            // Nothing says when a ruleset is closed, but a launcher applies its own within moments.
            if all.len() == MAX_RULESETS {
                all.clear();
            }
            let handled = |right| (rights & right != 0).then(BTreeSet::new);
            let ports = (second & CONNECT_TCP != 0).then(BTreeSet::new);
            Ruleset {
                reads: handled(READ_FILE),
                writes: handled(WRITE_FILE),
                runs: handled(EXECUTE),
                ports,
            }
        } else if report.is_port != 0 {
            let mut ruleset = known?;
            ruleset
                .ports
                .iter_mut()
                .filter(|_| rights & CONNECT_TCP != 0)
                .for_each(|it| it.extend(u16::try_from(second)));
            ruleset
        } else {
            let (mut ruleset, folder) =
                (known?, path::of_pieces(&report.folder).filter(|it| it.starts_with('/'))?);
            for (list, right) in [
                (&mut ruleset.reads, READ_FILE),
                (&mut ruleset.writes, CHANGES),
                (&mut ruleset.runs, EXECUTE),
            ] {
                list.iter_mut()
                    .filter(|_| rights & right != 0)
                    .for_each(|it| _ = it.insert(folder.as_str().into()));
            }
            ruleset
        };
        all.extend(
            (report.is_read != 0 && size(&ruleset) <= MAX_RULES)
                .then_some((report.ruleset, ruleset)),
        );
        None
    }

    pub(super) fn forget(&mut self, ended: &[SandboxId]) {
        ended.iter().for_each(|id| drop(self.0.remove(id)));
    }
}
