//! Runtimes that are easy to miss or to mistake. Where the real one cannot be had, a stand-in does what its
//! source does.

use std::{env, fs, os::unix::fs::symlink};

use observatory_core::footprint::Run;
use serde_json::json;

use super::{launcher, observe, shell};
use crate::support::{
    Scratch, Trial,
    bundle::{busybox_bundle, edit_spec},
    needs_lab, raw,
};

pub fn tests() -> Vec<Trial> {
    trials![
        a_guest_with_no_exec_is_known_by_its_name,
        a_daemon_is_no_vmm_and_a_vmm_no_shim,
        exposure_takes_the_users_rules,
        running_containers_are_named_wherever_their_engine_keeps_state if needs_lab,
    ]
}

/// Its child takes a name and calls 999, as crun's init and CRIU's restored processes do.
pub fn fork_and_rename(args: &[String]) {
    raw::wait(raw::child(|| {
        raw::rename(args[0].as_bytes());
        raw::call(999, &[]);
    }));
}

/// Records a script, in whose folder this program has each of these names.
fn record(names: &[&str], script: &str) -> Run {
    let scratch = Scratch::new();
    names.iter().for_each(|it| symlink(env::current_exe().unwrap(), scratch.path(it)).unwrap());
    symlink(which::which("env").unwrap(), scratch.path("runc")).unwrap();
    scratch.record(&["--surfaces=syscall"], &["bash", "-c", &format!("{script}; true")]).1
}

/// The runtime and the role of each caller of 999.
fn callers(run: &Run) -> Vec<(&str, &str)> {
    let rows = run.rows().map(|(row, _)| row).filter(|row| row.name == "syscall_999");
    let mut all = Vec::from_iter(
        rows.map(|row| (run.sandboxes.get(&row.sandbox).map_or("", |it| &it.runtime), &*row.role)),
    );
    all.sort_unstable();
    all
}

fn a_guest_with_no_exec_is_known_by_its_name() {
    let script =
        "./crun subject fork-and-rename wasmtime; ./runc ./criu subject fork-and-rename nginx";
    assert_eq!(callers(&record(&["crun", "criu"], script)), [("crun", "guest"), ("runc", "guest")]);
}

fn a_daemon_is_no_vmm_and_a_vmm_no_shim() {
    let script = "./firecracker-containerd subject fork-and-rename x
                  (exec -a /opt/kata/bin/cloud-hypervisor ./cloud-hypervisor subject fork-and-rename x)";
    let run = record(&["firecracker-containerd", "cloud-hypervisor"], script);
    assert_eq!(callers(&run), [("", "firecracker-con"), ("cloud-hypervisor", "runtime")]);
}

fn exposure_takes_the_users_rules() {
    let scratch = Scratch::new();
    let rules = "runtime = 'toy'\nstart = 'runtime'\n[role.guest]\nuntrusted = true
        [[rule]]\non = 'exec'\nnames = ['nice']\nto = 'runtime'
        [[rule]]\nfrom = ['runtime']\non = 'exec'\nnames = ['date']\nto = 'guest'\nstarts_guest = true";
    scratch.write("rules/toy.toml", rules);
    let words = format!(
        "exposure io_uring --rules rules --format json -- env nice {} date",
        launcher("io_uring_setup")
    );
    assert_eq!(
        observe(&scratch, &words).exits(0).json()["exposure"][0]["sandbox"]["runtime"],
        "toy"
    );
}

fn running_containers_are_named_wherever_their_engine_keeps_state() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sleep", "600"]);
    let rootless = "/run/user/0/containerd-rootless";
    fs::create_dir_all(rootless).unwrap();
    // RootlessKit's child has a /run of its own, in which the bundle is too.
    let in_own_run = format!(
        "unshare -m sh -c 'echo $$ >{rootless}/child_pid; mount -t tmpfs none /run; cp -a . /run/bundle
         runc --root /run/containerd/runc/default run -d -b /run/bundle rootless; touch started; exec sleep 600' &
         until [ -e started ]; do sleep 1; done"
    );
    for (name, start) in [
        ("of-snap", "runc --root /run/snap.docker/runtime-runc/moby run -d snap"),
        ("remapped", "runc --root /run/docker/runtime-runc/moby-100000.100000 run -d remap"),
        ("of-nerdctl", &in_own_run),
    ] {
        edit_spec(&scratch, "config.json", "config.json", |spec| {
            spec["annotations"] = json!({"nerdctl/name": name})
        });
        shell(
            &scratch,
            &format!(
                "exec >log 2>&1; mkdir {name}; cp -a config.json rootfs {name}; cd {name}; {start}"
            ),
        )
        .exits(0);
        let answer = observe(
            &scratch,
            &format!("exposure kvm --container {name} --duration 0 --format json"),
        )
        .json();
        assert_eq!(
            [
                &answer["exposure"][0]["sandbox"]["runtime"],
                &answer["exposure"][0]["sandbox"]["name"]
            ],
            ["runc", name]
        );
    }
    shell(&scratch, &format!(
        "runc --root /run/snap.docker/runtime-runc/moby delete -f snap
         runc --root /run/docker/runtime-runc/moby-100000.100000 delete -f remap
         pid=$(cat {rootless}/child_pid); nsenter -t $pid -m runc --root /run/containerd/runc/default delete -f rootless; kill $pid"
    )).exits(0);
}
