//! `study` of a user's own workload.

use std::fs;

use serde_json::Value;

use super::image::busybox_root;
use crate::support::{Scratch, Trial};

pub fn tests() -> Vec<Trial> {
    trials![
        a_command_is_measured_and_tried_under_each_layer,
        own_recordings_are_studied_as_far_as_they_go
    ]
}

fn a_command_is_measured_and_tried_under_each_layer() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    // It needs what one layer takes away, which our own workload does not.
    let script =
        "sleep 0.3; grep -q 'NoNewPrivs:.0' /proc/self/status || { echo '<b>no' >&2; exit 1; }";
    let args = ["study", "--runtime", "runc", "--rootfs", "root", "-o", "out", "--format=text"];
    let job = ["--network=host", "--keep-arguments", "--", "sh", "-c", script];
    let printed = scratch.run(&[&args[..], &job].concat()).exits(0).complains("<b>no").stdout;
    let study: Value =
        serde_json::from_slice(&fs::read(scratch.path("out/study.json")).unwrap()).unwrap();
    let runc = &study["sandboxes"][0];
    assert!(runc["workload"].as_str().unwrap().contains("sleep 0.3"));
    assert!(runc["workload_ms"].as_u64().unwrap() >= 300);
    assert_eq!(runc["workload_runs_ms"].as_array().unwrap().len(), 3);
    assert!(runc["sweep"][0]["reached"].as_u64() > Some(250));
    let layer =
        |name: &str| runc["layers"].as_array().unwrap().iter().find(|it| it["layer"] == name);
    assert_eq!(layer("no_new_privs").unwrap()["verdict"], "breaks");
    assert_eq!(layer("user-namespace").unwrap()["verdict"], "untestable");
    assert_eq!(layer("pids.max").unwrap()["verdict"], "stacks");
    assert_eq!(runc["matrix"]["hardening"]["answer"], "not all of them");
    assert!(scratch.open("out/runc/workload.obs").tree.threads().any(|it| it.name == "sh"));
    assert_eq!(scratch.run(&["study", "--from", "out"]).exits(0).stdout, printed);

    let page = fs::read_to_string(scratch.path("out/study.html")).unwrap();
    assert!(
        page.contains("&lt;b&gt;no") && page.contains("--pids-limit") && !page.contains("docs/")
    );
    let matrix = page.split("<section").find(|it| it.starts_with(" id=\"the-matrix\"")).unwrap();
    assert!(
        matrix.contains("It fails with 1 layer: no_new_privs.")
            && matrix.contains("model-labelled")
    );
}

fn own_recordings_are_studied_as_far_as_they_go() {
    let scratch = Scratch::new();
    let runc = crate::support::bundle::runc_bundle(&scratch, "linger", &[]);
    scratch.record(&[], &Vec::from_iter(runc.split(' '))).0.exits(0);
    scratch.run(&["run", "leaks", "--runtime=runc", "-o", "."]).exits(0);
    let study = |files: &[&str]| {
        scratch.run(&[&["study", "--format=json", "--from"], files].concat()).exits(0).json()["sandboxes"][0].clone()
    };
    let (alone, both) = (study(&["out.obs"]), study(&["out.obs", "runc.obs"]));
    assert!(
        alone["heavy"]["workload"].as_u64() > Some(5)
            && alone["unanswered"].to_string().contains("run leaks")
    );
    assert_eq!(
        ["reconnaissance", "hardening"].map(|it| &alone["matrix"][it]["verdict"]),
        ["unmeasured"; 2]
    );
    assert!(
        both["matrix"]["reconnaissance"]["verdict"] != "unmeasured"
            && !both["unanswered"].to_string().contains("run leaks")
    );
    scratch.record(&[], &["true"]);
    scratch.run(&["study", "--from", "out.obs"]).exits(2).complains("has no sandbox of runc");
}
