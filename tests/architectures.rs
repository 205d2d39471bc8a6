//! A recording of `light` in runc, made in the Arm lab, is read on any machine and set beside one of x86.

use serde_json::json;

use crate::{
    exposure::cves::{column, cves, feed},
    support::{
        Scratch, Subject, Trial,
        arch::{ARCH, by_arch},
        fixtures::with_fixtures,
        needs_lab, needs_runc, needs_x86,
    },
};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        a_cve_is_built_only_for_its_own_architecture,
        an_arm_report_names_only_arms_abis_and_calls,
        the_same_work_is_the_same_on_both_and_an_x86_baseline_has_no_arm_line if || needs_x86().and(needs_runc()),
        one_profile_serves_both if || needs_x86().and(needs_runc()),
        #[full(Arm)]
        a_guest_kernel_for_the_other_architecture_is_refused if needs_lab,
    ]
}

const ARM: &str = "arm.obs.zst";

/// Also has this machine's recording of the same, as runc.obs.
fn with_both() -> Scratch {
    let scratch = with_fixtures();
    scratch.run(&["run", "light", "--runtime=runc", "--runs=2", "-o", "."]).exits(0);
    scratch
}

fn a_cve_is_built_only_for_its_own_architecture() {
    let scratch = with_fixtures();
    feed(
        &scratch,
        &[
            "arch/arm64/mm/fault.c",
            "arch/x86/mm/fault.c",
            "arch/arm/mm/fault.c",
            "arch/arm64/kvm/arm.c",
        ],
    );
    let tiers = |file| column(&cves(&scratch, file, &["--format", "json"]).exits(0), "tier");
    // Its two runs each have a line.
    let on_arm = Vec::from_iter(tiers(ARM).into_iter().step_by(2));
    assert_eq!(on_arm, ["open", "not-built", "not-built", "gated"]);
    assert_eq!(tiers("firecracker.obs.zst"), ["not-built", "open", "not-built", "not-built"]);
}

fn an_arm_report_names_only_arms_abis_and_calls() {
    let scratch = with_fixtures();
    let ceiling =
        scratch.run(&["show", ARM, "--ceiling"]).exits(0).prints("on aarch64").prints("on arm");
    for report in [ceiling, scratch.run(&["exposure", "--from", ARM])] {
        let report = report.prints("socket").stdout;
        assert!(
            ["i386", "x32", "socketcall"].iter().all(|word| !report.contains(word)),
            "{report}"
        );
    }
}

fn the_same_work_is_the_same_on_both_and_an_x86_baseline_has_no_arm_line() {
    let scratch = with_both();
    let guest = ["--kind=use", "--role=guest", "--phase=workload", "--surface=syscall"];
    let note = "the architecture differs: x86_64 → aarch64";
    scratch.run(&[&["diff", "runc.obs", ARM][..], &guest].concat()).exits(0).prints(note);
    scratch.run(&["check", "runc.obs", "--baseline", "x86.baseline", "--update"]).exits(0);
    let baseline = std::fs::read_to_string(scratch.path("x86.baseline")).unwrap();
    let mut words = baseline.split([' ', ',', ':', '\n']);
    assert!(
        baseline.contains(" mkdir\n") && !words.any(|it| ["arm", "aarch64"].contains(&it)),
        "{baseline}"
    );
    scratch
        .run(&[&["check", ARM, "--baseline", "x86.baseline"][..], &guest].concat())
        .exits(0)
        .prints(note);
    scratch.run(&["diff", "runc.obs", ARM, "--kind=allow", "--role=guest"]).prints(note).exits(0);
}

fn one_profile_serves_both() {
    let scratch = with_both();
    let export = |args: &[&str]| scratch.run(&[&["export"], args].concat());
    assert_eq!(export(&[ARM]).exits(0).json()["architectures"], json!(["SCMP_ARCH_AARCH64"]));
    let closed = export(&[ARM, "--close", "unused"]).exits(0).json();
    assert_eq!(closed["architectures"], json!(["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]));
    let both = export(&["runc.obs", ARM]).exits(0).prints("\"mkdir\"").prints("\"mkdirat\"");
    assert_eq!(both.json()["architectures"], json!(["SCMP_ARCH_X86_64", "SCMP_ARCH_AARCH64"]));
    scratch.write("both.json", both.stdout);
    scratch.run(&["run", "light", "--runtime=runc", "--profile=both.json", "-o", "again"]).exits(0);
    export(&["runc.obs", ARM, "--to", "bpf", "-o", "filter"])
        .exits(2)
        .complains("export each alone");
}

fn a_guest_kernel_for_the_other_architecture_is_refused() {
    let scratch = Scratch::new();
    let (offset, magic) = by_arch((0x38, b"ARM\x64"), (0x202, b"HdrS"));
    scratch.write("kernel", [&vec![0; offset][..], magic].concat());
    let complaint =
        format!("is a kernel for {}, and this host is {ARCH}", by_arch("aarch64", "x86_64"));
    scratch.run(&["run", "--runtime=libkrun", "--kernel=kernel"]).exits(2).complains(&complaint);
}
