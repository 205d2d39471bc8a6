//! The programs that we attach without aya, and a quick way to let go of them.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    thread,
};

use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, fork},
};
use observatory_core::model::Surface;

use crate::kernel::collect::programs::Attached;

pub struct Link {
    pub surface: Surface,
    pub target: String,
    pub attached: Attached,
}

#[derive(Default)]
pub struct Links(pub Vec<Link>);

impl Links {
    pub fn programs(&self) -> impl Iterator<Item = (Surface, &str, BorrowedFd<'_>)> {
        self.0
            .iter()
            .map(|link| (link.surface, link.target.as_str(), link.attached.program.as_fd()))
    }
}

impl Drop for Links {
    /// The kernel waits for grace periods as it removes each link: seconds, for all of them. So a
    /// child closes them last, and nobody waits for it.
    fn drop(&mut self) {
        let Ok((closed, closing)) = io::pipe() else { return };
        let mut kept: Vec<u32> =
            self.0.iter().map(|link| link.attached.link.as_raw_fd().cast_unsigned()).collect();
        if kept.is_empty() {
            return;
        }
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
