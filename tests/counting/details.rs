//! The argument that picks the kernel code.

use std::collections::BTreeMap;

use libc::*;
use observatory_core::model::{GapKind, Mode, Outcome};

use crate::support::{
    Scratch, Trial,
    arch::{COMPAT, last_call_32_bit},
    expect::{MODES, assert_calls, assert_gaps, flags, record, scaled, seen_as, syscalls, total},
    raw,
    raw::{NOISE, call},
    subject,
};

const IOCTL_32_BIT: i64 = 54;
const KVM_RUN: i64 = 0xae80;
/// No socket is made with this in its type, and so no module is loaded for one.
const BAD_SOCKET_FLAG: c_int = 0x100;
/// The kernel refuses this pair, so no task is made.
const BAD_CLONE: c_int = CLONE_NEWUSER | CLONE_FS;
const CLONE_ARGS: [u64; 8] = [BAD_CLONE as u64, 0, 0, 0, 0, 0, 0, 0];

pub fn tests() -> Vec<Trial> {
    trials![
        each_kind_is_named_whatever_is_in_the_upper_bits,
        clone3_flags_in_an_untouched_page_are_read_or_are_a_gap,
        a_flood_of_ioctls_changes_no_total_and_hides_no_call,
    ]
}

/// Harmless calls, each with the name and detail that it must get.
fn cases() -> Vec<(i64, [i64; 3], &'static str)> {
    let int = |value: c_int| NOISE | i64::from(value.cast_unsigned());
    let ioctl = |command: i64, name| (SYS_ioctl, [-1, NOISE | command, 0], name);
    let netfilter = [int(AF_NETLINK), int(SOCK_RAW | BAD_SOCKET_FLAG), int(NETLINK_NETFILTER)];
    let unix = [int(AF_UNIX), int(SOCK_DGRAM | SOCK_CLOEXEC | BAD_SOCKET_FLAG), int(0)];
    vec![
        ioctl(KVM_RUN, "ioctl KVM_RUN"),
        ioctl(0xaf01, "ioctl VHOST_SET_OWNER"),
        ioctl(0x4004_54ca, "ioctl TUNSETIFF"),
        ioctl(0x5401, "ioctl TCGETS"),
        ioctl(0x8008_1272, "ioctl BLKGETSIZE64"),
        ioctl(0xc018_aa3f, "ioctl UFFDIO_API"),
        ioctl(0xc050_2100, "ioctl SECCOMP_IOCTL_NOTIF_RECV"),
        ioctl(0xfedc_ba98, "ioctl 0xfedcba98"),
        (SYS_socket, netfilter, "socket AF_NETLINK/SOCK_RAW/NETLINK_NETFILTER"),
        (SYS_socketpair, unix, "socketpair AF_UNIX/SOCK_DGRAM"),
        (SYS_setsockopt, [-1, int(SOL_TCP), int(TCP_NODELAY)], "setsockopt SOL_TCP/TCP_NODELAY"),
        (SYS_clone, [int(BAD_CLONE), 0, 0], "clone CLONE_NEWUSER"),
        (
            SYS_clone3,
            [raw::address(Box::into_raw(Box::new(CLONE_ARGS))), 64, 0],
            "clone3 CLONE_NEWUSER",
        ),
        (SYS_unshare, [(CLONE_NEWNET | 1).into(), 0, 0], "unshare CLONE_NEWNET|0x1"),
        (SYS_setns, [-1, int(CLONE_NEWPID), 0], "setns CLONE_NEWPID"),
        (SYS_prctl, [int(PR_GET_DUMPABLE), 0, 0], "prctl PR_GET_DUMPABLE"),
        (SYS_fcntl, [-1, int(F_GETFL), 0], "fcntl F_GETFL"),
        (SYS_futex, [1, int(FUTEX_WAKE | FUTEX_PRIVATE_FLAG), 0], "futex FUTEX_WAKE"),
        (SYS_madvise, [1, 0, int(MADV_DONTNEED)], "madvise MADV_DONTNEED"),
        (SYS_mmap, [0, 0, (PROT_READ | PROT_EXEC).into()], "mmap PROT_EXEC"),
        (SYS_mprotect, [1, 0, PROT_EXEC.into()], "mprotect PROT_EXEC"),
        (SYS_mprotect, [1, 0, PROT_READ.into()], "mprotect"),
        (SYS_bpf, [int(1), 0, 0], "bpf BPF_MAP_LOOKUP_ELEM"),
        (SYS_seccomp, [int(2), 0, 0], "seccomp SECCOMP_GET_ACTION_AVAIL"),
        (SYS_ptrace, [PTRACE_PEEKDATA.into(), 0, 0], "ptrace PTRACE_PEEKDATA"),
        (SYS_keyctl, [int(6), 0, 0], "keyctl KEYCTL_DESCRIBE"),
    ]
}

/// Makes the calls twice: once allowed and once refused. Only they are made under a filter.
pub fn make_each_call(_: &[String]) {
    let cases = cases();
    for action in [SECCOMP_RET_ALLOW, raw::errno(EPERM)] {
        let numbers = cases.iter().map(|(number, ..)| *number).chain([IOCTL_32_BIT]);
        let rules: Vec<_> = numbers.map(|number| (number, action)).collect();
        let end = last_call_32_bit(IOCTL_32_BIT, [-1, NOISE | KVM_RUN, 0]);
        let child = raw::child(|| {
            raw::confine(&rules);
            cases.iter().for_each(|(number, args, _)| _ = call(*number, args));
            end();
        });
        assert_eq!(raw::wait(child), 0);
    }
}

fn each_kind_is_named_whatever_is_in_the_upper_bits() {
    let names = cases().into_iter().map(|(.., name)| name).chain(["32-bit ioctl KVM_RUN"]);
    let expected: BTreeMap<_, _> = names.map(|name| (name.to_owned(), 1)).collect();
    for mode in [Mode::Lean, Mode::Default] {
        let (_, run) = record(mode, &subject("detailed", &[]));
        let (mut allowed, mut refused) = (BTreeMap::new(), BTreeMap::new());
        for (row, n) in syscalls(&run)
            .filter(|(row, _)| row.filtered && !["exit_group", "execveat"].contains(&&*row.name))
        {
            let abi = (row.abi == Some(COMPAT)).then_some("32-bit");
            let words = [abi, Some(&*row.name), row.detail.as_deref()];
            let name = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
            let side = if row.outcome == Outcome::Refused { &mut refused } else { &mut allowed };
            *side.entry(name).or_default() += n;
        }
        assert_eq!(allowed, expected, "in {mode} mode");
        if mode == Mode::Lean {
            assert_eq!(refused, BTreeMap::new());
            let mut parts = run.header.unobserved.iter().filter_map(|what| what.part.as_ref());
            assert!(
                parts.any(|part| part.to_string().contains("refusals")),
                "{:?}",
                run.header.unobserved
            );
        } else {
            assert_eq!(refused, expected);
        }
    }
}

/// A program's constants are mapped only as it reads them, and a BPF program cannot fault them in.
pub fn clone_from_an_untouched_page(_: &[String]) {
    static UNTOUCHED: [[u64; 8]; 4096] = [CLONE_ARGS; 4096];
    assert_eq!(call(SYS_clone3, &[raw::address(&UNTOUCHED[2048]), 64]), raw::fails(EINVAL));
}

fn clone3_flags_in_an_untouched_page_are_read_or_are_a_gap() {
    for mode in [Mode::Default, Mode::Lean] {
        let (output, run) = Scratch::new().record(flags(mode), &subject("untouched", &[]));
        output.exits(0);
        let (row, _) = syscalls(&run).find(|(row, _)| row.name == "clone3").unwrap();
        if row.detail.as_deref() != Some("CLONE_NEWUSER") {
            assert_gaps(&run, &[GapKind::LostDetail]);
        }
    }
}

fn a_flood_of_ioctls_changes_no_total_and_hides_no_call() {
    let flood = scaled(100_000);
    for mode in MODES {
        let command = subject("work", &[&format!("ioctls {flood}"), "getppid 1"]);
        let (output, run) = Scratch::new().record(flags(mode), &command);
        output.exits(0);
        assert_eq!(total(&run, "ioctl"), flood, "in {mode} mode");
        assert_calls(&run, "getppid", &[(seen_as(mode, "ok"), 1)]);
        assert_gaps(&run, &[GapKind::LostDetail]);
        let kept = syscalls(&run).filter(|(row, _)| row.name == "ioctl" && row.detail.is_some());
        let lost: u64 = run.gaps().filter_map(|gap| gap.count).sum();
        assert!(lost >= flood - kept.count() as u64, "the gap owns up to only {lost}");
    }
}
