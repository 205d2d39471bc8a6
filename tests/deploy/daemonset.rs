//! deploy/daemonset.yaml, as a container that runc makes from its settings.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use super::{STATE, assert_answers_as_root_does, recording};
use crate::support::arch::by_arch;
use crate::{
    support::{
        Output, Scratch,
        bundle::{busybox_bundle, edit_spec},
        observatory, wait_until,
    },
    targets::docker::Docker,
};

/// Makes the scratch folder the bundle that a kubelet's runtime would make. runc's own settings
/// already give it every namespace but the user's, and mask what Kubernetes masks.
fn pod_bundle(scratch: &Scratch) {
    let manifest = include_str!("../../deploy/daemonset.yaml").rsplit("\n---\n").next().unwrap();
    let manifest: Value = serde_norway::from_str(manifest).unwrap();
    let pod = &manifest["spec"]["template"]["spec"];
    let (container, list) = (&pod["containers"][0], |it: &Value| it.as_array().unwrap().clone());
    let security = &container["securityContext"];
    assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
    let capabilities = list(&security["capabilities"]["add"]).into_iter();
    let capabilities =
        Vec::from_iter(capabilities.map(|it| format!("CAP_{}", it.as_str().unwrap())));

    let bind = |from: &str, to: &str, options: &[&str]| json!({"source": from, "destination": to, "options": ([&["rbind"], options].concat())});
    let volume = |mount: Value| {
        let volume = list(&pod["volumes"]).into_iter().find(|it| it["name"] == mount["name"]);
        let source = &volume.unwrap()["hostPath"];
        let path = source["path"].as_str().unwrap();
        if source["type"] == "DirectoryOrCreate" {
            fs::create_dir_all(path).unwrap();
        }
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        let propagation = if mount["mountPropagation"].is_null() { "rprivate" } else { "rslave" };
        bind(path, mount["mountPath"].as_str().unwrap(), &[access, propagation])
    };
    // The image has only the program and its libraries.
    let libraries = by_arch(
        ["/lib/x86_64-linux-gnu", "/lib64"],
        ["/lib/aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1"],
    )
    .map(|path| bind(path, path, &["ro"]));
    let image = libraries.into_iter().chain([bind(observatory(), "/observatory", &["ro"])]);
    let mounts = image.chain(list(&container["volumeMounts"]).into_iter().map(volume));

    busybox_bundle(scratch, &[]);
    edit_spec(scratch, "config.json", "config.json", |spec| {
        let process = &mut spec["process"];
        process["args"] = [vec!["/observatory".into()], list(&container["args"])].concat().into();
        process["capabilities"] =
            json!({"bounding": capabilities, "effective": capabilities, "permitted": capabilities});
        process["rlimits"] = json!([]);
        spec["root"]["readonly"] = (security["readOnlyRootFilesystem"] == true).into();
        spec["mounts"].as_array_mut().unwrap().extend(mounts);
        let namespaces = spec["linux"]["namespaces"].as_array_mut().unwrap();
        assert!(namespaces.iter().any(|it| it["type"] == "cgroup"));
        namespaces.retain(|it| it["type"] != "pid" || pod["hostPID"] != true);
    });
}

pub fn the_daemonset_answers_for_the_node() {
    let (scratch, pod) = (Scratch::new(), Scratch::new());
    let docker = Docker::start(&scratch);
    let _ = fs::remove_dir_all(STATE);
    pod_bundle(&pod);
    let mut running =
        pod.program("runc").args(["run", "pod"]).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the pod records", || {
        assert!(running.try_wait().unwrap().is_none(), "the pod has ended");
        recording().is_some()
    });
    assert_answers_as_root_does(&scratch, &docker, || {
        Output::of(pod.program("runc").args(["kill", "pod", "TERM"])).exits(0);
        assert!(running.wait().unwrap().success());
    });
}
