//! Verdicts on recordings that hold several sandboxes, or a program that poses as a role.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Scratch, Subject, Trial, fixtures::with_fixtures};

pub const SUBJECTS: &[Subject] = &[];

/// Three runc containers. The first refuses `bpf` and `mount`, the second `mount`, and the third has
/// no filter. Only the second tries `chroot`, which it is denied.
const THREE: &str = "three-containers.obs.zst";

pub fn tests() -> Vec<Trial> {
    trials![
        a_container_does_not_hide_the_exposure_of_a_microvm,
        primitives_are_shown_for_each_sandbox,
        a_ceiling_names_its_sandbox,
        a_capability_that_is_now_granted_fails_the_check,
        a_program_named_guest_is_no_guest,
    ]
}

fn bpf(interfaces: &Value) -> &Value {
    interfaces.as_array().unwrap().iter().find(|it| it["name"] == "bpf").unwrap()
}

fn a_container_does_not_hide_the_exposure_of_a_microvm() {
    let scratch = with_fixtures();
    scratch.run(&["merge", "format-1.obs", "firecracker.obs.zst", "-o", "both.obs"]).exits(0);
    let shown = scratch.run(&["show", "both.obs", "--format", "json"]).exits(0).json();
    let widest =
        json!({"name": "bpf", "risky": true, "reach": "open", "roles": ["api", "vcpu", "vmm"]});
    assert_eq!(*bpf(&shown["exposure"]), widest);
    let each = shown["exposure_by_sandbox"].as_array().unwrap().iter();
    let mut each: Vec<_> = each
        .map(|it| format!("{} {}", it["sandbox"]["runtime"], bpf(&it["interfaces"])["reach"]))
        .collect();
    each.sort();
    assert_eq!(each, [r#""firecracker" "open""#, r#""runc" "filtered""#]);
}

fn primitives_are_shown_for_each_sandbox() {
    let scratch = with_fixtures();
    let is_bpf_filtered = |flags: &[&str]| {
        let shown = scratch.run(&[&["show", THREE, "--primitives"], flags].concat()).exits(0);
        shown.stdout.lines().any(|line| line.starts_with("  filtered") && line.contains("bpf"))
    };
    assert_eq!(["1", "2", "3"].map(|id| is_bpf_filtered(&["--sandbox", id])), [true, false, false]);
    assert!(is_bpf_filtered(&[]));
    let all = scratch.run(&["show", THREE, "--primitives"]);
    all.prints("sandbox 1 (runc)\n").prints("sandbox 2 (runc), 3 (runc)\n");
}

fn a_ceiling_names_its_sandbox() {
    let shown = with_fixtures().run(&["show", THREE, "--ceiling", "--role", "guest"]).exits(0);
    let unfiltered = Vec::from_iter(shown.stdout.lines().filter(|line| line.contains("NO FILTER")));
    assert!(matches!(unfiltered[..], [line] if line.starts_with("guest in runc sandbox 3 ")));
}

fn a_capability_that_is_now_granted_fails_the_check() {
    let scratch = with_fixtures();
    let records = zstd::decode_all(&fs::read(scratch.path(THREE)).unwrap()[..]).unwrap();
    let grant = |line: &str| match line.contains("CAP_SYS_CHROOT") {
        true => line.replace(r#""error","errno":"EPERM""#, r#""ok""#) + "\n",
        false => line.to_owned() + "\n",
    };
    scratch
        .write("now.obs", String::from_iter(str::from_utf8(&records).unwrap().lines().map(grant)));
    scratch.run(&["check", THREE, "--baseline", "text", "--update"]).exits(0);
    for baseline in [THREE, "text"] {
        let checked = scratch.run(&["check", "now.obs", "--baseline", baseline]).exits(1);
        checked.prints("CAP_SYS_CHROOT  was denied; now granted; in sandbox 2");
    }
}

fn a_program_named_guest_is_no_guest() {
    let scratch = Scratch::new();
    fs::copy("/bin/true", scratch.path("guest")).unwrap();
    let (_, run) = scratch.record(&[], &["sh", "-c", "./guest; ls /"]);
    assert!(run.rows().any(|(row, _)| &*row.role == "guest"));
    let profile = scratch.run(&["export", "out.obs", "--to", "oci-seccomp"]).exits(0);
    profile.prints("getdents64").prints("wait4");
}
