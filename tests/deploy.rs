//! The files in deploy/, as shipped. Each must see a Docker container as `record` run by root does.

mod daemonset;
mod unit;

use std::{collections::BTreeMap, fs, path::PathBuf};

use observatory_core::{
    footprint::{Footprint, Run},
    model::{GapKind, Gates},
};
use serde_json::{Value, json};

use crate::{
    support::{
        NOBODY, Output, Scratch, Subject, Trial,
        attached::Attached,
        bundle::{busybox_bundle, edit_spec},
        expect::assert_gaps,
        needs_lab, needs_runc, needs_systemd, observatory, wait_until,
    },
    targets::docker::Docker,
};

pub const SUBJECTS: &[Subject] = &[];

const STATE: &str = "/var/lib/observatory";

pub fn tests() -> Vec<Trial> {
    use daemonset::*;
    use unit::*;
    trials![
        a_gate_that_cannot_be_read_is_a_gap if needs_runc,
        the_unit_answers_as_root_does if needs_systemd,
        a_restart_returns_only_once_it_is_watching if needs_systemd,
        options_keep_the_metrics_unless_they_move_them if needs_systemd,
        the_daemonset_answers_for_the_node if needs_lab,
    ]
}

fn a_gate_that_cannot_be_read_is_a_gap() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sleep", "1"]);
    // Another user's task cannot be read without CAP_SYS_PTRACE.
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        spec["process"]["user"] = json!({"uid": NOBODY, "gid": NOBODY});
    });
    // The recorder goes without the capability, and the runtime gets it back from its bounding set.
    let words = format!(
        "--securebits +noroot --inh-caps +bpf,+perfmon,+sys_admin,+setpcap \
         --ambient-caps +bpf,+perfmon,+sys_admin,+setpcap ./observatory record --surfaces syscall \
         -o out.obs -- setpriv --securebits -noroot runc --root state run e2e-{:x}",
        fastrand::u64(..)
    );
    // By another process, or a child that some test is just starting would hold the copy open for writing.
    Output::of(scratch.program("cp").args([observatory(), "observatory"])).exits(0);
    Output::of(scratch.program("setpriv").args(words.split(' '))).exits(0);
    let run = scratch.open("out.obs");
    assert_gaps(&run, &[GapKind::UnreadGates]);
    assert!(run.gaps().all(|gap| gap.sandbox == Some(run.sandbox().unwrap().id)));

    scratch.run(&["show", "out.obs"]).exits(0).prints("needs CAP_SYS_PTRACE");
    scratch.run(&["exposure", "kvm", "--from", "out.obs"]).exits(3);
    // No call was lost, so what rests on calls alone is as good as ever.
    scratch.run(&["export", "out.obs"]).exits(0);
    scratch.run(&["diff", "out.obs", "out.obs"]).exits(0);
}

/// What a recorder makes of the container named `box`.
#[derive(Debug, PartialEq)]
struct Answers {
    /// Each interface's state and reason.
    exposure: BTreeMap<String, [Value; 2]>,
    gates: Vec<Gates>,
}

impl Answers {
    fn of(scratch: &Scratch, file: &str) -> (Self, Run) {
        let args = ["exposure", "--from", file, "--sandbox", "box", "--format", "json"];
        let json = scratch.run(&args).exits(0).json();
        let answer = |it: &Value| {
            (it["interface"].as_str().unwrap().to_owned(), [it["state"].clone(), it["why"].clone()])
        };
        let exposure = json["exposure"].as_array().unwrap().iter().map(answer).collect();
        let run = scratch.open(file);
        (Self { exposure, gates: gates_of_the_box(&run).unwrap().clone() }, run)
    }
}

fn gates_of_the_box(run: &Run) -> Option<&Vec<Gates>> {
    run.gates.get(&run.sandboxes.values().find(|it| it.name.as_deref() == Some("box"))?.id)
}

/// The newest recording of the service.
fn recording() -> Option<PathBuf> {
    let files = fs::read_dir(STATE).ok()?.map(|entry| entry.unwrap().path());
    files.filter(|path| path.to_string_lossy().ends_with(".obs.zst")).max()
}

/// Runs a container beside a service that is watching, ends the service with `stop`, and holds its
/// recording to root's.
fn assert_answers_as_root_does(scratch: &Scratch, docker: &Docker, stop: impl FnOnce()) {
    // Each of these differs from what a pod or a hardened service has of its own.
    fs::create_dir_all("/etc/modprobe.d").unwrap();
    fs::write("/etc/modprobe.d/e2e.conf", "install vsock /bin/false\n").unwrap();
    fs::create_dir_all("/run/e2e-huge").unwrap();
    Output::of(scratch.program("mount").args(["-t", "hugetlbfs", "e2e", "/run/e2e-huge"])).exits(0);
    let limit = "/proc/sys/user/max_user_namespaces";
    let usual_limit = fs::read(limit).unwrap();
    fs::write(limit, "4321").unwrap();

    let root = Attached::attach(scratch, "root.obs", &["--all"]);
    // Until the service has read the new settings, the old ones count for a container too.
    let kernel =
        |file: Option<PathBuf>| Footprint::open(&file?).ok()?.runs().next()?.kernel.clone();
    wait_until("both have read the settings", || {
        kernel(recording()).is_some_and(|it| Some(it) == kernel(Some(scratch.path("root.obs"))))
    });
    docker.run(
        "run --detach --network=none --name box --device /dev/kvm \
         --volume /run/docker.sock:/run/docker.sock box /busybox sleep 3600",
    );
    wait_until("both have looked at the container", || {
        [Some(scratch.path("root.obs")), recording()].into_iter().all(|file| {
            let footprint = file.and_then(|file| Footprint::open(&file).ok());
            footprint.is_some_and(|it| it.runs().any(|run| gates_of_the_box(run).is_some()))
        })
    });
    root.stop(scratch);
    stop();
    docker.run("rm --force box");
    fs::write(limit, usual_limit).unwrap();
    fs::remove_file("/etc/modprobe.d/e2e.conf").unwrap();
    Output::of(scratch.program("umount").arg("/run/e2e-huge")).exits(0);

    let (roots, by_root) = Answers::of(scratch, "root.obs");
    let (services, by_service) = Answers::of(scratch, recording().unwrap().to_str().unwrap());
    assert_eq!(services, roots);
    assert_eq!(by_service.kernel, by_root.kernel);
    assert_eq!(by_service.header.host, by_root.header.host);
    assert_eq!(by_service.header.attach_mode, by_root.header.attach_mode);
    assert!(by_service.gaps().all(|gap| !gap.is_loss()), "{:?}", Vec::from_iter(by_service.gaps()));

    // What was set up above is the oracle for both.
    for (interface, state) in [("kvm", "open"), ("runtime_socket", "open"), ("fuse", "closed")] {
        assert_eq!(services.exposure[interface][0], state, "{interface}");
    }
    assert!(services.exposure.values().all(|[state, _]| state != "unknown"), "{services:?}");
    let kernel = by_service.kernel.unwrap();
    assert!(kernel.modules.blocked.contains("vsock") && kernel.file_systems.contains("hugetlbfs"));
    assert_eq!(kernel.sysctls["user.max_user_namespaces"], Some(4321));
}
