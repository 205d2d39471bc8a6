//! Container engines and host-wide discovery. These look at the whole host, so they run in the lab.

use std::{
    fs,
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_core::{
    footprint::Run,
    model::{GapKind, Phase},
};

use crate::support::{
    Output, Scratch,
    attached::Attached,
    bundle::busybox_bundle,
    expect::{assert_gaps, syscalls},
    wait_until,
};

/// A Docker daemon of the test's own, with no network, and one image made from busybox.
pub struct Docker<'a> {
    scratch: &'a Scratch,
    /// containerd, and then dockerd.
    daemons: Vec<Child>,
}

impl<'a> Docker<'a> {
    pub fn start(scratch: &'a Scratch) -> Self {
        let mut docker = Self { scratch, daemons: Vec::new() };
        // dockerd would start containerd itself, but waits less long than emulation takes.
        scratch.write(
            "containerd.toml",
            "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n",
        );
        docker.start_daemon("containerd --config containerd.toml", "successfully booted");
        let dockerd = format!(
            "dockerd --containerd /run/containerd/containerd.sock --bridge=none --iptables=false \
             --ip6tables=false --storage-driver=vfs --data-root {}",
            scratch.path("docker").display()
        );
        docker.start_daemon(&dockerd, "API listen on");
        busybox_bundle(scratch, &[]);
        Output::of(scratch.program("tar").args(["-cf", "image.tar", "-C", "rootfs", "."])).exits(0);
        docker.run("import image.tar box");
        docker
    }

    fn start_daemon(&mut self, words: &str, when_ready: &str) {
        let (program, args) = words.split_once(' ').unwrap();
        let log = self.scratch.path(format!("{program}.log"));
        let mut daemon = self.scratch.program(program);
        self.daemons.push(
            daemon.args(args.split(' ')).stderr(fs::File::create(&log).unwrap()).spawn().unwrap(),
        );
        wait_until("the daemon is ready", || {
            let said = fs::read_to_string(&log).unwrap();
            assert!(self.daemons.last_mut().unwrap().try_wait().unwrap().is_none(), "{said}");
            said.contains(when_ready)
        });
    }

    pub fn run(&self, words: &str) {
        Output::of(self.scratch.program("docker").args(words.split(' '))).exits(0);
    }
}

impl Drop for Docker<'_> {
    fn drop(&mut self) {
        for mut daemon in self.daemons.drain(..).rev() {
            let _ = kill(Pid::from_raw(daemon.id().cast_signed()), Signal::SIGTERM);
            let _ = daemon.wait();
        }
    }
}

fn guest_calls(run: &Run, name: &str) -> u64 {
    let rows = syscalls(run)
        .filter(|(row, _)| row.role.is_guest() && row.phase == Phase::Workload && row.name == name);
    rows.map(|(_, count)| count).sum()
}

/// `filtered` and `allowed` of the guest's ceiling, as `show` gives them.
fn guest_ceiling(scratch: &Scratch, file: &str) -> (bool, Vec<String>) {
    let shown = scratch.run(&["show", file, "--format", "json"]).exits(0).json();
    let guests: Vec<_> = shown["ceilings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|ceiling| ceiling["role"] == "guest")
        .collect();
    assert_eq!(guests.len(), 1);
    (
        guests[0]["filtered"] == true,
        serde_json::from_value(guests[0]["allowed"].clone()).unwrap_or_default(),
    )
}

pub fn docker_containers_are_recorded_with_their_execs_and_filters() {
    let scratch = Scratch::new();
    let docker = Docker::start(&scratch);
    let next = Attached::attach(&scratch, "next.obs", &["--next", "runc"]);
    Output::of(scratch.program("runc").arg("--version")).exits(0);
    docker.run("run --detach --network=none --name plain box /busybox sleep 3600");
    let late = Attached::attach(&scratch, "late.obs", &["--container", "plain"]);
    docker.run("exec plain /busybox sync");
    docker.run("run --detach --network=none --privileged --name wide box /busybox sleep 3600");
    docker.run("exec wide /busybox sync");
    let wide = Attached::attach(&scratch, "wide.obs", &["--container", "wide"]);
    docker.run("kill plain wide");

    let (next, late, wide) = (next.wait(&scratch), late.wait(&scratch), wide.wait(&scratch));
    assert_gaps(&next, &[]);
    assert_gaps(&late, &[GapKind::LateAttach]);
    assert_eq!([&next, &late, &wide].map(|run| guest_calls(run, "sync")), [1, 1, 0]);
    assert_eq!(
        [&next, &late].map(|run| (run.sandboxes.len(), run.sandbox().unwrap().roles_inferred)),
        [(1, false), (1, true)]
    );
    for run in [&next, &late] {
        let sandbox = run.sandbox().unwrap();
        assert_eq!(
            [sandbox.name.as_deref(), sandbox.image.as_deref()],
            [Some("plain"), Some("box")]
        );
    }
    assert!(syscalls(&next).any(|(row, _)| row.name == "pivot_root" && row.phase == Phase::Setup));
    for file in ["next.obs", "late.obs"] {
        let (filtered, allowed) = guest_ceiling(&scratch, file);
        assert!(
            filtered && allowed.contains(&"sync".into()) && !allowed.contains(&"keyctl".into())
        );
    }
    assert!(!guest_ceiling(&scratch, "wide.obs").0);
}

pub fn running_sandboxes_are_found_and_attached_by_id() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["cat"]);

    for (runtime, flags, roles) in [
        ("runc", &[][..], &["guest"][..]),
        ("runsc", &["--network=none"], &["gofer", "sentry", "stub"]),
    ] {
        let id = format!("found-{runtime}");
        let mut launcher = scratch.program(runtime);
        let mut launcher =
            launcher.args(flags).args(["run", &id]).stdin(Stdio::piped()).spawn().unwrap();
        let is_running =
            || Output::of(scratch.program(runtime).args(["state", &id])).stdout.contains("running");
        wait_until("the container runs", is_running);

        let recorder = Attached::attach(&scratch, "out.obs", &["--container", &id[..id.len() - 1]]);
        assert!(launcher.wait().unwrap().success());
        let run = recorder.wait(&scratch);
        assert_eq!(run.sandboxes.len(), 1);
        let found = run.sandbox().unwrap();
        assert_eq!((&*found.runtime, found.name.as_deref()), (runtime, Some(&*id)));
        assert!(found.version.is_some());
        assert_eq!(run.confinement().any(|group| group.stack.is_some()), runtime == "runsc");
        for role in roles {
            assert!(run.confinement().any(|group| *group.role == **role), "no {role}");
        }
    }
    scratch
        .run(&["record", "--container", "nobody"])
        .exits(125)
        .complains("no running container is named nobody");
}

pub fn a_host_fits_on_one_page_with_the_worst_first() {
    let scratch = Scratch::new();
    let docker = Docker::start(&scratch);
    for (name, flags) in [
        ("web", ""),
        ("cache", ""),
        ("backup", "--volume /:/host "),
        ("tight", "--cap-drop ALL "),
        ("ci-runner", "--volume /run/docker.sock:/docker.sock "),
        ("debugger", "--pid host "),
        ("builder", "--privileged "),
        ("loose", "--security-opt seccomp=unconfined "),
    ] {
        docker.run(&format!(
            "run --detach --network=none --name {name} {flags}box /busybox sleep 3600"
        ));
    }
    let page = scratch
        .run(&["exposure", "--all"])
        .exits(0)
        .prints("3 of 8 sandboxes can take over")
        .stdout;
    let mut first =
        Vec::from_iter(page.lines().skip(2).take(3).map(|line| line.split_whitespace().next()));
    first[1..].sort();
    assert_eq!(first, ["builder", "backup", "ci-runner"].map(Some), "{page}");
    assert!(page.lines().count() <= 30 && page.contains("web and 1 more"), "{page}");
    scratch
        .run(&["exposure", "--all", "--sandbox", "backup"])
        .prints("/ is mounted at /host, writable");

    // One that is started by its image's id is known by the image's name.
    let id = Output::of(scratch.program("docker").args(["images", "--quiet", "box"])).stdout;
    docker.run(&format!(
        "run --detach --network=none --name by-id {} /busybox sleep 3600",
        id.trim()
    ));
    let json = scratch.run(&["exposure", "kvm", "--container", "by-id", "--format=json"]).json();
    assert_eq!(json["exposure"][0]["sandbox"]["image"], "box:latest");
    docker.run("kill web cache backup tight ci-runner debugger builder loose by-id");
}
