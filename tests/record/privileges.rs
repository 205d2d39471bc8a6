//! The least that the recorder needs, and the least that its command can be given.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use super::refused::OUR_FAILURE;
use crate::support::{
    NOBODY, Output, Scratch, Trial,
    bundle::busybox_bundle,
    expect::{assert_gaps, total},
    needs_runc, observatory,
};

pub fn tests() -> Vec<Trial> {
    trials![two_capabilities_are_enough, the_command_can_run_as_another_user, under_sudo_the_command_runs_as_the_user, a_runtime_that_lacks_privilege_says_how_to_keep_root if needs_runc]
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

fn under_sudo(scratch: &Scratch, words: &str) -> Output {
    let mut command = scratch.command(&Vec::from_iter(words.split(' ')));
    Output::of(command.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string()))))
}

fn under_sudo_the_command_runs_as_the_user() {
    let scratch = Scratch::new();
    for command in ["record", "trace", "watch", "exposure"] {
        let output = under_sudo(&scratch, &format!("{command} -- id"))
            .complains("runs as nobody, who ran sudo");
        let printed = output.stdout + &output.stderr;
        assert!(
            printed.contains(&format!("uid={NOBODY}(")) && !printed.contains("0(root)"),
            "{printed}"
        );
    }
    let output = under_sudo(&scratch, "record --user root -- id").exits(0).prints("uid=0(");
    assert!(!output.stderr.contains("sudo"), "{output:?}");
}

fn a_runtime_that_lacks_privilege_says_how_to_keep_root() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["true"]);
    let runc = format!("-- runc --root state run e2e-{:x}", fastrand::u64(..));
    under_sudo(&scratch, &format!("record {runc}"))
        .exits(1)
        .complains("if it needs that, add `--user root`");
    under_sudo(&scratch, &format!("record --user root {runc}")).exits(0);
}
