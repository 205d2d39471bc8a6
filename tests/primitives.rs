//! The primitives' verdicts in real runc and runsc.

use std::collections::BTreeMap;

use observatory_capture::run::needs_host_module;
use observatory_core::{
    footprint::{Footprint, Run},
    model::{
        Primitive,
        PrimitiveVerdict::{
            self, Absent, Contained, Direct, Filtered, HostRefused, Skipped, Unknown,
        },
    },
};
use serde_json::json;

use crate::support::{Output, Scratch, Subject, Trial, in_lab, needs_lab};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Arm)]
        runc_lets_ptrace_through_and_runsc_nothing_in_every_run,
        the_profile_decides_the_verdict,
        a_probe_that_is_killed_is_a_result,
        lean_mode_never_calls_a_refusal_absent,
        a_sandbox_with_no_probes_is_judged_by_its_ceiling,
        a_module_is_loaded_only_with_consent if needs_lab,
    ]
}

fn by_name(run: &Run) -> BTreeMap<String, Primitive> {
    run.primitives().into_iter().map(|it| (it.result.name.to_string(), it)).collect()
}

fn count(primitives: &BTreeMap<String, Primitive>, verdict: PrimitiveVerdict) -> usize {
    primitives.values().filter(|primitive| primitive.verdict == verdict).count()
}

fn in_runc(scratch: &Scratch, scenario: &str, flags: &[&str]) -> Run {
    scratch.run(&[&["run", scenario, "--runtime", "runc", "-o", "."], flags].concat()).exits(0);
    scratch.open("runc.obs")
}

/// A profile that allows all but one syscall.
fn all_but(scratch: &Scratch, syscall: &str, action: &str) -> [&'static str; 2] {
    let rules = [json!({"names": [syscall], "action": action})];
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules});
    scratch.write("profile.json", profile.to_string());
    ["--profile", "profile.json"]
}

fn runc_lets_ptrace_through_and_runsc_nothing_in_every_run() {
    let scratch = Scratch::new();
    // Emulated, a run takes ten times as long.
    let times = if in_lab() { "1" } else { "5" };
    let args = ["run", "primitives", "--runtime", "runc,runsc", "--runs", times, "-o", "."];
    let table = scratch.run(&args).exits(0).stdout;
    let ptrace = table.lines().find(|line| line.trim_start().starts_with("ptrace  ")).unwrap();
    assert!(ptrace.split_whitespace().eq(["ptrace", "direct", "ok", "contained", "ok"]), "{table}");

    let [runc, runsc] = ["runc.obs", "runsc.obs"].map(|file| {
        let runs: Vec<_> =
            Footprint::open(&scratch.path(file)).unwrap().runs().map(by_name).collect();
        let words =
            |run: &BTreeMap<_, Primitive>| run.values().map(|it| it.verdict).collect::<Vec<_>>();
        assert_eq!(runs.len().to_string(), times);
        assert_eq!((runs[0].len(), count(&runs[0], Unknown)), (26, 0));
        assert!(runs.iter().all(|run| words(run) == words(&runs[0])), "{table}");
        runs[0].clone()
    });
    assert!(
        runc["ptrace"].evidence.iter().any(|row| row.detail.as_deref() == Some("PTRACE_ATTACH"))
    );
    assert_eq!((runc["bpf"].verdict, runc["kvm"].verdict), (Filtered, Absent));
    assert_eq!(runc["core_pattern"].verdict, HostRefused);
    for probe in ["nf_tables", "af_packet", "af_alg", "af_vsock", "xfrm"] {
        assert_eq!(runc[probe].verdict == Skipped, needs_host_module(probe), "{probe}");
    }
    assert_eq!((count(&runsc, Direct), runsc["splice"].verdict), (0, Contained));
}

fn the_profile_decides_the_verdict() {
    let scratch = Scratch::new();
    let probes = ["ptrace", "mount", "bpf", "keyring", "open_by_handle", "core_pattern"];
    scratch.write("some.toml", probes.map(|name| format!("[[step]]\nprobe = '{name}'\n")).concat());
    let under = |flags: &[&str]| by_name(&in_runc(&scratch, "some.toml", flags));

    let tight = under(&all_but(&scratch, "ptrace", "SCMP_ACT_ERRNO"));
    assert_eq!(tight["ptrace"].verdict, Filtered);
    let bare = under(&["--profile", "bare"]);
    assert_eq!((count(&bare, Filtered), bare["mount"].verdict), (0, HostRefused));
    let privileged = under(&["--profile", "privileged"]);
    assert_eq!(count(&privileged, Direct), probes.len(), "{privileged:#?}");
}

fn a_probe_that_is_killed_is_a_result() {
    let scratch = Scratch::new();
    let flags = all_but(&scratch, "ptrace", "SCMP_ACT_KILL_PROCESS");
    let primitives = by_name(&in_runc(&scratch, "primitives", &flags));
    let Primitive { result, verdict, .. } = &primitives["ptrace"];
    assert_eq!((result.guest.as_str(), *verdict), ("killed", Filtered));
    assert_eq!(primitives["splice"].verdict, Direct);
}

fn lean_mode_never_calls_a_refusal_absent() {
    let primitives = by_name(&in_runc(&Scratch::new(), "primitives", &["--lean"]));
    assert_eq!((primitives["bpf"].verdict, primitives["ptrace"].verdict), (Unknown, Direct));
}

fn a_sandbox_with_no_probes_is_judged_by_its_ceiling() {
    let scratch = Scratch::new();
    scratch.write("one.toml", "[[step]]\nprobe = 'splice'\n");
    in_runc(&scratch, "one.toml", &[]);
    let shown = scratch.run(&["show", "runc.obs", "--format", "json"]).exits(0).json();
    let exposure = shown["exposure"].as_array().unwrap();
    let reach = |name| exposure.iter().find(|it| it["name"] == name).unwrap()["reach"].clone();
    assert_eq!(
        ["splice", "ptrace", "bpf", "userns"].map(reach),
        ["touched", "open", "filtered", "filtered"]
    );
}

fn a_module_is_loaded_only_with_consent() {
    let scratch = Scratch::new();
    scratch.write("one.toml", "[[step]]\nprobe = 'af_alg'\n");
    let probe = |flags: &[&str]| {
        let flags = [flags, &["--profile", "bare"]].concat();
        let verdict = by_name(&in_runc(&scratch, "one.toml", &flags))["af_alg"].verdict;
        (verdict, std::path::Path::new("/sys/module/af_alg").exists())
    };
    // An earlier test in the same VM may have loaded it.
    let modules = ["--remove", "algif_hash", "algif_skcipher", "af_alg"];
    Output::of(scratch.program("modprobe").args(modules)).exits(0);
    assert_eq!(probe(&[]), (Skipped, false));
    assert_eq!(probe(&["--allow-module-load"]), (Direct, true));
    assert_eq!(probe(&[]), (Direct, true));
    Output::of(scratch.program("modprobe").args(modules)).exits(0);
}
