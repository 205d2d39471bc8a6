//! The least that the recorder needs, and the least that its command can be given.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use super::refused::OUR_FAILURE;
use crate::support::{
    NOBODY, Output, Scratch, Trial,
    expect::{assert_gaps, total},
    observatory,
};

pub fn tests() -> Vec<Trial> {
    trials![two_capabilities_are_enough, the_command_can_run_as_another_user]
}

fn two_capabilities_are_enough() {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.path(""), Permissions::from_mode(0o777)).unwrap();
    // The checkout may be in a folder that only its owner can enter.
    fs::copy(observatory(), scratch.path("observatory")).unwrap();
    let words = format!(
        "--reuid {NOBODY} --regid {NOBODY} --clear-groups --inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon \
         ./observatory record --surfaces syscall -o out.obs -- /bin/sync out.obs"
    );
    Output::of(scratch.program("setpriv").args(words.split(' '))).exits(0);
    let run = scratch.open("out.obs");
    assert_eq!(total(&run, "fsync"), 1);
    assert_gaps(&run, &[]);
}

fn the_command_can_run_as_another_user() {
    let scratch = Scratch::new();
    let (output, run) = scratch.record(&["--surfaces=syscall", "--user", "nobody"], &["id", "-G"]);
    assert_eq!(output.exits(0).stdout, format!("{NOBODY}\n"));
    let privileges: Vec<_> = run
        .confinement()
        .map(|group| (group.privileges.uid, group.privileges.capabilities))
        .collect();
    assert_eq!(privileges, [(NOBODY, 0)]);
    scratch
        .run(&["record", "--user", "no-such-user", "--", "true"])
        .exits(OUR_FAILURE)
        .complains("there is no user");
}
