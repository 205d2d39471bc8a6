//! The microVM monitors, runsc's platforms, and the other runtimes that need the lab.

mod bad_input;
mod monitors;
mod roles;

use std::{collections::BTreeSet, fs};

use observatory_core::model::{Phase, Row, Surface};

use self::monitors::{
    CLOUD_HYPERVISOR, LIBKRUN, assert_complete, busybox_scenario, for_each_monitor, roles_that_ask,
    rows, run,
};
use crate::{
    run::oracles::{assert_counts_equal_straces, strace_run},
    support::{
        Place, Scratch, Subject, Trial, expect::syscall_names, leftovers::assert_nothing_is_left,
        needs_lab,
    },
};

pub const SUBJECTS: &[Subject] = &[];

const ALL_SURFACES: [&str; 2] = ["--surfaces", "lsm,capability,io_uring,kvm_exit,path"];

pub fn tests() -> Vec<Trial> {
    let footprints = for_each_monitor![a_footprint_has_every_surface];
    let footprints = footprints
        .into_iter()
        .map(|trial| trial.always(&[Place::Lab]).full(&[Place::Arm]))
        .collect();
    let monitors = for_each_monitor![
        calls_and_ioctls_equal_straces,
        a_users_command_runs_in_their_root,
        kvm_is_offered_only_when_asked,
    ];
    let others = trials![
        #[always(Lab)]
        runsc_runs_on_each_platform if needs_lab,
    ];
    [footprints, monitors, others, bad_input::tests(), roles::tests()]
        .into_iter()
        .flatten()
        .collect()
}

fn a_footprint_has_every_surface(monitor: &str) {
    let scratch = Scratch::new();
    let (output, run) = run(&scratch, "light", monitor, &ALL_SURFACES);
    output.exits(0);
    assert_complete(&run);
    assert_nothing_is_left(&run);
    assert!(run.sandbox().unwrap().version.is_some());
    assert_eq!(roles_that_ask(&run, "KVM_RUN"), ["vcpu"].into());
    assert_eq!(roles_that_ask(&run, "KVM_CREATE_VM"), ["vmm"].into());

    let exits = rows(&run, |row| row.surface == Surface::KvmExit);
    assert!(exits.iter().any(|row| row.phase == Phase::Workload), "{exits:?}");
    assert!(exits.iter().all(|row| &*row.role == "vcpu"), "{exits:?}");
    let ioctl_hooks = rows(&run, |row| row.surface == Surface::Lsm && row.name == "file_ioctl");
    assert!(ioctl_hooks.iter().any(|row| &*row.role == "vcpu"));

    // The guest's files reach the host through its disk or share, and its memory does not.
    let writes_in = |step: &str| {
        let calls = syscall_names(&run, |row| row.step.as_deref() == Some(step));
        ["lseek", "pwritev", "io_uring_enter", "io_submit"].iter().any(|call| calls.contains(*call))
    };
    assert!(writes_in("files") && !writes_in("memory"));

    let ceilings = scratch.run(&["show", "--format", "json", &format!("{monitor}.obs")]).json();
    let mut ceilings = ceilings["ceilings"].as_array().unwrap().iter();
    let filtered = &ceilings.find(|it| it["role"] == "vcpu").unwrap()["filtered"];
    match monitor {
        LIBKRUN => assert_eq!(filtered, false),
        CLOUD_HYPERVISOR => assert_eq!(filtered, true),
        _ => assert!(filtered.is_boolean(), "it depends on the build, but must be stated"),
    }
}

fn calls_and_ioctls_equal_straces(monitor: &str) {
    let scratch = Scratch::new();
    let calls = strace_run(&scratch, "light", monitor);
    let run = scratch.open(&format!("{monitor}.obs"));
    assert_complete(&run);
    assert_counts_equal_straces(&run, &calls);

    // Where commands share a number, strace gives "A or B".
    let ioctls = calls.iter().filter(|call| call.name == "ioctl");
    let theirs: BTreeSet<Vec<&str>> = ioctls
        .map(|call| call.arguments.split([',', ')', '<']).nth(1).unwrap())
        .map(|command| command.trim().split(" or ").collect())
        .collect();
    let ours = rows(&run, |row| row.surface == Surface::Syscall && row.name == "ioctl");
    let ours: BTreeSet<&str> = ours.iter().map(|row| row.detail.as_deref().unwrap()).collect();
    let shared = theirs.iter().filter(|names| names.iter().any(|name| ours.contains(name))).count();
    assert!(shared > 15 && shared == theirs.len() && shared == ours.len(), "{ours:?}\n{theirs:?}");
}

fn a_users_command_runs_in_their_root(monitor: &str) {
    let scratch = Scratch::new();
    scratch.write("data/greeting", "hello");
    let script = "[ $(busybox cat /in/greeting) = hello ]; echo noise; echo new >/bin/new
                  echo changed >/in/greeting || true; busybox sleep 1000 &";
    let works = ["processes", "threads", "sockets", "mapping", "disk", "timers"];
    let steps = works.map(|work| format!("[[step]]\nwork = '{work}'\n")).concat();
    let more = format!("{steps}[{monitor}]\nmounts = [{{ source = 'data', target = '/in' }}]");
    let (output, run) = run(&scratch, busybox_scenario(&scratch, script, &more), monitor, &[]);
    output.exits(0);
    assert_complete(&run);
    assert!(!scratch.path("root/bin/new").exists());
    assert_eq!(fs::read_to_string(scratch.path("data/greeting")).unwrap(), "hello");
    assert!(!syscall_names(&run, |row| row.step.as_deref() == Some("sockets")).contains("socket"));
}

fn runsc_runs_on_each_platform() {
    for platform in ["ptrace", "systrap", "kvm"] {
        let (output, run) = run(&Scratch::new(), "light", "runsc", &["--platform", platform]);
        output.exits(0);
        assert_complete(&run);
        let at_work = |row: &Row| row.phase == Phase::Workload;
        let on_kvm = platform == "kvm";
        assert_eq!(syscall_names(&run, at_work).contains("ptrace"), platform == "ptrace");
        assert_eq!(rows(&run, |row| at_work(row) && &*row.role == "stub").is_empty(), on_kvm);
        assert_eq!(roles_that_ask(&run, "KVM_RUN").contains("sentry"), on_kvm);
        assert_eq!(rows(&run, |row| row.surface == Surface::KvmExit).is_empty(), !on_kvm);
    }
}

fn kvm_is_offered_only_when_asked(monitor: &str) {
    let scratch = Scratch::new();
    scratch.write("kvm.toml", "[[step]]\nprobe = 'kvm'");
    for (flags, works) in [(&[][..], false), (&["--nested-kvm"], true)] {
        let (output, run) = run(&scratch, "kvm.toml", monitor, flags);
        output.exits(0);
        assert_eq!(run.probes[0].works, works, "{:?}", run.probes);
    }
}
