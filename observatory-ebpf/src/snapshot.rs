//! Walks over every task, when the host asks.

use core::sync::atomic::Ordering::Relaxed;

use observatory_common::kernel::{Change, TaskReport};

use crate::{filter, kernel::TaskIteration, member::Member, report, shared};

/// Describes every living member: the calls in flight, and what changed with no event of its own.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn snapshot(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task()
        && let Some(member) = Member::of(task)
        && let Some(shared) = shared::always()
        && member.exited.load(Relaxed) == 0
    {
        if member.held == 0 {
            filter::notice(shared, task, member);
        }
        // SAFETY: a report is all integers.
        let mut report: TaskReport = unsafe { core::mem::zeroed() };
        report::describe(shared, &mut report, task, member, Change::NONE);
        iteration.write(&report);
    }
    0
}
