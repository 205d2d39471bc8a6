//! The command line of `exposure`: its statuses, its formats, and what it records.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    Scratch, Trial,
    arch::{NATIVE, profile_abis},
    fixtures::with_fixtures,
};

pub fn tests() -> Vec<Trial> {
    trials![
        one_export_closes_what_a_job_did_not_use,
        the_status_says_open_unknown_or_closed,
        what_an_old_recording_lacks_is_unknown,
        bad_input_names_its_fix,
        a_change_says_whether_the_sandbox_uses_what_it_takes_away,
    ]
}

/// Records one step in runc's default container, as `runc.obs`.
pub fn recorded(probe: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("one.toml", format!("[[step]]\nprobe = '{probe}'\n"));
    scratch.run(&["run", "one.toml", "--runtime", "runc", "-o", "."]).exits(0);
    scratch
}

fn the_status_says_open_unknown_or_closed() {
    let scratch = recorded("splice");
    let ask = |names: &str| scratch.run(&["exposure", names, "--from", "runc.obs"]);
    ask("IO-uring,kvm").exits(0).prints("io_uring is closed in 1 of 1 sandbox.");
    ask("kvm,vsock").exits(1).prints("socketcall").prints("export runc.obs --close af_vsock");
    ask("splice").exits(1).prints("touched");
    scratch
        .run(&["exposure", "--from", "runc.obs", "--format", "markdown"])
        .exits(0)
        .prints("| interface |");

    let recording = fs::read_to_string(scratch.path("runc.obs")).unwrap();
    let is_gates =
        |line: &&str| line.starts_with(r#"{"gates""#) || line.starts_with(r#"{"kernel""#);
    let gates: String = recording.lines().filter(is_gates).collect();
    assert!(
        gates.contains("build_id") && !gates.contains("\"/"),
        "a path could identify the host: {gates}"
    );
}

fn what_an_old_recording_lacks_is_unknown() {
    let scratch = with_fixtures();
    let ask = |name, file| scratch.run(&["exposure", name, "--from", file]);
    ask("kvm", "format-1.obs").exits(3).prints("the recording lacks");
    ask("bpf", "format-1.obs").exits(0);
    ask("kvm", "firecracker.obs.zst").exits(1).prints("touched");
    ask("bpf", "firecracker.obs.zst").exits(1).prints("open after takeover");
    let one = [
        "exposure",
        "bpf",
        "--from",
        "three-containers.obs.zst",
        "--sandbox",
        "2",
        "--format",
        "json",
    ];
    let answer = scratch.run(&one).json();
    assert_eq!(
        (answer["exposure"].as_array().unwrap().len(), &answer["exposure"][0]["sandbox"]["id"]),
        (1, &2.into())
    );
}

fn bad_input_names_its_fix() {
    let scratch = with_fixtures();
    scratch
        .run(&["exposure", "iouring", "--from", "format-1.obs"])
        .exits(2)
        .complains("try `io_uring`");
    scratch.run(&["exposure", "format-1.obs"]).exits(2).complains("write --from format-1.obs");
    scratch
        .run(&["exposure", "--from", "format-1.obs", "bpf,kvm"])
        .exits(2)
        .complains("before --from");
    scratch.run(&["exposure", "bpf"]).exits(2).complains("--from FILE");
    scratch
        .run(&["exposure", "--from", "format-1.obs", "--pid", "1"])
        .exits(2)
        .complains("not both");
    scratch
        .run(&["exposure", "--from", "format-1.obs", "--sandbox", "web"])
        .exits(2)
        .complains("web");
}

fn a_change_says_whether_the_sandbox_uses_what_it_takes_away() {
    let scratch = recorded("ptrace");
    let answer = scratch
        .run(&["exposure", "ptrace,splice", "--from", "runc.obs", "--format", "json"])
        .exits(1)
        .json();
    assert_eq!([0, 1].map(|at| &answer["exposure"][at]["close_with"][0]["used"]), [true, false]);
}

fn one_export_closes_what_a_job_did_not_use() {
    let scratch = Scratch::new();
    // As Docker's: a range of families, conditions on capabilities, and a map of architectures.
    let allow = |names: Value| json!({"names": names, "action": "SCMP_ACT_ALLOW"});
    let names = NATIVE.syscalls().map(|(_, name)| name);
    let names = names.filter(|name| !["socket", "bpf", "uretprobe", "uprobe"].contains(name));
    let (mut socket, mut bpf) = (allow(["socket"].into()), allow(["bpf"].into()));
    socket["args"] = json!([{"index": 0, "op": "SCMP_CMP_NE", "value": 40}]);
    bpf["includes"] = json!({"caps": ["CAP_SYS_ADMIN"]});
    let base = json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "archMap": [{"architecture": profile_abis()[0], "subArchitectures": [profile_abis()[1]]}],
        "syscalls": [allow(Vec::from_iter(names).into()), socket, bpf],
    });
    scratch.write("base.json", base.to_string());
    let run = |words: &str, script: &str| {
        let words = format!("run --runtime runc --rootfs / {words} -- sh -c");
        scratch.run(&Vec::from_iter(words.split(' ').chain([script])))
    };
    run("--profile base.json -o before", "unshare -U true").exits(0);
    scratch.run(&["export", "before/runc.obs"]).exits(0).complains("--close names them: ");
    let export = "export before/runc.obs --base base.json --close unused -o closed.json";
    scratch.run(&Vec::from_iter(export.split(' '))).exits(0).complains("userns");

    // The job still runs, and so does work that was never recorded.
    run("--profile closed.json -o after", "unshare -U true && getent ahosts localhost && ls -l /")
        .exits(0);
    let closed = "af_packet,af_vsock,af_other,sctp,io_uring,keyring,mount,nf_tables,ptrace,tls";
    scratch.run(&["exposure", "af_packet,io_uring", "--from", "before/runc.obs"]).exits(1);
    scratch.run(&["exposure", closed, "--from", "after/runc.obs"]).exits(0);
    let diff = |sides: [&str; 2], format| {
        let [a, b] = sides.map(|side| format!("{side}/runc.obs"));
        scratch.run(&["diff", &a, &b, "--format", format]).exits(1)
    };
    let json = diff(["before", "after"], "json").json();
    let now_closed = json["closed"].as_array().unwrap();
    assert!(now_closed.contains(&"af_packet".into()) && !now_closed.contains(&"userns".into()));
    assert_eq!(json["opened"], json!([]));
    diff(["after", "before"], "text").prints("Now open: ");
    scratch
        .run(&["export", "--base", "base.json", "--close", "userns", "-o", "tight.json"])
        .exits(0);
    run("--profile tight.json", "unshare -U true").exits(1).complains("not permitted");
}
