//! The surfaces below the syscall, against subjects whose opens, sockets and checks are known.

mod kvm;
mod netlink;
mod rows;

use std::{
    ffi::CString,
    fs::{self, File},
    os::{fd::AsRawFd, unix::net::UnixDatagram},
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use linux_raw_sys::io_uring::{
    IORING_ENTER_GETEVENTS, IORING_ENTER_SQ_WAKEUP, IORING_OFF_SQES, IORING_SETUP_SQPOLL,
    io_uring_op, io_uring_params, io_uring_sqe, io_uring_sqe_flags_bit::IOSQE_ASYNC_BIT,
};
use observatory_core::model::{Outcome, Row, Surface};

use self::{
    kvm::*,
    netlink::*,
    rows::{ROUNDS, any, detail, ended, record, total},
};
use crate::support::{
    Output, Place, Scratch, Subject, Trial, needs_lab, needs_x86, raw::map, subject,
};

pub const SUBJECTS: &[Subject] = &[
    ("touch", touch),
    ("ring", ring),
    ("read", read),
    ("ioctls", ioctls),
    ("kvm-requests", kvm::guests::requests),
    ("kvm-flood", kvm::guests::flood),
    ("odd-messages", netlink::odd_messages),
    ("many-types", netlink::many_types),
];

pub fn tests() -> Vec<Trial> {
    let all = trials![
        #[full(NoBpfLsm)]
        #[always(Lab)]
        #[full(Arm)]
        paths_and_capabilities_are_exact,
        #[always(Lab)]
        #[full(Arm)]
        ring_operations_are_counted_with_workers_and_sqpoll,
        #[full(NoBpfLsm)]
        every_surface_is_observed_or_listed_with_a_reason,
        a_flood_of_paths_loses_names_but_no_open,
        #[full(NoBpfLsm)]
        #[always(Lab)]
        #[full(Arm)]
        hooks_are_exact if needs_lab,
        all_hooks_finds_those_outside_the_default_set if needs_lab,
        an_apparmor_denial_is_a_denial if needs_lab,
        #[always(Lab)]
        #[full(Arm)]
        the_targets_of_ioctls_and_mounts_are_named if needs_lab,
        #[always(Lab)]
        #[full(Arm)]
        kvm_exits_and_requests_are_exact if needs_lab,
        #[full(Arm)]
        a_flood_of_addresses_loses_names_but_no_request if needs_lab,
        a_libkrun_guests_port_and_register_are_exact if || needs_x86().and(needs_lab()),
        #[always(Lab)]
        #[full(Arm)]
        netlink_messages_are_those_that_strace_decodes if needs_lab,
        netlink_messages_may_be_cut_nested_or_generic if needs_lab,
        a_flood_of_netlink_types_loses_names_but_no_message if needs_lab,
    ];
    all.into_iter().map(|trial| trial.full(&[Place::Newest, Place::Preempting])).collect()
}

const ALL: [&str; 2] =
    ["--surfaces", "lsm,capability,io_uring,kvm_exit,path,netlink,kvm_request,ioctl_target"];

/// Each round makes four opens, one socket, and one check each of a capability held and one dropped.
fn touch(args: &[String]) {
    let rounds: u64 = args[0].parse().unwrap();
    let own_stat = format!("/proc/{0}/task/{0}/stat", std::process::id());
    let chroot = |expected| {
        // SAFETY: the path is a C string.
        assert_eq!(unsafe { libc::chroot(c"/".as_ptr()) }, expected);
    };
    for _ in 0..rounds {
        File::open(&own_stat).unwrap();
        File::open("/sys/kernel/uevent_seqnum").unwrap();
        File::open("/dev/zero").unwrap();
        File::options().write(true).open("/dev/full").unwrap();
        UnixDatagram::unbound().unwrap();
        chroot(0);
    }
    nix::unistd::setuid(65534.into()).unwrap();
    (0..rounds).for_each(|_| chroot(-1));
}

fn paths_and_capabilities_are_exact() {
    let run = record(&ALL, "touch", &[&ROUNDS.to_string()]);
    for path in ["/proc/N/task/N/stat", "/sys/kernel/uevent_seqnum", "/dev/zero"] {
        assert_eq!(total(&run, Surface::Path, path, |row| row.detail.is_none()), ROUNDS, "{path}");
    }
    assert_eq!(total(&run, Surface::Path, "/dev/full", detail("write")), ROUNDS);
    for outcome in [Outcome::Ok, Outcome::Error] {
        assert_eq!(total(&run, Surface::Capability, "CAP_SYS_CHROOT", ended(outcome)), ROUNDS);
    }
}

fn hooks_are_exact() {
    let [idle, busy] = [0, ROUNDS].map(|rounds| record(&ALL, "touch", &[&rounds.to_string()]));
    // The loader opens files too, so the opens are told from those of a run with no rounds.
    let opens = |run| total(run, Surface::Lsm, "file_open", any);
    assert_eq!(opens(&busy) - opens(&idle), 4 * ROUNDS);
    assert_eq!(total(&busy, Surface::Lsm, "socket_create", detail("AF_UNIX")), ROUNDS);
    assert_eq!(total(&busy, Surface::Lsm, "capable", detail("CAP_SYS_CHROOT")), 2 * ROUNDS);
    assert!(
        busy.header.hooks.contains("userns_create") && !busy.header.hooks.contains("path_chroot")
    );
}

fn all_hooks_finds_those_outside_the_default_set() {
    let run = record(&["--surfaces", "lsm", "--all-hooks"], "touch", &[&ROUNDS.to_string()]);
    assert_eq!(total(&run, Surface::Lsm, "path_chroot", ended(Outcome::Ok)), ROUNDS);
    // Its function returns nothing, so whatever is left in the register is no verdict.
    assert_eq!(total(&run, Surface::Lsm, "bprm_committed_creds", ended(Outcome::Ok)), 1);
    assert!(run.header.hooks.len() > 200 && run.header.hooks.contains("cred_prepare"));
}

/// Enters an AppArmor profile, and tries to open a file three times.
fn read(args: &[String]) {
    fs::write("/proc/self/attr/apparmor/current", format!("changeprofile {}", args[0])).unwrap();
    (0..3).for_each(|_| assert!(File::open(&args[1]).is_err()));
}

fn an_apparmor_denial_is_a_denial() {
    let (scratch, name) = (Scratch::new(), format!("observatory-test-{}", std::process::id()));
    scratch.write("profile", format!("profile {name} {{\n file,\n deny /proc/version r,\n}}\n"));
    let parser = |action| {
        Output::of(scratch.program("apparmor_parser").args([action, "--skip-cache", "profile"]))
            .exits(0)
    };
    parser("--add");
    let (output, run) = scratch.record(&ALL, &subject("read", &[&name, "/proc/version"]));
    parser("--remove");
    output.exits(0);
    let denied =
        |row: &Row| row.outcome == Outcome::Error && row.errno.as_deref() == Some("EACCES");
    assert_eq!(total(&run, Surface::Lsm, "file_open", denied), 3);
    assert_eq!(total(&run, Surface::Path, "/proc/version", denied), 3);
}

/// Opens /dev/zero through a ring: five times from a worker, then twice through an SQPOLL thread.
/// Then it submits one operation that does not exist.
fn ring(_: &[String]) {
    let open = io_uring_op::IORING_OP_OPENAT as u8;
    for (setup, opcode, requests) in [(0, open, 5), (IORING_SETUP_SQPOLL, open, 2), (0, 250, 1)] {
        let path = CString::new("/dev/zero").unwrap();
        // SAFETY: the structures are all integers, and each pointer is inside the ring's mappings.
        unsafe {
            let mut params = io_uring_params { flags: setup, ..std::mem::zeroed() };
            let fd =
                i32::try_from(libc::syscall(libc::SYS_io_uring_setup, 8, &raw mut params)).unwrap();
            let (queue, entries) =
                (map(fd, 4096, 0), map(fd, 4096, IORING_OFF_SQES).cast::<io_uring_sqe>());
            let word = |offset: u32| AtomicU32::from_ptr(queue.add(offset as usize).cast());
            for index in 0..requests {
                let entry = &mut *entries.add(index as usize);
                (entry.opcode, entry.flags, entry.fd) =
                    (opcode, 1 << IOSQE_ASYNC_BIT as u8, libc::AT_FDCWD);
                entry.__bindgen_anon_2.addr = path.as_ptr() as u64;
                word(params.sq_off.array + 4 * index).store(index, SeqCst);
            }
            word(params.sq_off.tail).store(requests, SeqCst);
            let flags = IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP;
            while word(params.cq_off.tail).load(SeqCst) < requests {
                libc::syscall(
                    libc::SYS_io_uring_enter,
                    fd,
                    requests,
                    requests,
                    flags,
                    0usize,
                    0usize,
                );
            }
        }
    }
}

fn ring_operations_are_counted_with_workers_and_sqpoll() {
    let run = record(&ALL, "ring", &[]);
    assert_eq!(total(&run, Surface::IoUring, "IORING_OP_OPENAT", ended(Outcome::Ok)), 7);
    assert_eq!(total(&run, Surface::IoUring, "IORING_OP_OPENAT", any), 7);
    let refused = run
        .rows()
        .filter(|(row, _)| row.surface == Surface::IoUring && row.outcome == Outcome::Error);
    assert_eq!(
        refused.map(|(row, count)| (&*row.name, count)).collect::<Vec<_>>(),
        [("io_uring_op_250", 1)]
    );
    // The workers' own opens show only where there is a hook; elsewhere the header says so.
    let has_hook = run.header.unobserved.iter().all(|lack| lack.surface != Surface::Path);
    assert_eq!(total(&run, Surface::Path, "/dev/zero", any), if has_hook { 7 } else { 0 });
}

fn every_surface_is_observed_or_listed_with_a_reason() {
    let scratch = Scratch::new();
    for flags in [&ALL[..], &["--surfaces", "syscall"]] {
        let run = scratch.record(flags, &["true"]).1;
        for &surface in <Surface as strum::VariantArray>::VARIANTS {
            let listed = run
                .header
                .unobserved
                .iter()
                .any(|lack| lack.surface == surface && lack.part.is_none());
            assert_ne!(run.observes(surface), listed, "{surface}");
            assert!(run.observes(surface) || run.rows().all(|(row, _)| row.surface != surface));
        }
        assert_eq!(run.header.hooks.is_empty(), !run.observes(Surface::Lsm));
        assert!(run.is_complete());
    }
}

fn a_flood_of_paths_loses_names_but_no_open() {
    let scratch = Scratch::new();
    let mut record =
        scratch.command(&["record", "-o", "out.obs", "--surfaces", "path", "--", "cat"]);
    let files = ["/proc/version", "/proc/uptime", "/proc/loadavg"];
    Output::of(record.args(files).env("OBSERVATORY_LIMITS", "strings=1").env("LC_ALL", "C"))
        .exits(0);
    let run = scratch.open("out.obs");
    assert_eq!(total(&run, Surface::Path, "/proc/version", any), 1);
    // The limit is for one tick, and one may end between two of the opens.
    let named: u64 = files.iter().map(|file| total(&run, Surface::Path, file, any)).sum();
    assert_eq!(total(&run, Surface::Path, "(other)", any), 3 - named);
    let gaps: Vec<_> =
        run.gaps().map(|gap| (gap.kind.to_string(), gap.surface, gap.count)).collect();
    assert_eq!(gaps, [("lost_detail".to_owned(), Some(Surface::Path), Some(3 - named))]);
}

/// Asks each kind of file how much it has to read. What it answers does not matter.
fn ioctls(_: &[String]) {
    let (pipe, socket) = (std::io::pipe().unwrap().0, UnixDatagram::unbound().unwrap());
    let files = ["/dev/zero", "/proc/version"].map(|path| File::open(path).unwrap());
    for file in [pipe.as_raw_fd(), socket.as_raw_fd(), files[0].as_raw_fd(), files[1].as_raw_fd()] {
        for _ in 0..ROUNDS {
            let mut bytes = 0;
            // SAFETY: the kernel writes one `int` at most.
            unsafe { libc::ioctl(file, libc::FIONREAD, &raw mut bytes) };
        }
    }
}

fn the_targets_of_ioctls_and_mounts_are_named() {
    let run = record(&["--surfaces", "ioctl_target"], "ioctls", &[]);
    let counts = ["pipe", "socket", "/dev/zero", "file:proc"];
    assert_eq!(counts.map(|it| total(&run, Surface::IoctlTarget, it, any)), [ROUNDS; 4]);
    let mount = ["unshare", "--mount", "mount", "-t", "ramfs", "none", "/mnt"];
    let run = Scratch::new().record(&["--surfaces", "lsm"], &mount).1;
    assert_eq!(total(&run, Surface::Lsm, "sb_kern_mount", detail("ramfs")), 1);
}
