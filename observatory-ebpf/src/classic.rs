//! Classic tracepoints: those that are attached through perf, and run with preemption off.
//!
//! Since Linux 7.0 a program on a raw tracepoint can be preempted, and the kernel then skips it for
//! every other task on that CPU. So each tracepoint that fires where preemption is possible has two
//! programs, of which the loader attaches one. The classic one is named `classic_*`.

use aya_ebpf::{
    macros::{btf_tracepoint, map},
    maps::PerCpuArray,
    programs::BtfTracePointContext,
};
use observatory_common::kernel::Loss;

use crate::{
    kernel::{Address, Task},
    member::Member,
    shared::{self, lose},
};

/// The fields of the event, as tracefs describes them.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Record(*const u64);

impl Record {
    #[inline(always)]
    pub fn fields(self) -> Address {
        Address(self.0 as u64)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut core::ffi::c_void {
        self.0.cast_mut().cast()
    }

    /// Quicker than [`fields`](Self::fields), for a field whose place never changes.
    #[inline(always)]
    pub fn word<const INDEX: usize>(self) -> u64 {
        // SAFETY: the kernel refuses to attach a program that reads past the event's end.
        unsafe { self.0.add(INDEX).read() }
    }
}

/// Declares a program for a classic tracepoint. aya's attribute makes one that returns 0, which
/// would hide the event from perf and from everyone else who traces it.
macro_rules! classic_tracepoint {
    ($(#[$doc:meta])* fn $name:ident($record:pat) $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "tracepoint")]
        pub extern "C" fn $name($record: $crate::classic::Record) -> u32 {
            $body
            1
        }
    };
}
pub(crate) use classic_tracepoint;

/// Whether the raw program below has run on this CPU since its classic twin last did.
#[map]
static AWAITING_CLASSIC: PerCpuArray<u32> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn set_awaiting(value: u32) -> u32 {
    // SAFETY: both programs that use it run with interrupts off.
    AWAITING_CLASSIC.get_ptr_mut(0).map_or(0, |flag| unsafe { flag.replace(value) })
}

classic_tracepoint! {
    fn classic_sched_switch(_) {
        set_awaiting(0);
    }
}

/// Notices when a followed task ran unobserved.
///
/// The kernel skips all classic tracepoints and kprobes on a CPU while a task that was preempted in
/// the middle of a BPF map operation waits there. Its own count of such misses would not do: old
/// kernels lack it, and it includes those of bystanders and interrupts. This program is never
/// skipped, so if it runs twice with no run of its twin between, the outgoing task was not observed.
#[btf_tracepoint]
pub fn sched_switch(_: BtfTracePointContext) -> i32 {
    if set_awaiting(1) != 0
        && let Some(member) = Member::of(Task::current())
        && let Some(shared) = shared::running()
        && !member.has_outlived_sandbox(shared)
    {
        lose(shared, member.slot(), Loss::Skipped);
    }
    0
}
