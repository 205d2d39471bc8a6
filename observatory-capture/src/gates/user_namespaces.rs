//! Whether the user namespaces around a task let it make another, as `bwrap --disable-userns` does not.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
};

use nix::{
    fcntl::{OFlag, open},
    sched::{CloneFlags, setns},
    sys::{stat::Mode, wait::waitpid},
    unistd::{ForkResult, fork, read, write},
};

use crate::host::process;

const NS_GET_PARENT: libc::Ioctl = 0xb702;
/// A task may have nested many namespaces, but a runtime's limit is in one of the nearest.
const MAX_LEVELS: u64 = 3;

/// `may_raise_own` says that the task has CAP_SYS_RESOURCE in its own namespace.
pub(super) fn are_used_up(tid: u32, may_raise_own: bool) -> bool {
    let ours = process::namespace("self", "user").map(u64::from);
    let namespaces = std::iter::successors(File::open(process::path(tid, "ns/user")).ok(), parent);
    let inner = namespaces.take_while(|it| it.metadata().is_ok_and(|it| Some(it.ino()) != ours));
    // Each namespace between the task and an outer one counts against the outer one's limit.
    let mut levels = (0..MAX_LEVELS).zip(inner).skip(may_raise_own.into());
    levels.any(|(used, namespace)| limit(&namespace).is_some_and(|limit| limit <= used))
}

fn parent(namespace: &File) -> Option<File> {
    // SAFETY: this request takes no pointer.
    let descriptor = unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_PARENT) };
    // SAFETY: the descriptor is new, and ours alone.
    (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })
}

/// The sysctl shows the value of its reader's namespace, and only a process with one thread can join one.
fn limit(namespace: &File) -> Option<u64> {
    let (mut answer, writer) = io::pipe().ok()?;
    // SAFETY: the child makes only syscalls.
    let ForkResult::Parent { child } = (unsafe { fork() }).ok()? else {
        let mut digits = [0; 24];
        let _ = setns(namespace.as_fd(), CloneFlags::CLONE_NEWUSER)
            .and_then(|()| {
                open(c"/proc/sys/user/max_user_namespaces", OFlag::O_RDONLY, Mode::empty())
            })
            .and_then(|file| read(file, &mut digits));
        let _ = write(&writer, &digits);
        // SAFETY: it ends the process, with none of the parent's clean-up.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let mut digits = [0; 24];
    let is_read = answer.read_exact(&mut digits).is_ok();
    let _ = waitpid(child, None);
    str::from_utf8(&digits).ok().filter(|_| is_read)?.trim_end_matches(['\n', '\0']).parse().ok()
}
