//! Turns the kernel's counters of lost events into gaps.

use std::{collections::HashMap, sync::atomic::Ordering::SeqCst};

use observatory_common::kernel::{Loss, Shared};
use observatory_core::model::{Gap, GapKind, Surface};

use super::{output::Output, programs::Programs, surfaces::Links, sys};

#[derive(Default)]
pub struct Losses {
    misses: HashMap<(Option<Surface>, String), u64>,
    pub has_lost_reports: bool,
}

impl Losses {
    pub fn take(&mut self, shared: &Shared, programs: &Programs, links: &Links, out: &mut Output) {
        for loss in Loss::ALL {
            let count = shared.losses[loss as usize].swap(0, SeqCst);
            if count > 0 {
                self.has_lost_reports |= loss == Loss::Report;
                out.lose(gap(loss), count);
            }
        }
        let by_aya =
            programs.misses().map(|(program, total)| (surface_of(program), program, total));
        let linked = links.programs().map(|(surface, target, program)| {
            (Some(surface), target, sys::recursion_misses(program).unwrap_or(0))
        });
        for (surface, hook, total) in by_aya.chain(linked).filter(|&(.., total)| total > 0) {
            let count = total - self.misses.insert((surface, hook.to_owned()), total).unwrap_or(0);
            if count > 0 {
                let why =
                    format!("the kernel skipped our program on {hook}, perhaps for a watched task");
                out.lose(Gap { surface, ..Gap::new(GapKind::MissedRuns, why) }, count);
            }
        }
    }
}

/// `None` for the programs that follow tasks, on which every surface depends.
fn surface_of(program: &str) -> Option<Surface> {
    match program.split('_').next()? {
        "sys" => Some(Surface::Syscall),
        "cap" => Some(Surface::Capability),
        "io" => Some(Surface::IoUring),
        "softirq" => Some(Surface::Lsm),
        _ => None,
    }
}

fn gap(loss: Loss) -> Gap {
    match loss {
        Loss::Count => Gap::new(GapKind::LostCounts, "the kernel's tables of counts were full"),
        Loss::Report => Gap::new(
            GapKind::LostEvents,
            "reports of tasks and filters came faster than they were read; counts are not affected",
        ),
        Loss::Refusal => unlisted_refusals(),
        Loss::Task => Gap::new(GapKind::LostTasks, "the kernel had no memory to follow a new task"),
        Loss::Attribution => Gap::new(
            GapKind::LostAttribution,
            "there were too many sandboxes or programs to keep apart",
        ),
        Loss::Entry => Gap {
            surface: Some(Surface::Syscall),
            ..Gap::new(
                GapKind::LostCounts,
                "calls returned that were not seen to enter, so their outcome is a guess",
            )
        },
    }
}

pub fn unlisted_refusals() -> Gap {
    Gap::new(
        GapKind::LostEvents,
        "there were too many different refusals to list each; counts are not affected",
    )
}
