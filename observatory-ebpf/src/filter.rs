//! Reads a task's seccomp filters from the kernel, whenever they are not the ones last reported.
//!
//! Looking at the task, rather than at `seccomp` calls, also finds filters that were inherited,
//! synced by another thread, or there before we attached.

use core::sync::atomic::Ordering::Relaxed;

use observatory_common::kernel::{Change, Field, FilterReport, Name, ReportKind, Shared, Trigger};

use crate::{
    kernel::{Address, Task},
    member::Member,
    report, roles,
    shared::{Step, repeat, unknown_zero},
};

/// The kernel's limit on the instructions of a whole stack.
pub const MAX_STACK_INSTRUCTIONS: u32 = 32768;

/// A `struct seccomp_filter`.
#[derive(Clone, Copy)]
pub struct Filter(pub Address);

impl Filter {
    /// Where its instructions are, and how many.
    #[inline(always)]
    pub fn code(self) -> (Address, u32) {
        let source = self.0.follow(Field::FilterProgram).follow(Field::ProgramSource);
        (source.follow(Field::SourceCode), source.get::<u16>(Field::SourceLength).into())
    }

    #[inline(always)]
    pub fn older(self) -> Self {
        Self(self.0.follow(Field::FilterOlder))
    }
}

#[inline(always)]
pub fn notice(shared: &Shared, task: Task, member: &Member) {
    if task.filter() != member.filter.get() {
        changed::<false>(shared, task, member);
    }
}

/// As [`notice`], for a task that may be running on another CPU.
#[inline(always)]
pub fn notice_from_outside(shared: &Shared, task: Task, member: &Member) {
    if task.filter() != member.filter.get() {
        changed::<true>(shared, task, member);
    }
}

#[inline(never)]
fn changed<const MAY_RUN: bool>(shared: &Shared, task: Task, member: &Member) {
    // Read as a number, so that the verifier lets the walk below treat it as one.
    let filter = task.filter_address();
    if filter == Address::NULL {
        // An exiting task lets go of its filters; the last in force are what we want.
        return;
    }
    let stack = shared.last_stack.fetch_add(1, Relaxed).wrapping_add(1).max(1);
    // First, since a rule may move the task to the sandbox that the host is to find its filters in.
    member.unnamed.set(false);
    roles::apply(shared, task, member, Trigger::FILTER, &Name::of_length(Filter(filter).code().1));
    let (sandbox, start) = (member.slot(), unknown_zero(shared));
    repeat(
        MAX_STACK_INSTRUCTIONS,
        &mut Walk { shared, filter: Filter(filter), stack, start, sandbox },
    );
    // If it has run meanwhile, it has reported its filters itself. It may even have freed them.
    if MAY_RUN && (task.filter_address() != filter || member.filter.get() == filter) {
        return;
    }
    member.stack.set(stack);
    member.filter.set(filter);
    report::change(shared, task, member, Change::FILTER);
}

struct Walk<'a> {
    shared: &'a Shared,
    filter: Filter,
    stack: u32,
    start: u32,
    sandbox: u16,
}

impl Step for Walk<'_> {
    /// Sends one piece.
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let (code, total) = self.filter.code();
        let (stack, start, sandbox) = (self.stack, self.start, self.sandbox);
        let length =
            u64::from(total).wrapping_sub(start.into()).min(FilterReport::INSTRUCTIONS as u64);
        self.start += length as u32;
        if self.start >= total {
            (self.filter, self.start) = (self.filter.older(), unknown_zero(self.shared));
        }
        let is_last = self.filter.0 == Address::NULL;
        let mut whole = false;
        report::send(self.shared, sandbox, false, |report: &mut FilterReport| {
            let bytes = &mut report.code.as_flattened_mut()[..length as usize * 8];
            // A kernel without checkpoint and restore does not keep a filter's source.
            whole = total != 0 && code.plus(u64::from(start) * 8).copy_to(bytes);
            (report.kind, report.stack) = (ReportKind::FILTER, stack);
            report.is_first = (index == 0).into();
            (report.start, report.sandbox) = (start as u16, sandbox);
            (report.length, report.is_last) = (length as u16, (is_last && whole).into());
        });
        whole && !is_last
    }
}
