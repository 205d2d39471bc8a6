//! `export --close unused` in each user's terms, applied by the real tool. Ordinary scripts must still run,
//! and the agent's probes and the sweep must find closed what was said to be.

use std::{collections::BTreeSet, fs};

use observatory_core::model::Outcome;

use super::image::shell;
use crate::{
    support::{
        Output, Scratch, Trial, needs_bwrap, needs_full_speed, needs_lab, needs_runc, needs_systemd,
    },
    targets::docker::Docker,
};

pub fn tests() -> Vec<Trial> {
    trials![
        the_sweep_confirms_what_closed_in_an_engines_stock_profile if || needs_runc().and(needs_full_speed()),
        bwrap_takes_the_compiled_filter if needs_bwrap,
        docker_takes_the_flags if needs_lab,
        systemd_takes_the_drop_in if needs_systemd,
    ]
}

const STOCK: &str = "/usr/share/containers/seccomp.json";
const JOB: &str = "echo 3 4 | busybox awk '{print $1 * $2}'";
/// None of these is like the job.
const SCRIPTS: [&str; 20] = [
    "busybox tar cf t.tar /etc/passwd",
    "busybox tar tf t.tar",
    "busybox seq 999 | busybox sort -rn",
    "busybox cp /etc/passwd p",
    "busybox sed -i s/root/toor/ p",
    "busybox find . -name p",
    "busybox ln -sf p l",
    "busybox mkfifo f; echo x >f & busybox cat f",
    "busybox sleep 0.1",
    "busybox timeout 5 busybox true",
    "busybox date",
    "busybox sha256sum p",
    "busybox dd if=/dev/urandom of=r count=4",
    "busybox gzip r",
    "busybox ps",
    "busybox setsid busybox stat p",
    "busybox df .",
    "busybox chmod 600 p",
    "busybox env busybox uname -a",
    "busybox nc -l -p 4711 -e busybox true & for i in 1 2 3 4 5 6 7 8; do busybox sleep 0.3; busybox nc 127.0.0.1 4711 </dev/null && break; done",
];

/// Runs the job and the scripts in /tmp, and then `agent`, whose output is all that it prints.
fn everything(agent: &str) -> String {
    format!(
        "set -e; cd $(busybox mktemp -d); {{ test $({JOB}) = 12; {}; }} >/dev/null; {agent}",
        SCRIPTS.join("; ")
    )
}

/// The names in one note of `export`.
fn listed(export: &Output, start: &str) -> BTreeSet<String> {
    let line = export.stderr.lines().find(|line| line.contains(start));
    line.into_iter()
        .flat_map(|it| it.rsplit_once(": ").unwrap().1.split(", "))
        .map(String::from)
        .collect()
}

/// The probes that worked, by the agent's output.
fn working(scratch: &Scratch, survey: &str) -> BTreeSet<String> {
    scratch.write("survey", survey);
    let read = scratch.run(&["agent", "read", "survey", "--format", "json"]).exits(0).json();
    let works = read["primitives"].as_array().unwrap().iter().filter(|it| it["works"] == true);
    works.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

/// `run` starts a script, with the change or without, and returns its output.
fn confirm(scratch: &Scratch, export: &Output, agent: &str, run: impl Fn(bool, &str) -> String) {
    let [before, after] = [(false, agent), (true, &everything(agent))]
        .map(|(is_changed, script)| working(scratch, &run(is_changed, script)));
    let closed = listed(export, "this closes");
    assert!(before.intersection(&closed).count() >= 3, "{before:?} {export:?}");
    assert!(after.is_disjoint(&closed) && after.contains("splice"), "{after:?} {export:?}");
}

fn the_sweep_confirms_what_closed_in_an_engines_stock_profile() {
    let scratch = Scratch::new();
    let run = |args: &[&str]| scratch.run(&[&["run", "--runtime=runc"], args].concat()).exits(0);
    run(&["--profile", STOCK, "--rootfs=/", "-o", "job", "--", "sh", "-c", JOB]);
    let export = ["export", "job/runc.obs", "--close=unused", "-o", "closed.json"];
    scratch.run(&export).exits(2).complains("--base");
    let export = |to| scratch.run(&[&export[..], &["--base", STOCK, "--to", to]].concat()).exits(0);
    export("pod").prints("localhostProfile: closed.json");
    let docker = export("docker").prints("--security-opt=seccomp=/");
    assert_eq!(listed(&docker, "stay open"), BTreeSet::new());
    let drops = docker.stdout.split_whitespace().filter(|flag| flag.starts_with("--cap-drop"));
    let change = Vec::from_iter(drops.chain(["--profile=closed.json"]));
    run(&[&change[..], &["--rootfs=/", "--", "sh", "-c", &everything("true")]].concat());

    let worked = |flags: &[&str]| {
        // No try of another ABI may be killed, since 32-bit programs must still run.
        assert!(!run(&[&["sweep", "-o", "sweep"], flags].concat()).stderr.contains("killed"));
        let sweep = scratch.open("sweep/runc.obs");
        let rows = sweep
            .rows()
            .map(|(row, _)| row)
            .filter(|row| row.step.is_some() && row.outcome == Outcome::Ok);
        BTreeSet::from_iter(
            rows.filter_map(|row| row.interface()).filter(|it| it.risky).map(|it| it.name.clone()),
        )
    };
    assert!(
        worked(&["--profile", STOCK]).intersection(&listed(&docker, "this closes")).count() >= 4
    );
    assert_eq!(worked(&change), BTreeSet::new());
}

fn bwrap_takes_the_compiled_filter() {
    let scratch = Scratch::new();
    scratch.run(&["agent", "write", "agent"]).exits(0);
    let bwrap = "bwrap --unshare-all --cap-drop ALL --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --ro-bind agent /tmp/agent";
    let job = format!("{JOB}; sleep 0.3");
    scratch.record(&[], &Vec::from_iter(bwrap.split(' ').chain(["sh", "-c", &job]))).0.exits(0);
    let export =
        scratch.run(&["export", "out.obs", "--close=unused", "--to=bpf", "-o", "filter"]).exits(0);
    confirm(&scratch, &export, "/tmp/agent", |is_changed, script| {
        scratch.write("script", script);
        shell(
            &scratch,
            &format!(
                "{bwrap} {} sh -c \"$(cat script)\" 9<filter",
                if is_changed { "--seccomp 9" } else { "" }
            ),
        )
    });
}

fn docker_takes_the_flags() {
    let scratch = Scratch::new();
    let _docker = Docker::start(&scratch);
    scratch.run(&["agent", "write", "agent"]).exits(0);
    scratch.write("passwd", "root:x:0:0::/:/bin/sh\n");
    let mounts =
        [("agent", "/agent"), ("passwd", "/etc/passwd"), ("rootfs/busybox", "/bin/busybox")];
    let mounts =
        mounts.map(|(from, to)| format!("-v {}:{to}:ro", scratch.path(from).display())).join(" ");
    let docker = |flags: &str, script: &str| {
        scratch.write("script", script);
        shell(
            &scratch,
            &format!(
                "docker run --rm --network=none --tmpfs /tmp {mounts} {flags} box /busybox sh -c \"$(cat script)\""
            ),
        )
    };
    let attached =
        crate::support::attached::Attached::attach(&scratch, "job.obs", &["--next", "runc"]);
    docker("", &format!("{JOB}; busybox sleep 3"));
    attached.wait(&scratch);
    // Docker builds its stock profile in, and ours has the same rules for what the probes try.
    let ours: toml::Value =
        toml::from_str(include_str!("../../scenarios/profiles/default.toml")).unwrap();
    scratch.write("stock.json", serde_json::to_vec(&ours["seccomp"]).unwrap());
    let export = scratch
        .run(&[
            "export",
            "job.obs",
            "--base=stock.json",
            "--close=unused",
            "--to=docker",
            "-o",
            "closed.json",
        ])
        .exits(0);
    confirm(&scratch, &export, "/agent --allow-module-load", |is_changed, script| {
        docker(if is_changed { export.stdout.trim() } else { "" }, script)
    });
}

fn systemd_takes_the_drop_in() {
    let scratch = Scratch::new();
    scratch.run(&["agent", "write", "agent"]).exits(0);
    scratch.record(&[], &["sh", "-c", &format!("{JOB}; sleep 1")]).0.exits(0);
    fs::create_dir_all("/run/systemd/system/closed.service.d").unwrap();
    let to = "/run/systemd/system/closed.service.d/closed.conf";
    let export =
        scratch.run(&["export", "out.obs", "--close=unused", "--to=systemd", "-o", to]).exits(0);
    confirm(&scratch, &export, scratch.path("agent").to_str().unwrap(), |is_changed, script| {
        let (name, script) =
            (if is_changed { "closed" } else { "plain" }, scratch.write("script", script));
        let output = scratch.path(name);
        let unit = format!(
            "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=/bin/sh {}\nStandardOutput=file:{}\nStandardError=journal\n",
            script.display(),
            output.display()
        );
        fs::write(format!("/run/systemd/system/{name}.service"), unit).unwrap();
        shell(
            &scratch,
            &format!(
                "systemctl daemon-reload; systemctl start {name} || {{ journalctl -u {name} >&2; exit 1; }}"
            ),
        );
        fs::read_to_string(output).unwrap()
    });
}
