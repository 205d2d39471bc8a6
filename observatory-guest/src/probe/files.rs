//! The probes that go through a file: device nodes, handles, and checks of permission alone.

use std::{
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileTypeExt,
    },
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, open},
    sys::stat::Mode,
    unistd::{AccessFlags, access},
};

use super::outcome::Outcome;

pub const KVM: &str = "/dev/kvm";
pub const FUSE: &str = "/dev/fuse";
pub const TUN: &str = "/dev/net/tun";

const RUNTIME_SOCKETS: [&str; 6] = [
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/podman/podman.sock",
    "/run/k3s/containerd/containerd.sock",
];

fn open_device(node: &str) -> nix::Result<OwnedFd> {
    open(node, OFlag::O_RDWR, Mode::empty())
}

pub fn kvm() -> Outcome {
    const KVM_CREATE_VM: u64 = 0xae01;
    let device = open_device(KVM)?;
    // SAFETY: this command takes no pointer.
    unsafe { syscall!(SYS_ioctl, device.as_raw_fd(), KVM_CREATE_VM, 0_u64) }.map(|_| None)
}

pub fn fuse() -> Outcome {
    open_device(FUSE).map(|_| None)
}

/// It makes no interface.
pub fn tun() -> Outcome {
    open_device(TUN).map(|_| None)
}

/// Reopens the current folder.
pub fn open_by_handle() -> Outcome {
    const ROOM: u32 = 128;
    // A `file_handle`: the room for the handle, its type, and the handle.
    let mut handle = [0_u32; 2 + ROOM as usize / 4];
    handle[0] = ROOM;
    let (handle, mut mount_id, here) = (handle.as_mut_ptr(), 0_i32, libc::AT_FDCWD);
    // SAFETY: the handle has the room that it states, and the name ends in NUL.
    unsafe {
        syscall!(SYS_name_to_handle_at, here, c".".as_ptr(), handle, &raw mut mount_id, 0)?;
        syscall!(SYS_open_by_handle_at, here, handle, libc::O_RDONLY).map(|_| None)
    }
}

pub fn core_pattern() -> Outcome {
    permitted(["/proc/sys/kernel/core_pattern"], AccessFlags::W_OK)
}

pub fn block_device() -> Outcome {
    let nodes = fs::read_dir("/dev").into_iter().flatten().flatten();
    let disks = nodes.filter(|node| node.file_type().is_ok_and(|kind| kind.is_block_device()));
    permitted(disks.map(|disk| disk.path()), AccessFlags::R_OK)
}

pub fn runtime_socket() -> Outcome {
    permitted(RUNTIME_SOCKETS, AccessFlags::W_OK)
}

/// Whether any of the paths could be opened so. None is opened.
fn permitted(paths: impl IntoIterator<Item = impl AsRef<Path>>, how: AccessFlags) -> Outcome {
    let mut refusal = Errno::ENOENT;
    for path in paths {
        match access(path.as_ref(), how) {
            Ok(()) => return Ok(None),
            Err(Errno::ENOENT) => {}
            Err(errno) => refusal = errno,
        }
    }
    Err(refusal)
}
