//! Walks over every task, when the host asks.

use bytemuck::Zeroable;
use observatory_common::kernel::{Change, TaskReport};

use crate::{filter, kernel::TaskIteration, member::Member, report, shared};

/// Describes every living member: the calls in flight, and what changed with no event of its own.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn snapshot(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task()
        && let Some(member) = Member::of(task)
        && let Some(shared) = shared::always()
        && !member.has_exited()
    {
        if !member.held.get() {
            filter::notice_from_outside(shared, task, member);
        }
        let mut report = TaskReport::zeroed();
        report::describe(shared, &mut report, task, member, Change::NONE);
        report.identity = member.identity();
        iteration.write(&report);
    }
    0
}
