//! The recorder never waits for something that cannot come.

use std::{
    fs,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::atomic::Ordering::SeqCst,
};

use libc::*;
use nix::{
    fcntl::{OFlag, open},
    mount::{MsFlags, mount},
    sys::stat::Mode,
    unistd::Pid,
};
use observatory_common::kernel::Shared;
use observatory_core::model::GapKind;

use crate::support::{
    Output, Scratch, Trial, expect::assert_gaps, needs_bwrap, needs_full_speed, raw::call, subject,
    work::Recorder,
};

pub fn tests() -> Vec<Trial> {
    trials![a_collector_that_dies_ends_the_command_and_says_why, a_missed_exit_is_noticed_and_named, a_look_that_hangs_keeps_no_neighbour_unread if || needs_bwrap().and(needs_full_speed())]
}

fn a_collector_that_dies_ends_the_command_and_says_why() {
    let scratch = Scratch::new();
    let recorder = Recorder::start(&scratch, "out.obs");
    // Its next snapshot of the tasks needs a descriptor.
    let pid = recorder.pid().to_string();
    Output::of(scratch.program("prlimit").args(["--nofile=3:", "--pid", &pid])).exits(0);
    recorder.wait().exits(125).complains("raise the limit on open files");
    assert!(scratch.open("out.obs").gaps().any(|gap| gap.why.contains("the collector failed")));
}

/// The memory that a recorder of ours shares with its kernel programs.
fn shared_memory(recorder: Pid) -> &'static Shared {
    let size = format!("value_size:\t{}\n", size_of::<Shared>());
    let descriptors = fs::read_dir(format!("/proc/{recorder}/fdinfo")).unwrap().flatten();
    let mut maps =
        descriptors.filter(|it| fs::read_to_string(it.path()).is_ok_and(|it| it.contains(&size)));
    let theirs: i64 = maps.next().unwrap().file_name().to_str().unwrap().parse().unwrap();
    let process = call(SYS_pidfd_open, &[recorder.as_raw().into()]);
    let ours = call(SYS_pidfd_getfd, &[process, theirs]);
    let (length, access) = (size_of::<Shared>().try_into().unwrap(), PROT_READ | PROT_WRITE);
    let start = call(SYS_mmap, &[0, length, access.into(), MAP_SHARED.into(), ours, 0]);
    assert!(start > 0, "cannot map it: {start}");
    // SAFETY: both descriptors are new and ours, and the mapping of a `Shared` is never undone.
    unsafe {
        drop([process, ours].map(|fd| OwnedFd::from_raw_fd(fd.try_into().unwrap())));
        &*(start as *const Shared)
    }
}

fn a_missed_exit_is_noticed_and_named() {
    let scratch = Scratch::new();
    let recorder = Recorder::start(&scratch, "out.obs");
    // A task that has joined, and will never be seen to leave.
    shared_memory(recorder.pid()).sandbox(0).joined.fetch_add(1, SeqCst);
    recorder.finish().exits(0).complains("ended without our seeing it");
    assert_gaps(&scratch.open("out.obs"), &[GapKind::MissedRuns]);
}

/// Mounts a file system below its /dev that never answers, and then runs a program, which earns it a look.
pub fn hang_a_look(_: &[String]) {
    assert_eq!(call(SYS_unshare, &[CLONE_NEWNS.into()]), 0);
    let device = open("/dev/fuse", OFlag::O_RDWR, Mode::empty()).unwrap();
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", device.as_raw_fd());
    mount(Some("e2e"), "/dev/pts", Some("fuse"), MsFlags::empty(), Some(&*options)).unwrap();
    panic!("{}", Command::new("sleep").arg("5").exec());
}

fn a_look_that_hangs_keeps_no_neighbour_unread() {
    let (scratch, hostile) = (Scratch::new(), subject("hang-a-look", &[]).join(" "));
    let script = format!(
        "bwrap --dev-bind / / {hostile} & sleep 0.5; bwrap --dev-bind / / sleep 4; wait $!"
    );
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["sh", "-c", &script]);
    output.exits(0);
    let neighbour =
        run.sandboxes.values().find(|it| it.program.as_deref() == Some("sleep")).unwrap();
    assert!(run.gates.get(&neighbour.id).is_some_and(|gates| !gates.is_empty()));
}
