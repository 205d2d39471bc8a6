//! What a real job needs: input, a network and a place for its result.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpListener,
    process::Stdio,
    thread,
};

use super::image::busybox_root;
use crate::support::{Output, Scratch, Trial, needs_runc, needs_runsc, wait_until};

pub fn tests() -> Vec<Trial> {
    let mut all = trials![
        a_job_calls_a_server_and_writes_its_result if || needs_runc().and(needs_runsc()),
        a_job_joins_the_namespace_that_it_is_given if || needs_runc().and(needs_runsc()),
        a_profile_need_not_allow_clone3 if needs_runc,
        a_bad_opening_is_refused_before_anything_starts if needs_runc,
    ];
    all.extend(in_each_runtime!(input_arrives_whole));
    all
}

fn job(scratch: &Scratch, runtime: &str, flags: &[&str], script: &str) -> std::process::Command {
    let run = ["run", "--runtime", runtime, "--rootfs", "root", "-o", "out"];
    scratch.command(&[&run[..], flags, &["--", "sh", "-c", script]].concat())
}

fn with_root() -> Scratch {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    scratch
}

fn input_arrives_whole(runtime: &str) {
    let scratch = with_root();
    let input = scratch.write("input", Vec::from_iter((0..=u8::MAX).cycle().take(300_000)));
    let sum = Output::of(scratch.program("md5sum").stdin(File::open(&input).unwrap())).stdout;
    let runs = if runtime.starts_with("run") { 2 } else { 1 };
    let flags = ["--input=-", "--user=1000", &format!("--runs={runs}")];
    let mut command = job(&scratch, runtime, &flags, "md5sum");
    let output = Output::of(command.stdin(File::open(&input).unwrap())).exits(0);
    assert!(output.stdout.starts_with(&sum.repeat(runs)), "{output:?}");
}

fn a_job_calls_a_server_and_writes_its_result() {
    let scratch = with_root();
    fs::create_dir(scratch.path("results")).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("nc 127.0.0.1 {} >/results/answer", server.local_addr().unwrap().port());
    thread::spawn(move || server.incoming().for_each(|it| it.unwrap().write_all(b"42\n").unwrap()));
    for runtime in ["runc", "runsc"] {
        let run = |flags: &[&str]| Output::of(&mut job(&scratch, runtime, flags, &script));
        run(&["--network=host", "--mount=results:/results"]).exits(1).complains("Read-only");
        run(&["--mount=results:/results:rw"]).exits(1).complains("can't connect");
        run(&["--network=host", "--mount=results:/results:rw"])
            .exits(0)
            .prints("network=host, writable_mount");
        assert_eq!(fs::read_to_string(scratch.path("results/answer")).unwrap(), "42\n");
        fs::remove_file(scratch.path("results/answer")).unwrap();
    }
}

fn a_job_joins_the_namespace_that_it_is_given() {
    let scratch = with_root();
    let script = "busybox ip link set lo up; exec busybox nc -ll -p 7000 -e echo inside";
    let mut holder = scratch.program("unshare");
    let mut holder =
        holder.args(["--net", "sh", "-c", script]).stdin(Stdio::null()).spawn().unwrap();
    let listens = |table| {
        fs::read_to_string(format!("/proc/{}/net/{table}", holder.id()))
            .is_ok_and(|text| text.contains(":1B58"))
    };
    wait_until("it listens", || listens("tcp") || listens("tcp6"));
    let flag = format!("--network=/proc/{}/ns/net", holder.id());
    let outputs = ["runc", "runsc"]
        .map(|runtime| Output::of(&mut job(&scratch, runtime, &[&flag], "nc 127.0.0.1 7000")));
    holder.kill().unwrap();
    holder.wait().unwrap();
    for output in outputs {
        assert!(output.exits(0).stdout.starts_with("inside\n"));
    }
}

fn a_profile_need_not_allow_clone3() {
    let scratch = with_root();
    let rule = r#"{"names": ["clone3"], "action": "SCMP_ACT_ERRNO"}"#;
    scratch
        .write("p.json", format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{rule}]}}"#));
    Output::of(&mut job(&scratch, "runc", &["--profile=p.json"], "exit 7")).exits(7);
}

fn a_bad_opening_is_refused_before_anything_starts() {
    let scratch = with_root();
    File::create(scratch.path("large")).unwrap().set_len(257 << 20).unwrap();
    std::os::unix::fs::symlink("/etc", scratch.path("settings")).unwrap();
    for (runtime, flag, why) in [
        ("runc", "--input=large", "larger than the limit"),
        ("runc", "--input=missing", "missing"),
        ("runc", "--network=missing", "ip netns add"),
        ("runc", "--network=/proc/self/ns/uts", "no network namespace"),
        ("runc", "--mount=/:/host:rw", "system folder"),
        ("runc", "--mount=settings/passwd:/x:rw", "system folder"),
        ("runc", "--mount=/usr/share:/x:rw", "system folder"),
        ("runc", "--mount=.:/x:rw", "could change root"),
        ("libkrun", "--network=host", "runc and runsc"),
        ("firecracker", "--mount=root:/x:rw", "runc and runsc"),
    ] {
        Output::of(&mut job(&scratch, runtime, &[flag], "true")).exits(2).complains(why);
    }
    fs::create_dir_all(scratch.path("results/data")).unwrap();
    for command in ["run", "study"] {
        for (flag, path) in
            [("-oresults/new", "results/new"), ("--mount=results/data:/d", "results/data")]
        {
            let words = [
                command,
                "--runtime=runc",
                "--rootfs=root",
                "--mount=results:/r:rw",
                flag,
                "--",
                "true",
            ];
            scratch.run(&words).exits(2).complains(&format!("could change {path},"));
        }
    }
    scratch.run(&["run", "light", "--input=root/bin/sh"]).exits(2).complains("runs no command");
    assert!(!scratch.path("out").exists());
}
