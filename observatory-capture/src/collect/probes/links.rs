//! The programs that are attached, and a quick way to let go of them.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    thread,
};

use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, fork},
};
use observatory_core::model::{Gap, GapKind, Surface};

use crate::{
    bpf::{Attached, recursion_misses},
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

#[derive(Default)]
pub(crate) struct Links(pub Vec<Link>);

impl Links {
    pub(crate) fn has(&self, kind: ProbeKind) -> bool {
        self.0.iter().any(|link| link.kind == kind)
    }

    /// Takes out the links of one kind.
    pub(crate) fn take(&mut self, kind: ProbeKind) -> Self {
        Self(self.0.extract_if(.., |link| link.kind == kind).collect())
    }
}

impl Drop for Links {
    /// The kernel waits for grace periods as it removes any link but a raw tracepoint's: seconds, for
    /// all of them. So a child closes them last, and nobody waits for it.
    fn drop(&mut self) {
        let slow = self.0.iter().filter_map(|link| link.attached.slow_link());
        let mut kept: Vec<u32> = slow.map(|link| link.as_raw_fd().cast_unsigned()).collect();
        if kept.is_empty() {
            return;
        }
        let Ok((closed, closing)) = io::pipe() else { return };
        kept.push(closed.as_raw_fd().cast_unsigned());
        kept.sort_unstable();
        // SAFETY: the child makes only plain syscalls, and never returns.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => outlive_parents_copies(&kept, closed.as_fd()),
            Ok(ForkResult::Parent { child }) => {
                self.0.clear();
                drop(closing);
                let _ = thread::Builder::new().spawn(move || waitpid(child, None));
            }
            Err(_) => {}
        }
    }
}

/// Closes all but `kept`, so that no lock or pipe of the parent's waits for us; then waits and exits.
fn outlive_parents_copies(kept: &[u32], closed: BorrowedFd) -> ! {
    let mut first = 0;
    for &next_kept in kept.iter().chain(&[u32::MAX]) {
        if first < next_kept {
            // SAFETY: this process never uses those descriptors again.
            unsafe { libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0) };
        }
        first = next_kept.saturating_add(1);
    }
    let _ = nix::unistd::read(closed, &mut [0]);
    // SAFETY: unlike `exit`, it runs nothing of the parent's.
    unsafe { libc::_exit(0) }
}
