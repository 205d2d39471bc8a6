//! Asks whether an interface is open: a probe creates the object, and its process then exits.
//!
//! Each runs in a child of its own, so that a kill or a hang is a result.

/// Makes a raw syscall. The caller vouches for its arguments.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)*) => {
        nix::errno::Errno::result(libc::syscall(libc::$number $(, $argument)*))
    };
}

mod calls;
mod files;
mod io_uring;
mod outcome;
mod sockets;

use std::{
    io::{self, Read, Write},
    os::fd::AsFd,
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, setrlimit},
        signal::{Signal, kill, killpg},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, fork, setpgid},
};
use observatory_common::protocol::ProbeResult;
use outcome::Outcome;

/// When a probe could make the kernel load a module.
#[derive(Clone, Copy)]
enum Loads {
    Never,
    Always,
    /// Only by opening this device node, if it is there.
    Through(&'static str),
}

fn find(name: &str) -> Option<(fn() -> Outcome, Loads)> {
    use Loads::{Always, Never, Through};
    Some(match name {
        "io_uring" => (io_uring::no_op, Never),
        "userfaultfd" => (calls::userfaultfd, Never),
        "quotactl" => (calls::quotactl, Never),
        "bpf" => (calls::bpf, Never),
        "perf_event" => (calls::perf_event, Never),
        "keyring" => (calls::keyring, Never),
        "userns" => (calls::userns, Never),
        "mount" => (calls::mount, Never),
        "nf_tables" => (sockets::nf_tables, Always),
        "af_packet" => (sockets::af_packet, Always),
        "ptrace" => (calls::ptrace, Never),
        "open_by_handle" => (files::open_by_handle, Never),
        "module" => (calls::module, Never),
        "kvm" => (files::kvm, Through(files::KVM)),
        "af_alg" => (sockets::af_alg, Always),
        "af_vsock" => (sockets::af_vsock, Always),
        "xfrm" => (sockets::xfrm, Always),
        "rtnetlink" => (sockets::rtnetlink, Never),
        "fuse" => (files::fuse, Through(files::FUSE)),
        "tun" => (files::tun, Through(files::TUN)),
        "splice" => (calls::splice, Never),
        "sysv_msg" => (calls::sysv_msg, Never),
        "modify_ldt" => (calls::modify_ldt, Never),
        "core_pattern" => (files::core_pattern, Never),
        "block_device" => (files::block_device, Never),
        "runtime_socket" => (files::runtime_socket, Never),
        _ => return None,
    })
}

/// Runs one probe. If `cautious`, one that could make the kernel load a module is skipped.
///
/// An error means that there was no probe, as when no child could be made.
pub fn run(name: &str, cautious: bool, patience: Duration) -> io::Result<ProbeResult> {
    let (probe, loads) = find(name).ok_or(io::ErrorKind::InvalidInput)?;
    let could_load = || match loads {
        Loads::Never => false,
        Loads::Always => true,
        Loads::Through(node) => std::path::Path::new(node).exists(),
    };
    if cautious && could_load() {
        return Ok(ProbeResult::Skipped);
    }
    in_child(probe, patience)
}

fn in_child(probe: fn() -> Outcome, patience: Duration) -> io::Result<ProbeResult> {
    let (mut reader, mut writer) = io::pipe()?;
    // SAFETY: the agent has one thread here, so the child may do anything.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
        // A limit of one byte also keeps a killed probe from the host's core dump handler.
        let _ = setrlimit(Resource::RLIMIT_CORE, 1, 1);
        let result = match probe() {
            Ok(note) => ProbeResult::Ok { note: note.map(str::to_owned) },
            Err(errno) => ProbeResult::Errno(errno as i32),
        };
        let _ = writer.write_all(&serde_json::to_vec(&result).unwrap_or_default());
        // SAFETY: it ends the process, with none of the parent's clean-up.
        unsafe { libc::_exit(0) }
    };
    drop(writer);
    let limit = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
    let hung = poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], limit) == Ok(0);
    let mut report = [0; 512];
    let length = if hung { 0 } else { reader.read(&mut report)? };
    if hung {
        let _ = killpg(child, Signal::SIGKILL).or_else(|_| kill(child, Signal::SIGKILL));
    }
    Ok(match (serde_json::from_slice(&report[..length]), waitpid(child, None)?) {
        (Ok(result), _) => result,
        _ if hung => ProbeResult::Timeout,
        (_, WaitStatus::Signaled(_, signal, _)) => ProbeResult::Killed { signal: signal as i32 },
        _ => return Err(Errno::EIO.into()),
    })
}

#[cfg(test)]
mod tests {
    use observatory_common::protocol::PROBES;

    use super::*;

    #[test]
    fn every_named_probe_exists() {
        assert_eq!(PROBES.iter().find(|name| find(name).is_none()), None);
    }

    #[test]
    fn a_hang_is_a_result() {
        let hang = || loop {
            nix::unistd::pause();
        };
        assert_eq!(in_child(hang, Duration::from_millis(50)).unwrap(), ProbeResult::Timeout);
    }
}
