//! Closes links in the background, and out of the way of the next recorder.
//!
//! The kernel waits for grace periods as it removes any link but a raw tracepoint's: seconds, for all
//! of them. So a child closes them, and nobody waits for it. But the kernel waits with the locks held
//! that a new link needs. So a recorder locks the root of tracefs while it starts, and the child
//! pauses for that. Only root can open that folder, and it is the same in every namespace.
//!
//! Recorders can then come faster than the kernel removes their links, and a tracepoint has room for
//! only 64 programs. So each child locks one of the first few bytes of that folder, and a recorder
//! that finds them all taken waits.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    thread,
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::wait::waitpid,
    unistd::{ForkResult, fork},
};

use crate::bpf::AttachPlan;

/// After that the child goes on regardless.
const MAX_PAUSES: u32 = 3;
/// On the whole host. An LSM hook has room for 38 programs.
const MAX_CHILDREN: i64 = 20;
/// How long to wait for one of them to end. It may have been stopped.
const PATIENCE: Duration = Duration::from_secs(20);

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
        let byte = self.0.as_ref().and_then(|lock| wait_for_free_byte(lock, PATIENCE));
        // SAFETY: the child makes only plain syscalls, and never returns.
        match unsafe { fork() } {
            Ok(ForkResult::Child) => {
                close_all_but(&kept);
                if let Some((lock, byte)) = self.0.as_ref().zip(byte) {
                    let _ = fcntl(lock, FcntlArg::F_SETLK(&byte_lock(libc::F_RDLCK, byte)));
                }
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

fn byte_lock(kind: libc::c_int, byte: i64) -> libc::flock {
    let l_type = kind.try_into().unwrap_or_default();
    libc::flock { l_type, l_whence: 0, l_start: byte, l_len: 1, l_pid: 0 }
}

/// A folder takes only shared locks, so two children may by chance get the same byte.
fn wait_for_free_byte(lock: &File, patience: Duration) -> Option<i64> {
    let is_free = |&byte: &i64| {
        let mut holder = byte_lock(libc::F_WRLCK, byte);
        fcntl(lock, FcntlArg::F_GETLK(&mut holder)).is_err()
            || libc::c_int::from(holder.l_type) == libc::F_UNLCK
    };
    let began = Instant::now();
    loop {
        match (0..MAX_CHILDREN).find(is_free) {
            None if began.elapsed() < patience => thread::sleep(Duration::from_millis(20)),
            byte => return byte,
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorder_waits_while_too_many_children_are_closing_links() {
        let folder = tempfile::tempdir().unwrap();
        let open = || File::open(folder.path()).unwrap();
        let child = |_| {
            let lock = open();
            let byte = wait_for_free_byte(&lock, Duration::ZERO).unwrap();
            fcntl(&lock, FcntlArg::F_OFD_SETLK(&byte_lock(libc::F_RDLCK, byte))).unwrap();
            lock
        };
        let mut children = Vec::from_iter((0..MAX_CHILDREN).map(child));
        assert_eq!(wait_for_free_byte(&open(), Duration::ZERO), None);
        let waiter = open();
        let waiter = thread::spawn(move || wait_for_free_byte(&waiter, PATIENCE));
        children.remove(7);
        assert_eq!(waiter.join().unwrap(), Some(7));
    }
}
