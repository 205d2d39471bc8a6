//! The recording as a file: where it may go, whose it is, what it holds, and how it reads back.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use observatory_core::model::{GapKind, Mode};

use super::refused::{assert_refused, attempt};
use crate::support::{
    Output, Scratch, Trial,
    expect::{assert_calls, assert_gaps, flags},
    subject,
};

pub fn tests() -> Vec<Trial> {
    trials![
        an_unwritable_output_is_refused_before_the_command_runs,
        it_is_never_written_through_a_link,
        it_is_private_and_belongs_to_whoever_ran_sudo,
        it_holds_no_environment_and_no_buffer,
        a_compressed_one_reads_the_same_and_opens_when_cut,
        a_cut_one_is_incomplete_and_a_newer_one_is_refused,
    ]
}

fn an_unwritable_output_is_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    for path in ["absent/out.obs", ".", "/dev/full"] {
        assert_refused(&scratch, &mut attempt(&scratch, path), &format!("cannot write {path}"));
    }
}

fn it_is_never_written_through_a_link() {
    let scratch = Scratch::new();
    let precious = scratch.write("precious", "kept");
    symlink(&precious, scratch.path("soft")).unwrap();
    symlink(scratch.path("absent"), scratch.path("dangling")).unwrap();
    fs::hard_link(&precious, scratch.path("hard")).unwrap();
    for name in ["soft", "dangling", "hard"] {
        assert_refused(&scratch, &mut attempt(&scratch, name), "link");
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "kept");
    assert!(!scratch.path("absent").exists());
}

fn it_is_private_and_belongs_to_whoever_ran_sudo() {
    let scratch = Scratch::new();
    let old = scratch.write("old.obs", "x".repeat(1 << 20));
    fs::set_permissions(old, Permissions::from_mode(0o666)).unwrap();
    for name in ["new.obs", "old.obs"] {
        let mut record = attempt(&scratch, name);
        Output::of(record.env("SUDO_UID", "1234").env("SUDO_GID", "5678")).exits(0);
        let file = fs::metadata(scratch.path(name)).unwrap();
        assert_eq!((file.mode() & 0o7777, file.uid(), file.gid()), (0o600, 1234, 5678), "{name}");
        assert_gaps(&scratch.open(name), &[]);
    }
}

fn it_holds_no_environment_and_no_buffer() {
    let scratch = Scratch::new();
    let mut record = scratch.command(&["record", "-o", "out.obs", "--", "/usr/bin/printenv"]);
    // The only variable, so that it lies right after the arguments in the command's memory.
    Output::of(record.env_clear().env("TOKEN", "hunter2")).exits(0).prints("hunter2");
    let text = fs::read_to_string(scratch.path("out.obs")).unwrap();
    assert!(text.contains("printenv") && !text.contains("TOKEN") && !text.contains("hunter2"));
}

fn a_compressed_one_reads_the_same_and_opens_when_cut() {
    let scratch = Scratch::new();
    let mut record = scratch.command(&["record", "--surfaces=syscall", "-o", "out.obs.zst", "--"]);
    Output::of(record.args(subject("work", &["getppid 99"]))).exits(0);
    let packed = fs::read(scratch.path("out.obs.zst")).unwrap();
    scratch.write("unpacked.obs", zstd::decode_all(&*packed).unwrap());
    let run = scratch.open("out.obs.zst");
    assert_calls(&run, "getppid", &[("ok", 99)]);
    assert_eq!(run, scratch.open("unpacked.obs"));

    scratch.write("cut.obs.zst", &packed[..packed.len() - 12]);
    assert_gaps(&scratch.open("cut.obs.zst"), &[GapKind::CutFile]);
}

fn a_cut_one_is_incomplete_and_a_newer_one_is_refused() {
    let scratch = Scratch::new();
    scratch.record(flags(Mode::Default), &["true"]).0.exits(0);
    let text = fs::read_to_string(scratch.path("out.obs")).unwrap();
    let header = text.find('\n').unwrap();
    for length in (header..text.len() - 1).step_by(97) {
        scratch.write("cut.obs", &text.as_bytes()[..length]);
        assert_gaps(&scratch.open("cut.obs"), &[GapKind::CutFile]);
    }
    assert_eq!(scratch.run(&["show", "cut.obs", "--format=json"]).json()["complete"], false);

    scratch.write("headless.obs", &text.as_bytes()[..header / 2]);
    scratch.run(&["show", "headless.obs"]).exits(2).complains("not a recording");
    scratch.write("newer.obs", text.replacen("\"format\":3", "\"format\":4", 1));
    scratch.run(&["show", "newer.obs"]).exits(2).complains("format 4").complains("upgrade");
}
