//! Walks over every task, when the host asks.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::helpers::generated::bpf_seq_write;
use observatory_common::kernel::{Change, TaskReport};

use crate::{filter, kernel::Task, member::Member, report, shared};

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
pub struct TaskIteration {
    /// Starts with the file that the host reads.
    meta: &'static *mut core::ffi::c_void,
    task: *const u8,
}

impl TaskIteration {
    #[inline(always)]
    pub fn write<T>(&self, value: &T) {
        // SAFETY: the helper reads `value`, and writes only to the iterator's own file.
        unsafe {
            bpf_seq_write(self.meta.cast(), (&raw const *value).cast(), size_of::<T>() as u32)
        };
    }

    /// `None` on the call that follows the last task.
    #[inline(always)]
    pub fn task(&self) -> Option<Task> {
        (!self.task.is_null()).then(|| Task::new(self.task))
    }
}

/// Describes every living member: the calls in flight, and what changed with no event of its own.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn snapshot(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task()
        && let Some(member) = Member::of(task)
        && let Some(shared) = shared::always()
        && member.exited.load(Relaxed) == 0
        && member.held == 0
    {
        filter::notice(shared, task, member);
        // SAFETY: a report is all integers.
        let mut report: TaskReport = unsafe { core::mem::zeroed() };
        report::describe(shared, &mut report, task, member, Change::NONE);
        iteration.write(&report);
    }
    0
}
