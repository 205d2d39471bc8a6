//! The `netlink` surface, against strace and against messages that are known.

use std::{collections::BTreeMap, fs};

use nix::sched::{CloneFlags, unshare};
use observatory_core::model::{GapKind, Surface};

use super::rows::{any, detail, record, total};
use crate::support::{Scratch, subject};

const NETLINK: [&str; 2] = ["--surfaces", "netlink"];
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const FLOODED_TYPES: u16 = 5000;

const COMMANDS: &str = "
    nft 'add table ip t; add chain ip t c; add rule ip t c accept; add rule ip t c drop' &&
    tc qdisc add dev lo root handle 1: htb &&
    tc class add dev lo parent 1: classid 1:1 htb rate 1mbit &&
    tc qdisc del dev lo root";

pub fn netlink_messages_are_those_that_strace_decodes() {
    let scratch = Scratch::new();
    let strace = "unshare --net strace -f -v -s 999 -o strace.txt -e trace=sendmsg,sendto sh -c";
    let command = Vec::from_iter(strace.split(' ').chain([COMMANDS]));
    let (output, run) = scratch.record(&NETLINK, &command);
    output.exits(0);

    let mut theirs = BTreeMap::<String, u64>::new();
    for rest in fs::read_to_string(scratch.path("strace.txt")).unwrap().split("nlmsg_type=").skip(1)
    {
        // As in `NFNL_SUBSYS_NFTABLES<<8|NFT_MSG_NEWRULE,`.
        let name = rest.split(',').next().unwrap().rsplit('|').next().unwrap();
        // strace cannot tell a socket's protocol before its first message has bound it.
        let name = if name.starts_with("0xa10 ") { "NFT_MSG_GETGEN" } else { name };
        *theirs.entry(name.to_owned()).or_default() += 1;
    }
    let mut ours = BTreeMap::<String, u64>::new();
    for (row, count) in run.rows().filter(|(row, _)| row.surface == Surface::Netlink) {
        if ["nft", "tc"].contains(&&*row.role) {
            *ours.entry(row.name.to_string()).or_default() += count;
        }
    }
    assert_eq!(ours, theirs);
    assert_eq!(ours["NFT_MSG_NEWRULE"], 2);
    assert_eq!(total(&run, Surface::Netlink, "RTM_NEWQDISC", detail("NETLINK_ROUTE/htb")), 1);
}

/// A message that asks for nothing, so that the kernel only reads its header.
fn message(kind: u16, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(16 + body.len()).unwrap();
    [&length.to_le_bytes()[..], &kind.to_le_bytes(), &[0; 10], body].concat()
}

fn attribute(kind: u16, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + body.len()).unwrap();
    [&length.to_le_bytes()[..], &kind.to_le_bytes(), body].concat()
}

/// Sends with `write`, which no list of socket calls would catch.
fn send(protocol: i32, bytes: &[u8]) {
    // SAFETY: the kernel only reads `bytes`, within their length.
    let sent = unsafe {
        let socket = libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, protocol);
        libc::write(socket, bytes.as_ptr().cast(), bytes.len())
    };
    assert_eq!(sent, bytes.len().cast_signed());
}

pub fn odd_messages(_: &[String]) {
    const IFLA_LINKINFO: u16 = 18;
    const CONTROLLER: u16 = 16;
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let link = |info: &[u8]| {
        message(RTM_NEWLINK, &[&[0; 16], &attribute(IFLA_LINKINFO, info)[..]].concat())
    };
    let whole = message(RTM_GETLINK, &[0; 16]);
    send(libc::NETLINK_ROUTE, &[&whole[..], &whole, &whole[..20]].concat());
    send(libc::NETLINK_ROUTE, &link(&attribute(1, b"\x1b[2Jveth")));
    // The inner attribute claims to be longer than the one around it.
    send(libc::NETLINK_ROUTE, &link(&attribute(1, b"far too long")[..8]));
    send(libc::NETLINK_GENERIC, &message(CONTROLLER, &[3, 0, 0, 0]));
}

pub fn netlink_messages_may_be_cut_nested_or_generic() {
    let run = record(&NETLINK, "odd-messages", &[]);
    let count = |name, wanted| total(&run, Surface::Netlink, name, detail(wanted));
    assert_eq!(count("RTM_GETLINK", "NETLINK_ROUTE"), 2);
    assert_eq!(count("(malformed)", "NETLINK_ROUTE"), 1);
    assert_eq!(count("RTM_NEWLINK", r"NETLINK_ROUTE/\x1b[2Jveth"), 1);
    assert_eq!(count("RTM_NEWLINK", "NETLINK_ROUTE"), 1);
    assert_eq!(count("nlctrl", "NETLINK_GENERIC/command_3"), 1);
}

pub fn many_types(_: &[String]) {
    let flood = (0..FLOODED_TYPES).flat_map(|index| message(1000 + index, &[]));
    send(libc::NETLINK_ROUTE, &Vec::from_iter(flood));
    send(libc::NETLINK_ROUTE, &message(RTM_GETLINK, &[0; 16]));
}

pub fn a_flood_of_netlink_types_loses_names_but_no_message() {
    let (output, run) = Scratch::new().record(&NETLINK, &subject("many-types", &[]));
    output.exits(0);
    let rows = Vec::from_iter(run.rows().filter(|(row, _)| row.surface == Surface::Netlink));
    assert_eq!(rows.iter().map(|(_, count)| count).sum::<u64>(), u64::from(FLOODED_TYPES) + 1);
    assert!(rows.len() < usize::from(FLOODED_TYPES) / 2, "{}", rows.len());
    assert_eq!(total(&run, Surface::Netlink, "RTM_GETLINK", any), 1);
    let gaps = Vec::from_iter(run.gaps().map(|gap| (gap.kind, gap.surface)));
    assert_eq!(gaps, [(GapKind::LostDetail, Some(Surface::Netlink))]);
}
