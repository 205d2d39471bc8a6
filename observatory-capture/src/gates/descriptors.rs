//! The kinds of descriptor that a task has open, as interfaces.toml names them.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use crate::host::process;

const MAX_DESCRIPTORS: usize = 8192;
/// The start of the name of a file that has no path.
const ANONYMOUS: [(&str, &str); 5] = [
    ("[io_uring]", "io_uring"),
    ("[userfaultfd]", "userfaultfd"),
    ("[perf_event]", "perf_event"),
    ("bpf", "bpf"),
    ("kvm", "kvm"),
];
/// The start of the kernel's name for a socket's protocol.
const SOCKETS: [(&str, &str); 20] = [
    ("TCP", "inet"),
    ("UDP", "inet"),
    ("RAW", "inet"),
    ("PING", "inet"),
    ("MPTCP", "inet"),
    ("MPTCP", "mptcp"),
    ("SCTP", "sctp"),
    ("PACKET", "packet"),
    ("ALG", "alg"),
    ("AF_VSOCK", "vsock"),
    ("KEY", "key"),
    ("XDP", "xdp"),
    ("CAN", "can"),
    ("RDS", "rds"),
    ("RXRPC", "rxrpc"),
    ("SMC", "smc"),
    ("TIPC", "tipc"),
    ("HCI", "bluetooth"),
    ("L2CAP", "bluetooth"),
    ("RFCOMM", "bluetooth"),
];
const NETLINK: [(&str, &str); 3] =
    [("0", "netlink_route"), ("6", "netlink_xfrm"), ("12", "netlink_netfilter")];

/// Reading it touches no file system that the task could make hang.
#[derive(Default)]
pub(super) struct Descriptors {
    pub kinds: BTreeSet<&'static str>,
    /// Those whose path looks like a device's: that path, and the descriptor's link in /proc.
    pub nodes: BTreeSet<(PathBuf, PathBuf)>,
}

impl Descriptors {
    pub(super) fn of(tid: u32) -> Self {
        let (mut all, mut netlink) = (Self::default(), None);
        let entries = fs::read_dir(process::path(tid, "fd")).into_iter().flatten().flatten();
        for link in entries.take(MAX_DESCRIPTORS).map(|entry| entry.path()) {
            let Ok(target) = fs::read_link(&link) else { continue };
            let text = target.to_string_lossy();
            let starting = |table: &[(&str, &'static str)], name: &str| {
                Vec::from_iter(table.iter().filter(|it| name.starts_with(it.0)).map(|it| it.1))
            };
            if let Some(name) = text.strip_prefix("anon_inode:") {
                all.kinds.extend(starting(&ANONYMOUS, name));
            } else if let Some(inode) = text.strip_prefix("socket:[") {
                match protocol(&link).unwrap_or_default().as_str() {
                    "NETLINK" => {
                        let known = netlink
                            .get_or_insert_with(|| netlink_protocols(tid))
                            .get(inode.trim_end_matches(']'));
                        // One that is not bound yet is not listed, and may be any.
                        all.kinds.extend(
                            NETLINK
                                .iter()
                                .filter(|it| known.is_none_or(|known| known == it.0))
                                .map(|it| it.1),
                        );
                    }
                    name => all.kinds.extend(starting(&SOCKETS, name)),
                }
            } else if text.contains("/dev/") {
                all.nodes.insert((target, link));
            }
        }
        all
    }
}

fn protocol(link: &Path) -> Option<String> {
    let mut name = [0; 32];
    let length = rustix::fs::getxattr(link, "system.sockprotoname", &mut name).ok()?;
    Some(String::from_utf8_lossy(&name[..length]).trim_end_matches('\0').to_owned())
}

/// By the socket's inode.
fn netlink_protocols(tid: u32) -> HashMap<String, String> {
    let table = fs::read_to_string(process::path(tid, "net/netlink")).unwrap_or_default();
    let entry = |line: &str| {
        let mut fields = line.split_whitespace();
        let protocol = fields.nth(1)?;
        Some((fields.last()?.to_owned(), protocol.to_owned()))
    };
    table.lines().filter_map(entry).collect()
}
