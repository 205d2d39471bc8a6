//! The probes that open a socket. None is bound, connected or sent anywhere but to the kernel.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{AF_NETLINK, SOCK_RAW};
use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv, send},
};

use super::outcome::Outcome;

fn open(family: i32, kind: i32, protocol: i32) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and the new descriptor goes to one owner.
    unsafe {
        Errno::result(libc::socket(family, kind, protocol)).map(|fd| OwnedFd::from_raw_fd(fd))
    }
}

pub fn af_packet() -> Outcome {
    open(libc::AF_PACKET, SOCK_RAW, 0).map(|_| None)
}

pub fn af_alg() -> Outcome {
    open(libc::AF_ALG, libc::SOCK_SEQPACKET, 0).map(|_| None)
}

pub fn af_vsock() -> Outcome {
    open(libc::AF_VSOCK, libc::SOCK_STREAM, 0).map(|_| None)
}

pub fn xfrm() -> Outcome {
    open(AF_NETLINK, SOCK_RAW, libc::NETLINK_XFRM).map(|_| None)
}

pub fn rtnetlink() -> Outcome {
    open(AF_NETLINK, SOCK_RAW, libc::NETLINK_ROUTE).map(|_| None)
}

/// Asks for the generation of the ruleset.
pub fn nf_tables() -> Outcome {
    // Netlink messages as 32-bit words: length, type and flags, sequence, port, then the body.
    const GET_GENERATION: i32 = libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETGEN;
    let request = [20, GET_GENERATION | libc::NLM_F_REQUEST << 16, 1, 0, 0];
    let socket = open(AF_NETLINK, SOCK_RAW, libc::NETLINK_NETFILTER)?;
    send(socket.as_raw_fd(), request.map(i32::to_le_bytes).as_flattened(), MsgFlags::empty())?;
    let mut reply = [[0; 4]; 64];
    recv(socket.as_raw_fd(), reply.as_flattened_mut(), MsgFlags::empty())?;
    match reply.map(i32::from_le_bytes) {
        [_, kind, _, _, error, ..] if kind & 0xffff == libc::NLMSG_ERROR => {
            Err(Errno::from_raw(-error))
        }
        _ => Ok(None),
    }
}
