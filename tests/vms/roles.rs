//! The role rules, held to recordings of real monitors and to runtimes that a user starts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use observatory_capture::Rules;
use observatory_common::kernel::{Name, RoleId, Trigger};
use observatory_core::{
    footprint::{Footprint, Run},
    model::{Phase, PhaseSource, TaskChange},
};

use super::monitors::{
    CLOUD_HYPERVISOR, FIRECRACKER, assert_complete, needs_monitor, roles_that_ask, rows,
};
use crate::support::{
    Scratch, Trial, bundle::busybox_bundle, expect::syscall_names, needs_lab, needs_program,
    needs_x86,
};

pub fn tests() -> Vec<Trial> {
    trials![
        the_rules_fit_a_recorded_firecracker,
        the_rules_fit_a_recorded_cloud_hypervisor,
        qemu if || needs_x86().and(needs_lab()).and(needs_program("qemu-system-x86_64")),
        crun if || needs_lab().and(needs_program("crun")),
        jailer if || needs_monitor(FIRECRACKER).and(needs_program("jailer")),
    ]
}

fn the_rules_fit_a_recorded_firecracker() {
    replay(FIRECRACKER, &[("firecracker", "vmm"), ("fc_api", "api"), ("fc_vcpu 0", "vcpu")]);
}

fn the_rules_fit_a_recorded_cloud_hypervisor() {
    let roles = [
        ("cloud-hyperviso", "runtime"),
        ("vmm", "vmm"),
        ("http-server", "api"),
        ("vcpu0", "vcpu"),
        ("_disk0_q0", "device"),
        ("serial-manager", "device"),
        ("vmm_signal_hand", "helper"),
        ("payload_loader", "helper"),
    ];
    replay(CLOUD_HYPERVISOR, &roles);
}

/// Puts a recording's execs and renames through today's rules. Each thread must get the role that
/// it got then, which `expected` gives by its name.
fn replay(monitor: &str, expected: &[(&str, &str)]) {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/vms");
    let footprint = Footprint::open(&fixtures.join(format!("{monitor}.obs.zst"))).unwrap();
    let run = footprint.runs().next().unwrap();
    assert_complete(run);
    assert_eq!(roles_that_ask(run, "KVM_RUN"), ["vcpu"].into());

    let rules = Rules::load(None).unwrap();
    let after = |from: RoleId, on: Trigger, name: &str| {
        let name = Name::new(name.as_bytes());
        rules.table().iter().find(|rule| rule.matches(from, on, &name)).map(|rule| rule.to)
    };
    // A recording gives a new thread's role, which is its creator's, but not who that is.
    let mut ids = BTreeMap::new();
    let mut threads = BTreeMap::new();
    for event in &run.task_events {
        let id = match event.change {
            TaskChange::Exec => after(RoleId::ANY_PROGRAM, Trigger::EXEC, &event.name).unwrap(),
            TaskChange::Born if ids.is_empty() => continue,
            TaskChange::Born => ids[&event.role],
            TaskChange::Rename => {
                let before = threads[&event.serial];
                after(before, Trigger::RENAME, &event.name).unwrap_or(before)
            }
            _ => continue,
        };
        let (runtime, role) = rules.describe(id).unwrap();
        assert_eq!((runtime.as_str(), role), (monitor, &event.role), "{event:?}");
        ids.insert(role, id);
        threads.insert(event.serial, id);
    }
    let found: BTreeSet<_> = run.tree.threads().map(|it| (it.name.as_str(), &*it.role)).collect();
    assert!(expected.iter().all(|pair| found.contains(pair)), "{found:?}");
}

#[track_caller]
fn assert_recognised(run: &Run, runtime: &str) {
    let sandbox = run.sandbox().unwrap();
    assert_eq!((sandbox.runtime.as_str(), sandbox.phases), (runtime, PhaseSource::Inferred));
}

/// Its firmware finds nothing to boot and resets, which ends it.
fn qemu() {
    let command = "qemu-system-x86_64 -enable-kvm -nodefaults -display none -nic none -m 32 \
                   -no-reboot -boot reboot-timeout=0";
    let (output, run) = Scratch::new().record(&[], &command.split(' ').collect::<Vec<_>>());
    output.exits(0);
    assert_complete(&run);
    assert_recognised(&run, "qemu");
    assert_eq!(roles_that_ask(&run, "KVM_RUN"), ["vcpu"].into());
    assert_eq!(roles_that_ask(&run, "KVM_CREATE_VM"), ["vmm"].into());
    let creates =
        rows(&run, |row| row.name == "ioctl" && row.detail.as_deref() == Some("KVM_CREATE_VM"));
    assert!(creates.iter().all(|row| row.phase == Phase::Setup));
}

fn crun() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sync"]);

    let (output, run) = scratch.record(&[], &["crun", "--root", "state", "run", "e2e-crun"]);
    output.exits(0);
    assert_complete(&run);
    assert_recognised(&run, "crun");
    let calls = |role, phase| syscall_names(&run, |row| &*row.role == role && row.phase == phase);
    assert!(calls("init", Phase::Setup).contains("pivot_root"));
    assert!(calls("guest", Phase::Workload).contains("sync"));
    assert!(calls("guest", Phase::Setup).is_empty());
}

fn jailer() {
    let scratch = Scratch::new();
    let [program, jail] = [which::which(FIRECRACKER).unwrap(), scratch.path("")];
    let command = format!(
        "jailer --id e2e --uid 65534 --gid 65534 --exec-file {} --chroot-base-dir {} -- --version",
        program.display(),
        jail.display()
    );
    // A build against glibc does not start in the empty jail, which changes nothing before that.
    let (_, run) = scratch.record(&[], &command.split(' ').collect::<Vec<_>>());
    assert_recognised(&run, FIRECRACKER);
    let calls = syscall_names(&run, |row| &*row.role == "jailer" && row.phase == Phase::Setup);
    assert!(
        ["pivot_root", "setuid", "execve"].iter().all(|call| calls.contains(*call)),
        "{calls:?}"
    );
}
