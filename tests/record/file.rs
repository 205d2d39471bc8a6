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
        an_earlier_one_is_kept_even_if_the_new_run_fails,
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
    // The command runs as that user too, and writes here.
    fs::set_permissions(scratch.path(""), Permissions::from_mode(0o777)).unwrap();
    for name in ["new.obs", "old.obs"] {
        let mut record = attempt(&scratch, name);
        Output::of(record.env("SUDO_UID", "1234").env("SUDO_GID", "5678")).exits(0);
        let file = fs::metadata(scratch.path(name)).unwrap();
        assert_eq!((file.mode() & 0o7777, file.uid(), file.gid()), (0o600, 1234, 5678), "{name}");
        assert_gaps(&scratch.open(name), &[]);
    }
}

fn an_earlier_one_is_kept_even_if_the_new_run_fails() {
    let scratch = Scratch::new();
    for name in ["out.obs", "out.obs.zst"] {
        let record =
            |program| scratch.run(&["record", "--surfaces=syscall", "-o", name, "--", program]);
        let old = format!("{name}.old");
        record("true").exits(0);
        assert!(!scratch.path(&old).exists());
        let first = fs::read(scratch.path(name)).unwrap();
        record("false").exits(1);
        assert_eq!(fs::read(scratch.path(&old)).unwrap(), first);
        let targets = [name, &old].map(|name| scratch.open(name).header.target);
        assert_eq!(targets, ["false", "true"]);

        fs::remove_file(scratch.path(&old)).unwrap();
        fs::create_dir(scratch.path(&old)).unwrap();
        assert_refused(&scratch, &mut attempt(&scratch, name), "cannot keep the earlier");
        assert_eq!(scratch.open(name).header.target, "false");
    }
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
