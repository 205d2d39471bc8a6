//! `doctor` says what a recording on this host then shows.

use serde_json::{Value, json};

use crate::support::{Output, Scratch, Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![it_agrees_with_a_recording_and_with_the_runtimes, without_root_it_gives_the_fix]
}

fn it_agrees_with_a_recording_and_with_the_runtimes() {
    let scratch = Scratch::new();
    let found = scratch.run(&["doctor", "--format", "json"]).exits(0).json();
    let all =
        ["--surfaces", "lsm,capability,io_uring,kvm_exit,path,netlink,kvm_request,ioctl_target"];
    let header = scratch.record(&all, &["true"]).1.header;
    let below_kfunc = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().filter(|name| **name != "kfunc").cloned())
    };
    assert_eq!(below_kfunc(&found["observed"]), below_kfunc(&json!(header.observed)));
    assert_eq!(found["hooks"], json!(header.hooks));

    let runtimes = found["runtimes"].as_array().unwrap();
    assert_eq!(runtimes.len(), 5);
    assert!(
        runtimes.iter().all(|runtime| (runtime["usable"] == true) != runtime["fix"].is_string())
    );
    let runc = runtimes.iter().find(|runtime| runtime["name"] == "runc").unwrap();
    Output::of(scratch.program("runc").arg("--version")).prints(runc["version"].as_str().unwrap());
}

fn without_root_it_gives_the_fix() {
    let scratch = Scratch::new();
    let mut unprivileged = scratch.program("setpriv");
    unprivileged.args([
        "--bounding-set=-bpf,-perfmon,-sys_admin",
        crate::support::observatory(),
        "doctor",
    ]);
    Output::of(&mut unprivileged).exits(2).prints("sudo");
}
