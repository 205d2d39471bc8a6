//! Exported profiles, under the real runtimes that they are for.

use std::{env, fs};

use observatory_core::model::{Action, Outcome};
use serde_json::{Value, json};

use crate::support::{
    Need, Output, Scratch, Subject, Trial,
    arch::{ARCH, SECCOMPILER_ARCH},
    needs_lab, needs_program, needs_runc, subject,
};

pub const SUBJECTS: &[Subject] = &[("export-workload", workload)];

pub fn tests() -> Vec<Trial> {
    trials![
        runc_passes_the_scenario_under_its_export if needs_runc,
        a_call_or_a_command_outside_the_profile_is_refused if needs_runc,
        the_seccompiler_crate_compiles_the_export,
        a_recording_that_lost_events_needs_force,
        bad_requests_are_named_and_lose_nothing,
        firecracker_boots_under_its_export if needs_firecracker,
    ]
}

/// `OBSERVATORY_RUNS=20` tries each export that often.
fn runs() -> String {
    env::var("OBSERVATORY_RUNS").unwrap_or_else(|_| "2".into())
}

/// Makes one ioctl. With `more`, it also makes another, and a further syscall.
fn workload(args: &[String]) {
    let mut buffer = [0u64; 8];
    // SAFETY: the buffer is larger than what either command writes.
    unsafe {
        libc::ioctl(0, libc::FIONREAD, &mut buffer);
        if args == ["more"] {
            libc::ioctl(0, libc::TIOCGWINSZ, &mut buffer);
            libc::getsid(0);
        }
    }
}

fn export(scratch: &Scratch, recording: &str, format: &str) -> Value {
    scratch.run(&["export", recording, "--to", format, "-o", "export.json"]).exits(0);
    serde_json::from_slice(&fs::read(scratch.path("export.json")).unwrap()).unwrap()
}

fn run_runc(scratch: &Scratch, scenario: &str, flags: &[&str]) -> Output {
    scratch.run(&[&["run", scenario, "--runtime", "runc", "-o", "."], flags].concat())
}

fn runc_passes_the_scenario_under_its_export() {
    // With no filter in the recording, nothing in it shows what runc does under one.
    for recorded_under in ["default", "bare"] {
        let scratch = Scratch::new();
        run_runc(&scratch, "heavy", &["--profile", recorded_under]).exits(0);
        let profile = export(&scratch, "runc.obs", "oci-seccomp").to_string();
        for setup_only in ["mount", "pivot_root", "unshare", "keyctl", "sethostname", "seccomp"] {
            assert!(!profile.contains(&format!("\"{setup_only}\"")), "{setup_only} in {profile}");
        }
        for flag in ["--no-new-privileges=true", "--no-new-privileges=false"] {
            run_runc(&scratch, "heavy", &["--profile", "export.json", flag, "--runs", &runs()])
                .exits(0);
        }
    }
}

fn a_call_or_a_command_outside_the_profile_is_refused() {
    let scratch = Scratch::new();
    for (file, args) in [("usual.toml", &[][..]), ("more.toml", &["more"])] {
        let command = json!(subject("export-workload", args));
        scratch
            .write(file, format!("rootfs = '/'\n[[step]]\nname = 'work'\ncommand = {command}\n"));
    }
    run_runc(&scratch, "usual.toml", &[]).exits(0);
    export(&scratch, "runc.obs", "oci-seccomp");
    run_runc(&scratch, "more.toml", &["--profile", "export.json"]).exits(0);

    let run = scratch.open("runc.obs");
    let mut refused: Vec<_> = (run.rows().map(|(row, _)| row))
        .filter(|row| row.outcome == Outcome::Refused && row.name != "clone3")
        .map(|row| (&*row.name, row.detail.as_deref(), row.action))
        .collect();
    refused.sort();
    let errno = Some(Action::Errno);
    assert_eq!(refused, [("getsid", None, errno), ("ioctl", Some("TIOCGWINSZ"), errno)]);
}

fn recorded_workload() -> Scratch {
    let scratch = Scratch::new();
    scratch.record(&[], &subject("export-workload", &[])).0.exits(0);
    scratch
}

fn assert_compiles(policy: &Value) {
    let text = policy.to_string();
    let compiled = seccompiler::compile_from_json(text.as_bytes(), SECCOMPILER_ARCH);
    assert_eq!(compiled.unwrap().len(), policy.as_object().unwrap().len());
}

fn the_seccompiler_crate_compiles_the_export() {
    let policy = export(&recorded_workload(), "out.obs", "seccompiler");
    assert_compiles(&policy);
    let rules = policy.as_object().unwrap().values().next().unwrap()["filter"].as_array().unwrap();
    let ioctls: Vec<_> = rules.iter().filter(|rule| rule["syscall"] == "ioctl").collect();
    let test = json!({"index": 1, "type": "dword", "op": "eq", "val": libc::FIONREAD});
    assert_eq!(ioctls, [&json!({"syscall": "ioctl", "comment": "FIONREAD", "args": [test]})]);
}

fn a_recording_that_lost_events_needs_force() {
    let scratch = recorded_workload();
    let whole = fs::read_to_string(scratch.path("out.obs")).unwrap();
    let (body, trailer) = whole.trim_end().rsplit_once('\n').unwrap();
    let export_with = |kind: &str, flags: &[&str]| {
        let gap = json!({"gap": {"kind": kind, "why": "planted"}});
        scratch.write("gap.obs", format!("{body}\n{gap}\n{trailer}\n"));
        scratch.run(&[&["export", "gap.obs", "--to", "oci-seccomp"], flags].concat())
    };
    for kind in ["lost_counts", "lost_tasks", "cut_file", "failed"] {
        assert_eq!(export_with(kind, &[]).exits(2).complains("--force").stdout, "");
    }
    export_with("lost_counts", &["--force"]).exits(0).complains("may refuse").prints("FIONREAD");
    assert!(!export_with("lost_detail", &["--force"]).exits(0).stdout.contains("args"));
    export_with("late_attach", &[]).exits(0).complains("lacks start-up");
}

fn bad_requests_are_named_and_lose_nothing() {
    let scratch = recorded_workload();
    scratch.write("kept.json", "earlier");
    let export = |flags: &[&str]| scratch.run(&[&["export", "out.obs", "--to"], flags].concat());
    export(&["oci-seccomp", "--role", "nobody", "-o", "kept.json"])
        .exits(2)
        .complains("no role nobody");
    export(&["seccompiler", "--sandbox", "9"]).exits(2).complains("no sandbox 9");
    export(&["perfetto", "-o", "./out.obs"]).exits(2).complains("the recording itself");
    assert_eq!(fs::read_to_string(scratch.path("kept.json")).unwrap(), "earlier");
    assert!(export(&["perfetto"]).exits(0).json().to_string().contains("workload"));
}

pub fn needs_firecracker() -> Need {
    needs_lab().and(needs_program("firecracker")).and(needs_program("seccompiler-bin"))
}

/// Compiles a policy with firecracker's own compiler, and runs `light` into `firecracker.obs`.
pub fn run_firecracker_under(scratch: &Scratch, policy: &str, flags: &[&str]) -> Output {
    let compile =
        ["--target-arch", ARCH.into(), "--input-file", policy, "--output-file", "policy.bpf"];
    Output::of(scratch.program("seccompiler-bin").args(compile)).exits(0);
    let file = format!("firecracker={}", scratch.path("policy.bpf").display());
    let filter = ["--flag", "firecracker=--seccomp-filter", "--flag", &file];
    let run = ["run", "light", "--runtime", "firecracker", "-o", "."];
    scratch.run(&[&run[..], &filter, flags].concat())
}

fn firecracker_boots_under_its_export() {
    let scratch = Scratch::new();
    // A filter that refuses next to nothing still marks where each thread's set-up ends.
    let open = json!({"default_action": "allow", "filter_action": "trap", "filter": [{"syscall": "acct"}]});
    scratch.write("open.json", json!({"vmm": open, "api": open, "vcpu": open}).to_string());
    run_firecracker_under(&scratch, "open.json", &[]).exits(0);

    let policy = export(&scratch, "firecracker.obs", "seccompiler");
    assert_compiles(&policy);
    let (vmm, vcpu) = (policy["vmm"].to_string(), policy["vcpu"].to_string());
    assert!(vcpu.contains("KVM_RUN") && !vmm.contains("KVM_RUN") && !vmm.contains("KVM_CREATE_VM"));
    run_firecracker_under(&scratch, "export.json", &["--runs", &runs()]).exits(0);
}
