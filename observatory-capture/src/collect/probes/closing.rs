//! Closes links in the background, and out of the way of the next recorder.
//!
//! The kernel waits for grace periods as it removes any link but a raw tracepoint's: seconds, for all
//! of them. So a child closes them, and nobody waits for it. But the kernel waits with the locks held
//! that a new link needs. So a recorder locks the root of tracefs while it starts, and the child
//! pauses for that. Only root can open that folder, and it is the same in every namespace.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    thread,
};

use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, fork},
};

use crate::bpf::AttachPlan;

/// After that the child goes on regardless, since a hook has room for only a few dozen programs.
const MAX_PAUSES: u32 = 3;

fn open_lock(plan: &AttachPlan) -> Option<File> {
    File::open(plan.tracefs.as_ref()?.root()).ok()
}

/// While it lives, no recorder that has ended begins to close a link.
pub(crate) struct Starting(Option<File>);

impl Starting {
    pub(crate) fn new(plan: &AttachPlan) -> Self {
        Self(open_lock(plan).filter(|lock| lock.lock_shared().is_ok()))
    }
}

impl Drop for Starting {
    /// A child of ours may have a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(File::unlock);
    }
}

pub(super) struct Closer(Option<File>);

impl Closer {
    pub(super) fn new(plan: &AttachPlan) -> Self {
        Self(open_lock(plan))
    }

    /// `close_ours` must close this process's own copies of the links.
    pub(super) fn close_later(&self, links: &[RawFd], close_ours: impl FnOnce()) {
        if links.is_empty() {
            return;
        }
        let Ok((closed, closing)) = io::pipe() else { return };
        let others = [closed.as_raw_fd()].into_iter().chain(self.0.as_ref().map(File::as_raw_fd));
        let mut kept = Vec::from_iter(links.iter().copied().chain(others).map(i32::cast_unsigned));
        kept.sort_unstable();
        // SAFETY: the child makes only plain syscalls, and never returns.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                close_all_but(&kept);
                self.close_in_turn(links, closed.as_fd())
            }
            Ok(ForkResult::Parent { child }) => {
                close_ours();
                drop(closing);
                let _ = thread::Builder::new().spawn(move || waitpid(child, None));
            }
            Err(_) => {}
        }
    }

    /// Begins once the parent has `closed` its copies.
    fn close_in_turn(&self, links: &[RawFd], closed: BorrowedFd) -> ! {
        let _ = nix::unistd::read(closed, &mut [0]);
        let mut pauses = 0;
        for &link in links {
            if let Some(lock) = self.0.as_ref().filter(|_| pauses < MAX_PAUSES) {
                if lock.try_lock().is_err() {
                    pauses += 1;
                    let _ = lock.lock();
                }
                let _ = lock.unlock();
            }
            // SAFETY: this process never uses the descriptor again.
            unsafe { libc::close(link) };
        }
        // SAFETY: unlike `exit`, it runs nothing of the parent's.
        unsafe { libc::_exit(0) }
    }
}

/// So that no lock or pipe of the parent's waits for the child. `kept` is sorted.
fn close_all_but(kept: &[u32]) {
    let mut first = 0;
    for &next_kept in kept.iter().chain(&[u32::MAX]) {
        if first < next_kept {
            // SAFETY: this process never uses those descriptors again.
            unsafe { libc::syscall(libc::SYS_close_range, first, next_kept - 1, 0) };
        }
        first = next_kept.saturating_add(1);
    }
}
