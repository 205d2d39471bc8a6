//! Turns the kernel's counters of lost events into gaps.

use std::sync::atomic::Ordering::SeqCst;

use observatory_common::kernel::Loss;
use observatory_core::model::{Gap, GapKind, SandboxId, Surface};

use super::output::Output;
use crate::{
    bpf::slot,
    collect::{Focus, Handle},
    host::kernel,
};

/// The surfaces that are taken from the `security_*` functions.
const HOOK_SURFACES: [Surface; 5] =
    [Surface::Lsm, Surface::Capability, Surface::Path, Surface::Netlink, Surface::IoctlTarget];

/// Returns whether the report of some task's end may be among the losses.
pub(crate) fn take(handle: &Handle, out: &mut Output) -> bool {
    let (focus, mut has_lost_exits) = (handle.control.focus(), false);
    for (id, state) in handle.shared.sandboxes() {
        let sandbox = match focus.takes(slot(id)) {
            true => Some(id),
            // A task that could not be followed may have been the awaited one.
            false if id == SandboxId::OUTSIDE && focus != Focus::Waiting => None,
            false => continue,
        };
        for loss in Loss::ALL {
            let count = state.losses[loss as usize].swap(0, SeqCst);
            if count > 0 {
                has_lost_exits |= loss == Loss::Report;
                gaps(loss)
                    .into_iter()
                    .for_each(|gap| out.lose(Gap { sandbox, ..gap }, count.into()));
            }
        }
    }
    has_lost_exits
}

fn gaps(loss: Loss) -> Vec<Gap> {
    let on = |surfaces: &[Surface], kind, why: &str| {
        surfaces.iter().map(|&it| Gap { surface: Some(it), ..Gap::new(kind, why) }).collect()
    };
    match loss {
        Loss::Count => {
            vec![Gap::new(GapKind::LostCounts, "the kernel's tables of counts were full")]
        }
        Loss::Report => vec![Gap::new(
            GapKind::LostEvents,
            "reports of tasks and filters came faster than they were read; counts are not affected",
        )],
        Loss::Refusal => vec![unlisted_refusals()],
        Loss::Denial => vec![unlisted_denials(None)],
        Loss::Nesting => vec![Gap::new(
            GapKind::LostNesting,
            "it had too many sandboxes inside it to keep each apart; it has all that they did",
        )],
        Loss::Task => {
            vec![Gap::new(
                GapKind::LostTasks,
                "there were too many tasks to follow, or the kernel had no memory for one",
            )]
        }
        Loss::Attribution => vec![Gap::new(
            GapKind::LostAttribution,
            "there were too many sandboxes or programs to keep apart",
        )],
        Loss::Entry => on(
            &[Surface::Syscall],
            GapKind::LostCounts,
            "calls returned that were not seen to enter, so their outcome is a guess",
        ),
        Loss::Skipped => {
            let why = "the kernel skipped our programs for a time slice, because another program \
                was preempted while it used a BPF map";
            if kernel::preempts_raw_tracepoints() {
                return vec![Gap::new(GapKind::MissedRuns, why)];
            }
            on(
                &[HOOK_SURFACES.as_slice(), &[Surface::KvmExit, Surface::KvmRequest]].concat(),
                GapKind::MissedRuns,
                why,
            )
        }
        Loss::HookReturn => on(
            &HOOK_SURFACES,
            GapKind::MissedRuns,
            "more tasks were inside one LSM hook at once than the kernel can follow to its return",
        ),
    }
}

/// It names its surface, since unlike other lost events it leaves filters and privileges sound.
pub(crate) fn unlisted_refusals() -> Gap {
    let why = "there were too many different refusals to list each; counts are not affected";
    Gap { surface: Some(Surface::Syscall), ..Gap::new(GapKind::LostEvents, why) }
}

pub(super) fn unlisted_denials(sandbox: Option<SandboxId>) -> Gap {
    let why = "there were too many different denials to list each; counts are not affected";
    Gap { sandbox, ..Gap::new(GapKind::LostDenials, why) }
}
