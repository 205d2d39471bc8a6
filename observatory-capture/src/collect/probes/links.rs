//! The programs that are attached.

use std::os::fd::{AsFd, AsRawFd};

use observatory_core::model::{Gap, GapKind, Surface};

use super::closing::Closer;
use crate::{
    bpf::{AttachPlan, Attached, recursion_misses},
    collect::records::output::Output,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    RawTracepoint,
    ClassicTracepoint,
    Fexit,
    Kprobe,
}

pub(crate) struct Link {
    pub kind: ProbeKind,
    /// The tracepoint or the function.
    pub target: String,
    /// `None` for the programs that follow tasks and calls, on which every surface depends.
    pub surface: Option<Surface>,
    attached: Attached,
    /// How often the kernel had skipped the program when we last asked.
    misses: u64,
}

impl Link {
    pub(crate) fn new(
        kind: ProbeKind,
        target: &str,
        surface: Option<Surface>,
        attached: Attached,
    ) -> Self {
        Self { kind, target: target.to_owned(), surface, attached, misses: 0 }
    }

    /// Notes a gap if the kernel has skipped the program since the last call.
    pub(crate) fn report_misses(&mut self, out: &mut Output) {
        let Some(program) = &self.attached.program else { return };
        let total = recursion_misses(program.as_fd()).unwrap_or(self.misses);
        if total > self.misses {
            let why = format!(
                "the kernel skipped our program on {}, perhaps for a watched task",
                self.target
            );
            let gap = Gap { surface: self.surface, ..Gap::new(GapKind::MissedRuns, why) };
            out.lose(gap, total - std::mem::replace(&mut self.misses, total));
        }
    }
}

pub(crate) struct Links(pub Vec<Link>, Closer);

impl Links {
    pub(crate) fn new(plan: &AttachPlan) -> Self {
        Self(Vec::new(), Closer::new(plan))
    }

    pub(crate) fn has(&self, kind: ProbeKind) -> bool {
        self.0.iter().any(|link| link.kind == kind)
    }

    /// Takes out the links of one kind.
    pub(crate) fn take(&mut self, kind: ProbeKind, plan: &AttachPlan) -> Self {
        Self(self.0.extract_if(.., |link| link.kind == kind).collect(), Closer::new(plan))
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        // These go first, since every call on the host pays for them.
        self.0.sort_by_key(|link| !link.target.starts_with("sys_"));
        let slow = self.0.iter().filter_map(|link| link.attached.slow_link());
        let slow = Vec::from_iter(slow.map(|link| link.as_raw_fd()));
        self.1.close_later(&slow, || self.0.clear());
    }
}
