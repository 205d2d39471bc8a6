//! The probes that are one or two plain syscalls.

use std::{os::fd::AsRawFd, ptr::null};

use nix::{
    errno::Errno,
    mount::MsFlags,
    sched::{CloneFlags, unshare},
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd::{ForkResult, close, fork, pause, pipe, write},
};

use super::outcome::Outcome;

const NULL: *const u8 = null();

pub fn userfaultfd() -> Outcome {
    const UFFD_USER_MODE_ONLY: i64 = 1;
    // SAFETY: the call takes no pointer.
    let create = |flags: i64| unsafe { syscall!(SYS_userfaultfd, flags) };
    match create(0) {
        Ok(_) => Ok(Some("kernel-mode faults too")),
        Err(Errno::EPERM) => create(UFFD_USER_MODE_ONLY).map(|_| Some("user-mode faults only")),
        Err(errno) => Err(errno),
    }
}

/// Asks for the quota format of no device.
pub fn quotactl() -> Outcome {
    let command = libc::QCMD(libc::Q_GETFMT, libc::USRQUOTA);
    let mut format = 0_u32;
    // SAFETY: `format` is as large as the answer.
    unsafe { syscall!(SYS_quotactl, command, NULL, 0, &raw mut format) }.map(|_| None)
}

pub fn bpf() -> Outcome {
    const BPF_MAP_CREATE: i64 = 0;
    const BPF_MAP_TYPE_ARRAY: u32 = 2;
    let (key_size, value_size, entries) = (4, 4, 1);
    let map = [BPF_MAP_TYPE_ARRAY, key_size, value_size, entries];
    // SAFETY: the length is that of `map`.
    unsafe { syscall!(SYS_bpf, BPF_MAP_CREATE, map.as_ptr(), size_of_val(&map)) }.map(|_| None)
}

pub fn perf_event() -> Outcome {
    const PERF_TYPE_SOFTWARE: u32 = 1;
    const DISABLED_AND_USER_ONLY: u32 = 1 | 1 << 5 | 1 << 6;
    // The first version of `perf_event_attr`; a config of 0 is the CPU clock.
    let mut attributes = [0_u32; 16];
    (attributes[0], attributes[1]) = (PERF_TYPE_SOFTWARE, 64);
    attributes[10] = DISABLED_AND_USER_ONLY;
    let (this_task, any_cpu, no_group) = (0, -1, -1);
    // SAFETY: `attributes` is as long as it says.
    unsafe {
        syscall!(SYS_perf_event_open, attributes.as_mut_ptr(), this_task, any_cpu, no_group, 0_u64)
    }
    .map(|_| None)
}

pub fn keyring() -> Outcome {
    let (kind, name, payload) = (c"user".as_ptr(), c"observatory".as_ptr(), c"x".as_ptr());
    // SAFETY: the strings end in NUL, and the payload has its one byte.
    unsafe { syscall!(SYS_add_key, kind, name, payload, 1_usize, libc::KEY_SPEC_PROCESS_KEYRING) }
        .map(|_| None)
}

pub fn userns() -> Outcome {
    unshare(CloneFlags::CLONE_NEWUSER).map(|()| None)
}

pub fn mount() -> Outcome {
    let mounted = mount_in_private();
    // SAFETY: the name ends in NUL.
    let opened = unsafe { syscall!(SYS_fsopen, c"tmpfs".as_ptr(), 0) };
    match (mounted, opened) {
        (Ok(()), Ok(_)) => Ok(None),
        (Ok(()), Err(_)) => Ok(Some("mount, but not fsopen")),
        (Err(_), Ok(_)) => Ok(Some("fsopen, but not mount")),
        (Err(errno), Err(_)) => Err(errno),
    }
}

/// It mounts only once nothing can spread to another namespace.
fn mount_in_private() -> nix::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    nix::mount::mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    nix::mount::mount(Some("tmpfs"), ".", Some("tmpfs"), MsFlags::empty(), NONE)
}

pub fn ptrace() -> Outcome {
    // SAFETY: a probe's process has one thread.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        // If the tracer is killed, its result must not wait for this copy of the pipe to close.
        (3..16).for_each(|fd| _ = close(fd));
        let _ = set_pdeathsig(Signal::SIGKILL);
        loop {
            pause();
        }
    };
    // SAFETY: this request takes no pointer.
    let attached = unsafe { syscall!(SYS_ptrace, libc::PTRACE_ATTACH, child.as_raw(), NULL, NULL) };
    let stopped = attached.and_then(|_| waitpid(child, None));
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    stopped.map(|_| None)
}

/// With no file there is nothing to load; the errno tells whether it would have been allowed.
pub fn module() -> Outcome {
    // SAFETY: the parameters end in NUL.
    unsafe { syscall!(SYS_finit_module, -1, c"".as_ptr(), 0) }.map(|_| None)
}

pub fn splice() -> Outcome {
    let ((source, feed), (_drain, sink)) = (pipe()?, pipe()?);
    write(&feed, b"x")?;
    let (from, to) = (source.as_raw_fd(), sink.as_raw_fd());
    // SAFETY: pipes take no offsets.
    unsafe { syscall!(SYS_splice, from, NULL, to, NULL, 1_usize, 0) }.map(|_| None)
}

pub fn sysv_msg() -> Outcome {
    // SAFETY: neither call reads memory with these arguments.
    unsafe {
        let queue = syscall!(SYS_msgget, libc::IPC_PRIVATE, 0o600)?;
        syscall!(SYS_msgctl, queue, libc::IPC_RMID, NULL).map(|_| None)
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn modify_ldt() -> Outcome {
    Err(Errno::ENOSYS)
}

/// Reads the table, which is empty.
#[cfg(target_arch = "x86_64")]
pub fn modify_ldt() -> Outcome {
    let mut entry = [0_u8; 8];
    // SAFETY: the length is that of `entry`.
    let result = unsafe { syscall!(SYS_modify_ldt, 0, entry.as_mut_ptr(), entry.len()) }?;
    // Alone among syscalls, it returns its errno in the low 32 bits.
    match u32::try_from(result).map(u32::cast_signed) {
        Ok(negative @ ..0) => Err(Errno::from_raw(-negative)),
        _ => Ok(None),
    }
}
