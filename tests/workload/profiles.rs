//! Seccomp profiles in the forms that engines take, under real runc.

use std::{path::Path, sync::Arc};

use observatory_core::analysis::seccomp::{Access, Ceiling, Filter, RoleCeiling};
use serde_json::{Value, json};

use super::image::shell;
use crate::support::{
    Need, Output, Scratch, Trial,
    arch::{COMPAT, NATIVE, profile_abis},
};

/// Debian's package golang-github-containers-common has it.
const PODMANS: &str = "/usr/share/containers/seccomp.json";

pub fn tests() -> Vec<Trial> {
    trials![
        dockers_form_is_resolved_for_the_containers_capabilities,
        podmans_stock_profile_runs if needs_podmans_profile,
        a_kubernetes_profile_runs,
        a_rule_that_the_runtime_drops_is_named,
        a_failure_names_the_refused_call_first,
        output_keeps_its_line_breaks,
        an_unsupported_libkrun_is_named,
    ]
}

fn needs_podmans_profile() -> Need {
    Path::new(PODMANS).exists().then_some(()).ok_or(format!("{PODMANS} is not installed").into())
}

fn run_under(scratch: &Scratch, profile: &str, flags: &[&str]) -> Output {
    scratch.run(&[&["run", "--runtime", "runc", "-o", ".", "--profile", profile], flags].concat())
}

pub fn guest_ceiling(scratch: &Scratch) -> Arc<Ceiling> {
    let groups = RoleCeiling::of_runs([&scratch.open("runc.obs")]);
    match groups.into_iter().find(|group| group.traits.untrusted).unwrap().filter {
        Filter::Known(ceiling) => ceiling,
        other => panic!("{other:?}"),
    }
}

pub fn deny_list(scratch: &Scratch, rules: Value) -> &'static str {
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules});
    scratch.write("deny.json", profile.to_string());
    "deny.json"
}

fn dockers_form_is_resolved_for_the_containers_capabilities() {
    let scratch = Scratch::new();
    let profile = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "archMap": [{"architecture": profile_abis()[0], "subArchitectures": [profile_abis()[1]]}],
        "syscalls": [
            {"name": "keyctl", "action": "SCMP_ACT_ERRNO", "errno": "EDOM", "args": null},
            {"names": ["chroot"], "action": "SCMP_ACT_ERRNO", "excludes": {"caps": ["CAP_SYS_CHROOT"]}},
            {"names": ["acct"], "action": "SCMP_ACT_ERRNO", "includes": {"minKernel": "4.8"}},
            {"names": ["swapon"], "action": "SCMP_ACT_ERRNO", "includes": {"arches": ["s390x"]}},
        ],
    });
    scratch.write("docker.json", format!("\u{feff}{profile:#}").replace('\n', "\r\n"));
    for (flags, refused) in [
        (&[][..], &["acct", "keyctl"][..]),
        (&["--cap-drop", "SYS_CHROOT"], &["acct", "chroot", "keyctl"]),
    ] {
        let output = run_under(&scratch, "docker.json", flags).exits(0);
        assert!(!output.stderr.contains("installed filter"), "{output:?}");
        let ceiling = guest_ceiling(&scratch);
        assert_eq!(Vec::from_iter(ceiling.names(NATIVE, Access::Refused).map(|it| &**it)), refused);
        assert_eq!(ceiling.calls(NATIVE)["keyctl"].to_string(), "errno EDOM");
        assert_eq!(ceiling.access(COMPAT, "getpid"), Access::Allowed);
    }
}

fn podmans_stock_profile_runs() {
    let scratch = Scratch::new();
    let output = run_under(&scratch, PODMANS, &["heavy"]).exits(0);
    assert!(!output.stderr.contains("not syscalls"), "{output:?}");
    let ceiling = guest_ceiling(&scratch);
    assert_eq!(ceiling.calls(NATIVE)["bpf"].to_string(), "errno EPERM");
    assert_eq!(ceiling.calls(NATIVE)["io_uring_setup"].to_string(), "errno ENOSYS");
    assert_eq!(ceiling.access(COMPAT, "chroot"), Access::Allowed);
}

fn a_kubernetes_profile_runs() {
    let scratch = Scratch::new();
    scratch.write(
        "profile.yaml",
        "# Ours\napiVersion: security-profiles-operator.x-k8s.io/v1beta1\nkind: SeccompProfile\n\
         metadata:\n  name: ours\nspec:\n  defaultAction: SCMP_ACT_LOG\n  syscalls:\n    \
         - action: SCMP_ACT_ERRNO\n      names:\n        - keyctl\n",
    );
    run_under(&scratch, "profile.yaml", &[]).exits(0);
    assert!(guest_ceiling(&scratch).names(NATIVE, Access::Refused).map(|it| &**it).eq(["keyctl"]));
}

fn a_rule_that_the_runtime_drops_is_named() {
    let scratch = Scratch::new();
    let profile =
        deny_list(&scratch, json!([{"names": ["mseal", "keyctl"], "action": "SCMP_ACT_ERRNO"}]));
    // A runc to which mseal is unknown, whatever this host's libseccomp knows.
    let config = r#""$(dirname "$2")/config.json""#;
    let script = format!(
        "#!/bin/sh\n[ $1 = --root ] && sed -i s/mseal/unknown/ {config}\nexec runc \"$@\"\n"
    );
    scratch.write("old.txt", script);
    shell(&scratch, "install old.txt old");
    run_under(&scratch, profile, &["--binary", "runc=./old"])
        .exits(0)
        .complains("the installed filter ALLOWS calls that the profile refuses: mseal. ");
}

fn a_failure_names_the_refused_call_first() {
    let scratch = Scratch::new();
    let profile = deny_list(&scratch, json!([{"names": ["poll"], "action": "SCMP_ACT_ERRNO"}]));
    let output = run_under(&scratch, profile, &[]).exits(1).prints("runc: seccomp refused poll; ");
    assert!(output.stderr.lines().next().unwrap().ends_with("seccomp refused poll"), "{output:?}");
    scratch.run(&["show", "runc.obs", "--summary"]).prints("seccomp refused poll");
}

fn output_keeps_its_line_breaks() {
    let scratch = Scratch::new();
    scratch.write(
        "own.toml",
        "rootfs = '/'\n[[step]]\ncommand = ['sh', '-c', 'echo one; echo two; uname']",
    );
    let profile = deny_list(&scratch, json!([{"names": ["uname"], "action": "SCMP_ACT_KILL"}]));
    run_under(&scratch, profile, &["own.toml"])
        .exits(1)
        .complains("runc: seccomp refused uname; in step sh")
        .complains("its last output:\n    one\n    two\n");
}

fn an_unsupported_libkrun_is_named() {
    let scratch = Scratch::new();
    scratch.write("stub.c", "int krun_start_enter(void) { return -1; }\n");
    shell(
        &scratch,
        "mkdir old new; cc -shared stub.c -o old/libkrun.so.1.15.1; cp old/* new/libkrun.so.2.0.0",
    );
    shell(&scratch, "ln -s libkrun.so.1.15.1 old/libkrun.so.1");
    Output::of(scratch.command(&["doctor"]).env("LD_LIBRARY_PATH", scratch.path("old")))
        .prints("no: libkrun 1.15.1 is not supported");
    scratch
        .run(&["run", "--runtime", "libkrun", "--binary", "libkrun=new/libkrun.so.2.0.0"])
        .exits(2)
        .complains("libkrun 2.0.0 is not supported");
}
