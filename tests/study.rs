//! `study`, on real runtimes: what it finds, what it leaves behind, and its report.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use serde_json::Value;

use crate::{
    advisories::osv_record,
    support::{
        NOBODY, Output, Scratch, Subject, Trial, needs_lab, needs_program, needs_runc, needs_runsc,
        observatory, wait_until,
    },
};

pub const SUBJECTS: &[Subject] = &[];

const PROFILES: &str = "/sys/kernel/security/apparmor/profiles";

pub fn tests() -> Vec<Trial> {
    trials![
        measures_an_engine_and_judges_a_product_by_its_pin if needs_runc,
        tells_a_products_defaults_from_its_engine if needs_lab,
        a_runtime_that_fails_costs_only_its_row if needs_runsc,
        a_layer_that_breaks_or_is_ignored_does_not_stack if needs_runc,
        #[slow]
        every_layer_goes_around_a_vmm_and_is_removed if needs_lab,
        the_next_run_unloads_a_killed_trials_profile if needs_lab,
        bad_input_is_refused_before_anything_runs,
    ]
}

fn sandbox<'a>(study: &'a Value, name: &str) -> &'a Value {
    study["sandboxes"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

fn figure(sandbox: &Value, name: &str) -> i64 {
    sandbox["figures"][name]["number"]
        .as_i64()
        .unwrap_or_else(|| panic!("no {name} in {sandbox:#}"))
}

#[track_caller]
fn assert_layers(sandbox: &Value, verdict: &str, layers: &[&str]) {
    for layer in layers {
        let all = sandbox["layers"].as_array().unwrap();
        let result = all.iter().find(|result| result["layer"] == *layer).unwrap();
        assert_eq!(result["verdict"], verdict, "{result}");
    }
}

/// Whether the tests' host runs AppArmor, as the lab does, decides this layer.
fn assert_apparmor_stacks_if_it_can(sandbox: &Value) {
    let is_enabled =
        fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|on| on == b"Y\n");
    let can = is_enabled && needs_program("apparmor_parser").is_ok();
    assert_layers(sandbox, if can { "stacks" } else { "untestable" }, &["apparmor"]);
}

/// In the lab, since a privileged guest probes the host's KVM.
fn tells_a_products_defaults_from_its_engine() {
    let output = Scratch::new().run(&["study", "--product", "daytona", "--format", "json"]);
    let study = output.exits(0).prints("Do not run it privileged").json();
    let (runc, daytona) = (sandbox(&study, "runc"), sandbox(&study, "daytona"));
    assert_eq!((figure(runc, "unfiltered_roles"), figure(daytona, "unfiltered_roles")), (0, 1));
    assert!(figure(daytona, "direct_primitives") > figure(runc, "direct_primitives"));
    assert_eq!(daytona["matrix"]["escape"]["verdict"], "does not qualify");
    assert!(study["explanations"].as_array().unwrap().iter().any(|it| it["cause"] == "defaults"));
    assert_layers(daytona, "stacks", &["seccomp", "dropped-capabilities"]);
    assert_apparmor_stacks_if_it_can(runc);
}

fn measures_an_engine_and_judges_a_product_by_its_pin() {
    let scratch = Scratch::new();
    let pin = "[[pin]]\nsince = 2026-01-01\nversion = '1.3.4'";
    scratch.write("ours.toml", format!("name = 'ours'\nengine = 'runc'\n{pin}"));
    let args =
        ["study", "--product", "ours.toml", "--as-of", "2026-05-21", "-o", "out", "--format=text"];
    let output = scratch.run(&args).exits(0).complains("runc: with-pids.max");
    let output = output.prints("a profile, not the product");
    let study = serde_json::from_slice(&fs::read(scratch.path("out/study.json")).unwrap()).unwrap();
    let (runc, ours) = (sandbox(&study, "runc"), sandbox(&study, "ours"));

    // The same kernel is shared under both; only the installed version may have open escapes.
    let installed =
        if figure(runc, "open_escapes") > 0 { "does not qualify" } else { "with caveats" };
    assert_eq!(runc["matrix"]["escape"]["verdict"], installed);
    assert_eq!(ours["matrix"]["escape"]["verdict"], "with caveats");
    assert_eq!(ours["matrix"]["escape"]["answer"], "yes, through a filter");
    assert_eq!(runc["matrix"]["reconnaissance"]["verdict"], "does not qualify");
    assert_eq!((figure(ours, "version_age_days"), figure(ours, "open_advisories")), (175, 0));
    assert_eq!(ours["matrix"]["patches"]["verdict"], "qualifies");
    assert_layers(runc, "default", &["seccomp", "dropped-capabilities"]);
    assert_layers(runc, "stacks", &["user-namespace", "no_new_privs", "pids.max"]);

    rebuilds_without_root(&scratch, &output.stdout);
    takes_the_operators_rules(&scratch);
    keeps_an_osv_record_as_text(&scratch);
}

fn rebuilds_without_root(scratch: &Scratch, original: &str) {
    // The build folder may be closed to other users.
    fs::copy(observatory(), scratch.path("observatory")).unwrap();
    Output::of(scratch.program("chmod").args(["-R", "a+rX", "."])).exits(0);
    let mut command = scratch.program(scratch.path("observatory"));
    std::os::unix::process::CommandExt::uid(&mut command, NOBODY);
    assert_eq!(Output::of(command.args(["study", "--from", "out"])).exits(0).stdout, original);
}

fn takes_the_operators_rules(scratch: &Scratch) {
    scratch.write("rules.toml", "\u{feff}[escape]\r\nfails = ['Direct_Primitives > 0']\r\n");
    let study =
        scratch.run(&["study", "--from", "out", "--rules", "rules.toml", "--format", "json"]);
    let study = study.exits(0).json();
    let cell = &sandbox(&study, "runc")["matrix"]["escape"];
    assert_eq!(cell["verdict"], "does not qualify");
    assert_eq!(cell["because"][0]["rule"], "direct_primitives > 0");
}

fn keeps_an_osv_record_as_text(scratch: &Scratch) {
    scratch.write("osv.json", osv_record("<b>TEST", "<img src=//host/x> [link](x)"));
    let report =
        |format| scratch.run(&["study", "--from", "out", "--osv", "osv.json", "--format", format]);
    let page =
        report("html").exits(0).prints("&lt;img src=//host/x&gt;").prints("&lt;b&gt;TEST").stdout;
    assert!(!page.contains("<img") && !page.contains("<script") && !page.contains("url("));
    let targets = page.split("href=\"").skip(1);
    let is_inert = |to: &str| ["#", "data:,", "https://"].iter().any(|it| to.starts_with(it));
    assert!(targets.into_iter().all(is_inert));
    assert!(page.contains("href=\"https://www.cve.org/CVERecord?id=CVE-"));
    report("markdown").exits(0).prints("`<img` `src=//host/x>` `[link](x)`");
}

fn a_runtime_that_fails_costs_only_its_row() {
    let scratch = Scratch::new();
    let script = "#!/bin/sh\n[ $1 = --version ] && echo runc version 1.2.6 && exit\necho '<i>no' >&2; exit 1";
    let broken = scratch.write("bin/runc", script);
    fs::set_permissions(broken, fs::Permissions::from_mode(0o755)).unwrap();
    let runtimes = ["--runtime", "runc,runsc", "--binary", "runc=bin/runc"];
    let output = scratch.run(&[&["study", "--format", "json", "-o", "."], &runtimes[..]].concat());
    let study = output.exits(1).complains("runc failed").json();
    let (runc, runsc) = (sandbox(&study, "runc"), sandbox(&study, "runsc"));

    for question in ["escape", "reconnaissance", "hardening"] {
        assert_eq!(runc["matrix"][question]["verdict"], "unmeasured");
    }
    assert_eq!(runc["matrix"]["patches"]["verdict"], "does not qualify");
    assert!(fs::read_to_string(scratch.path("study.html")).unwrap().contains("&lt;i&gt;no"));

    assert_eq!((figure(runsc, "direct_primitives"), figure(runsc, "kernel_leaks")), (0, 0));
    assert!(figure(runsc, "upstream_lag_days") < 0);
    assert_layers(runsc, "default", &["seccomp", "no_new_privs", "dropped-capabilities"]);
    assert_apparmor_stacks_if_it_can(runsc);
}

fn a_layer_that_breaks_or_is_ignored_does_not_stack() {
    // A runc that cannot do user namespaces, and quietly drops no_new_privs.
    const FAULTY: &str = r#"#!/bin/sh
[ "$1" = --version ] && exec runc --version
config="$(dirname "$2")/config.json"
grep -q uidMappings "$config" && echo no user namespaces >&2 && exit 1
sed -i 's/"noNewPrivileges":true/"noNewPrivileges":false/' "$config"
exec runc "$@"
"#;
    let scratch = Scratch::new();
    fs::set_permissions(scratch.write("runc", FAULTY), fs::Permissions::from_mode(0o755)).unwrap();
    let args = ["study", "--runtime", "runc", "--binary", "runc=./runc", "--format", "json"];
    let output = scratch.run(&args).exits(0);
    let study = output.prints("no user namespaces").prints("not in force on guest").json();
    assert_layers(sandbox(&study, "runc"), "breaks", &["user-namespace"]);
    assert_layers(sandbox(&study, "runc"), "untestable", &["no_new_privs"]);
}

fn every_layer_goes_around_a_vmm_and_is_removed() {
    // Each kind of work in `heavy`, once: under emulation its hundreds of rounds take minutes.
    let scratch = Scratch::new();
    let works = [
        "files",
        "memory",
        "processes",
        "threads",
        "signals",
        "pipes",
        "sockets",
        "mapping",
        "disk",
        "timers",
    ];
    scratch.write("short.toml", works.map(|work| format!("[[step]]\nwork = '{work}'\n")).concat());
    let study = scratch.run(&["study", "short.toml", "--runtime", "libkrun", "--format", "json"]);
    let study = study.exits(0).json();
    let libkrun = sandbox(&study, "libkrun");
    let added = [
        "seccomp",
        "apparmor",
        "user-namespace",
        "dropped-capabilities",
        "no_new_privs",
        "pids.max",
    ];
    assert_layers(libkrun, "stacks", &added);
    assert_eq!(libkrun["matrix"]["escape"]["verdict"], "unmeasured");

    // Other tests may be running; what they have made is named in a list that still exists.
    let is_left_over = |name: &str| {
        name.starts_with("observatory-")
            && !fs::exists(format!("/run/observatory/{name}.list")).unwrap()
    };
    let profiles = fs::read_to_string(PROFILES).unwrap();
    assert!(!profiles.split_whitespace().any(is_left_over), "{profiles}");
    let mut cgroups = fs::read_dir("/sys/fs/cgroup").unwrap().flatten();
    assert!(!cgroups.any(|cgroup| is_left_over(&cgroup.file_name().to_string_lossy())));
}

fn the_next_run_unloads_a_killed_trials_profile() {
    let scratch = Scratch::new();
    let is_loaded = || fs::read_to_string(PROFILES).unwrap().contains("observatory-");
    let mut study = scratch.command(&["study", "--runtime", "runc"]);
    let mut study = study.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the trial has loaded its profile", is_loaded);
    study.kill().unwrap();
    study.wait().unwrap();
    assert!(is_loaded());
    scratch.run(&["run", "idle", "--runtime", "runc"]).exits(0);
    assert!(!is_loaded());
}

fn bad_input_is_refused_before_anything_runs() {
    let scratch = Scratch::new();
    let refused = |args: &[&str]| scratch.run(&[&["study", "-o", "out"], args].concat()).exits(2);
    scratch.write("rules.toml", "[escape]\nfails = ['leeks > 0']\n");
    refused(&["--rules", "rules.toml"]).complains("line 2").complains("try `leaks`");
    refused(&["--product", "daytonna"]).complains("try `daytona`");
    scratch.write("up.toml", "name = '../up'\nengine = 'runc'\n");
    refused(&["--product", "up.toml"]).complains("cannot name a product");
    scratch.write(
        "pin.toml",
        "name = 'a'\nengine = 'runsc'\n[[pin]]\nsince = 2026-01-01\nversion = '1.2'",
    );
    refused(&["--product", "pin.toml"]).complains("not a version of runsc");
    refused(&["--from", "."]).complains("holds no study");
    assert!(!scratch.path("out").exists());
}
