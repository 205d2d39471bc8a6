//! Which processes make up a sandbox, and what it is called.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use observatory_core::{
    footprint::Run,
    model::{GapKind, Phase},
};
use serde_json::{Value, json};

use super::watcher::{Watcher, in_bwrap};
use crate::support::{
    Need, Output, Scratch,
    attached::{Attached, cgroup_root},
    bundle::{busybox_bundle, edit_spec, runc_bundle},
    expect::{assert_by, assert_gaps, syscalls, who_and_when},
    raw, subject, wait_until,
};

fn only_recording(scratch: &Scratch) -> Run {
    let mut names = fs::read_dir(scratch.path("out")).unwrap().map(|entry| entry.unwrap().path());
    scratch.open(
        names.find(|path| path.extension() == Some("zst".as_ref())).unwrap().to_str().unwrap(),
    )
}

pub fn bubblewrap_is_set_up_and_then_runs_its_guest() {
    let scratch = Scratch::new();
    let script = format!("exec {}", in_bwrap("work", &["syscall 999"]));
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["sh", "-c", &script]);
    output.exits(0);
    assert_gaps(&run, &[]);
    assert_by(&run, "syscall_999", who_and_when, &[("1 guest workload", 1)]);
    let mounts = syscalls(&run).filter(|(row, _)| ["mount", "pivot_root"].contains(&&*row.name));
    assert_eq!(
        BTreeSet::from_iter(mounts.map(|(row, _)| who_and_when(row))),
        ["1 runtime setup".into()].into()
    );
    let profile =
        scratch.run(&["export", "out.obs", "--to", "oci-seccomp", "--force"]).exits(0).stdout;
    assert!(profile.contains("\"exit_group\"") && !profile.contains("\"mount\""), "{profile}");
}

pub fn bubblewrap_is_found_when_it_is_run_by_its_descriptor() {
    let scratch = Scratch::new();
    let command = in_bwrap("work", &["syscall 999"]).replacen("bwrap", "/proc/self/fd/3", 1);
    let script = format!("exec 3<$(command -v bwrap); exec -a bwrap {command}");
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["bash", "-c", &script]);
    output.exits(0);
    assert_by(&run, "syscall_999", who_and_when, &[("1 guest workload", 1)]);
}

pub fn the_commands_of_one_container_are_one_sandbox() {
    let scratch = Scratch::new();
    let id = runc_bundle(&scratch, "work", &[]).rsplit(' ').next().unwrap().to_owned();
    let annotations = json!({
        "io.kubernetes.cri.sandbox-namespace": "ci", "io.kubernetes.cri.sandbox-name": "job\u{1b}\"",
        "io.kubernetes.cri.container-name": "build", "io.kubernetes.cri.image-name": "node:22",
    });
    edit_spec(&scratch, "config.json", "config.json", |spec| spec["annotations"] = annotations);
    let mut watcher = Watcher::of_shell(&scratch, "-o out");
    // As under an engine, the id comes after hundreds of bytes of options.
    let runc = format!("runc --root state --log {}log", "./".repeat(300));
    watcher.run(&format!("mkfifo in; exec 3<>in; {runc} create --bundle $PWD {id} <in 3>&-"));
    watcher.run(&format!("{runc} --version; {runc} state {id}; {runc} start {id}; {runc} list"));
    watcher.run(&format!("{runc} exec --cwd / {id} /e2e subject work 'syscall 999'; exec 3>&-"));
    watcher.run(&format!("until {runc} state {id} | grep -q stopped; do sleep 0.1; done"));
    watcher.run(&format!("sleep 1; {runc} delete {id}"));
    watcher.wait_for("ended", 1);
    assert_eq!(watcher.finish(), Some(0));

    let run = only_recording(&scratch);
    assert_gaps(&run, &[]);
    assert_eq!(run.sandboxes.len(), 1);
    assert_by(&run, "syscall_999", who_and_when, &[("1 guest workload", 1)]);
    let deletes = |row: &observatory_core::model::Row| {
        row.name == "unlinkat" && who_and_when(row) == "1 runtime teardown"
    };
    assert!(syscalls(&run).any(|(row, _)| deletes(row)));
    let sandbox = &watcher.events("started")[0]["sandbox"];
    let said = ["name", "container_id", "image"].map(|field| &sandbox[field]);
    assert_eq!(said, [r#"ci/job\x1b"/build"#, &id, "node:22"]);
    assert_eq!(sandbox["labels"]["io.kubernetes.pod.namespace"], "ci");
}

pub fn containers_with_one_id_are_told_apart_by_their_state_folders() {
    let scratch = Scratch::new();
    runc_bundle(&scratch, "work", &[]);
    let mut watcher = Watcher::of_shell(&scratch, "-o out");
    watcher.run("mkfifo in; exec 3<>in; mkdir a b");
    for name in ["a", "b"] {
        edit_spec(&scratch, "config.json", &format!("{name}/config.json"), |spec| {
            spec["linux"]["cgroupsPath"] = format!("e2e-{:x}", fastrand::u64(..)).into();
            spec["root"]["path"] = json!(scratch.path("rootfs"));
        });
        watcher.run(&format!("runc --root $PWD/{name}/state run -d -b {name} web <in 3>&-"));
    }
    let exec = |number| format!("exec web /e2e subject work 'syscall {number}'");
    watcher.run(&format!("runc --root $PWD/a/state {}", exec(901)));
    watcher.run(&format!("runc --root=$PWD//a/./state/ {}", exec(902)));
    watcher.run(&format!("runc --root $PWD/b/state {}", exec(903)));
    watcher
        .run("runc --root $PWD/a/state delete -f web; runc --root $PWD/b/state delete --force web");
    watcher.wait_for("ended", 2);
    assert_eq!(watcher.finish(), Some(0));

    let run = only_recording(&scratch);
    assert_eq!(run.sandboxes.len(), 2);
    for (name, sandbox) in [("syscall_901", 1), ("syscall_902", 1), ("syscall_903", 2)] {
        assert_by(&run, name, who_and_when, &[(&format!("{sandbox} guest workload"), 1)]);
    }
    let removals = syscalls(&run).filter(|(row, _)| row.name == "unlinkat");
    let removers = BTreeSet::from_iter(removals.map(|(row, _)| row.sandbox.0));
    assert_eq!(removers, [1, 2].into());
}

pub fn a_runtime_that_moves_its_child_into_a_watched_cgroup_is_known() {
    let (scratch, name) = (Scratch::new(), format!("e2e-{:x}", fastrand::u64(..)));
    let runc = runc_bundle(&scratch, "work", &["syscall 999"]);
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        spec["linux"]["cgroupsPath"] = format!("/{name}/box").into();
    });
    let folder = cgroup_root().join(&name);
    fs::create_dir(&folder).unwrap();
    let recorder = Attached::attach(&scratch, "out.obs", &["--cgroup", folder.to_str().unwrap()]);
    Output::of(scratch.program("sh").args(["-c", &runc])).exits(0);
    // With cgroup v1, runc has made one in every hierarchy.
    let hierarchies = fs::read_dir("/sys/fs/cgroup").unwrap().map(|entry| entry.unwrap().path());
    for made in hierarchies.map(|root| root.join(&name)).chain([folder]) {
        let _ = fs::remove_dir(made.join("box"));
        wait_until("the cgroup is gone", || fs::remove_dir(&made).is_ok() || !made.exists());
    }
    let run = recorder.wait(&scratch);
    assert_by(&run, "syscall_999", who_and_when, &[("1 guest workload", 1)]);
    let roles =
        BTreeSet::from_iter(syscalls(&run).map(|(row, _)| format!("{} {}", row.sandbox, row.role)));
    assert_eq!(Vec::from_iter(roles), ["1 guest", "1 init", "1 runtime"]);
    assert!(syscalls(&run).any(|(row, _)| row.name == "unshare" && row.phase == Phase::Setup));
}

pub fn needs_landlock() -> Need {
    const VERSION: i64 = 1;
    let version = raw::call(libc::SYS_landlock_create_ruleset, &[0, 0, VERSION]);
    if version > 0 { Ok(()) } else { Err("this kernel has no Landlock".into()) }
}

/// Runs `true` under Landlock, and `sleep` beside it.
pub fn restrict_a_child(_: &[String]) {
    const MAKE_BLOCK: u64 = 1 << 11;
    raw::wait(raw::child(|| {
        let handled = MAKE_BLOCK;
        let ruleset =
            raw::call(libc::SYS_landlock_create_ruleset, &[&raw const handled as i64, 8, 0]);
        assert_eq!(raw::call(libc::SYS_landlock_restrict_self, &[ruleset, 0]), 0);
        Command::new("true").status().unwrap();
    }));
    Command::new("sleep").arg("0").status().unwrap();
}

pub fn landlock_is_among_a_roles_privileges() {
    let (output, run) = Scratch::new().record(&["--surfaces=syscall"], &subject("landlocked", &[]));
    output.exits(0);
    let has =
        |role| run.confinement().find(|group| &*group.role == role).unwrap().privileges.landlock;
    assert_eq!([has("guest"), has("sleep")], [true, false]);
}

/// Creates and starts a container that sleeps, as an engine would. With no `pid_namespace` it has the host's.
fn start_container(scratch: &Scratch, runtime: &str, id: &str, pid_namespace: Option<Value>) {
    edit_spec(scratch, "config.json", &format!("{id}/config.json"), |spec| {
        spec["root"]["path"] = json!(scratch.path("rootfs"));
        let namespaces = spec["linux"]["namespaces"].as_array_mut().unwrap();
        namespaces.retain(|namespace| namespace["type"] != "pid");
        namespaces.extend(pid_namespace);
    });
    let script = format!(
        "{runtime} create --pid-file $PWD/{id}.pid --bundle $PWD/{id} {id} && {runtime} start {id}"
    );
    assert!(
        scratch
            .program("sh")
            .args(["-c", &script])
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
}

/// It looks at the whole host, so it runs in the lab.
pub fn running_containers_are_told_apart_whatever_they_share() {
    const RUNSC: &str = "runsc --network=none";
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sleep", "3600"]);
    let own = || Some(json!({"type": "pid"}));
    start_container(&scratch, "runc", "first", own());
    let first = format!("/proc/{}/ns/pid", fs::read_to_string(scratch.path("first.pid")).unwrap());
    start_container(&scratch, "runc", "joined", Some(json!({"type": "pid", "path": first})));
    start_container(&scratch, "runc", "host-pid", None);
    start_container(&scratch, "crun", "by-crun", own());
    // Where containerd has crun keep its state.
    let crun = "crun --root /run/containerd/runc/e2e";
    start_container(&scratch, crun, "by-shim", own());
    start_container(&scratch, RUNSC, "by-runsc", own());
    let shell = |script: &str| Output::of(scratch.program("sh").args(["-c", script])).exits(0);

    let two =
        Attached::attach(&scratch, "two.obs", &["--container", "joined", "--container", "by-crun"]);
    let mut watcher = Watcher::start(&scratch, "--all -o out");
    start_container(&scratch, "crun", "later", own());
    shell(
        "for id in first joined; do runc exec $id /busybox sync; done; crun exec by-crun /busybox sync",
    );
    shell("runc state first; crun exec later /busybox sync; bwrap --dev-bind / / sync");
    shell(&format!(
        "for id in host-pid joined first; do runc delete -f $id; done; {RUNSC} delete -force by-runsc"
    ));
    shell(&format!("crun delete -f by-crun; crun delete -f later; {crun} delete -f by-shim"));
    watcher.wait_for("ended", 8);
    watcher.signal(Signal::SIGTERM);
    assert_eq!(watcher.finish(), Some(0));

    // Each sandbox as its name, its runtime, whether it came late, and its guest's calls of `sync`.
    let summary = |run: &Run| {
        let describe = |sandbox: &observatory_core::model::Sandbox| {
            let rows =
                syscalls(run).filter(|(row, _)| row.sandbox == sandbox.id && row.role.is_guest());
            let syncs: u64 = rows.filter(|(row, _)| row.name == "sync").map(|it| it.1).sum();
            let when = if sandbox.roles_inferred { "late" } else { "whole" };
            format!("{} {} {when} {syncs}", sandbox.name.as_deref().unwrap_or("?"), sandbox.runtime)
        };
        Vec::from_iter(BTreeSet::from_iter(run.sandboxes.values().map(describe)))
    };
    assert_eq!(summary(&two.wait(&scratch)), ["by-crun crun late 1", "joined runc late 1"]);
    let run = only_recording(&scratch);
    let expected = [
        "by-crun crun late 1",
        "by-runsc runsc late 0",
        "by-shim crun late 0",
        "first runc late 1",
        "host-pid runc late 0",
        "joined runc late 1",
        "later crun whole 1",
        "sync bubblewrap whole 1",
    ];
    assert_eq!((summary(&run), run.sandboxes.len()), (expected.map(String::from).to_vec(), 8));
    for sandbox in run.sandboxes.values() {
        let groups = run.confinement().filter(|group| group.sandbox == sandbox.id);
        let roles = BTreeSet::from_iter(groups.map(|group| &*group.role));
        let wanted = if sandbox.runtime == "runsc" { ["sentry", "gofer"] } else { ["guest"; 2] };
        assert!(roles.is_superset(&wanted.into()), "{sandbox:?}: {roles:?}");
        let is_late = run
            .gaps()
            .any(|gap| gap.sandbox == Some(sandbox.id) && gap.kind == GapKind::LateAttach);
        assert_eq!(is_late, sandbox.roles_inferred);
    }
    assert!(run.gaps().all(|gap| gap.kind == GapKind::LateAttach));
}
