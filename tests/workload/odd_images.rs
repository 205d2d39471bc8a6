//! Images in the less usual forms that real tools write, and what an engine adds to any image.

use std::fs;

use serde_json::{Value, json};

use super::image::{busybox_root, oci_layout, shell};
use crate::support::{Output, Scratch, Trial};

pub fn tests() -> Vec<Trial> {
    trials![
        sparse_files_are_whole_in_every_format,
        file_capabilities_are_kept,
        what_an_engine_adds_is_there,
        the_build_for_any_processor_is_chosen,
    ]
}

/// Runs a script in busybox with one more layer, `2.tar`.
fn run(scratch: &Scratch, config: &Value, script: &str) -> Output {
    busybox_root(scratch);
    shell(scratch, "tar -cf 1.tar -C root .");
    oci_layout(scratch, "image", &["1.tar", "2.tar"], "amd64", config);
    scratch.run(&["run", "--runtime=runc", "--image=image", "--", "/bin/sh", "-c", script])
}

fn sparse_files_are_whole_in_every_format() {
    for format in ["posix --sparse-version=0.0", "posix --sparse-version=0.1", "posix", "gnu"] {
        let scratch = Scratch::new();
        let sum = shell(
            &scratch,
            &format!(
                "echo start >holes; truncate -s 1M holes; echo middle >>holes; truncate -s 3M holes
                 tar -cSf 2.tar --format={format} holes; sha256sum holes"
            ),
        );
        run(&scratch, &json!({}), "busybox sha256sum holes").exits(0).prints(&sum);
    }
}

fn file_capabilities_are_kept() {
    let scratch = Scratch::new();
    fs::copy(which::which("busybox").unwrap(), scratch.path("grep")).unwrap();
    // Revision 2, effective, with CAP_NET_RAW permitted.
    let capability = [0x0200_0001_u32, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(scratch.path("grep"), "security.capability", &capability, flags).unwrap();
    shell(&scratch, "tar -cf 2.tar --xattrs grep");
    run(&scratch, &json!({"User": "app"}), "/grep CapEff /proc/self/status")
        .prints("0000000000002000");
}

fn what_an_engine_adds_is_there() {
    let scratch = Scratch::new();
    let outside = scratch.write("outside", "kept");
    // The layer ends right after its last file, as umoci writes it.
    let layer = "echo last >note; tar -cf 2.tar etc note; truncate -s $((3 * 512 + 5)) 2.tar";
    shell(&scratch, &format!("mkdir etc; ln -s {} etc/hosts; {layer}", outside.display()));
    let config = json!({"Entrypoint": [""], "User": "app", "Volumes": {"/data/set": {}}});
    let script =
        "cat /note; ls -d /data/set; grep -c \"localhost\\|$(busybox hostname)\" /etc/hosts
                  cat /proc/sys/net/ipv4/ip_unprivileged_port_start";
    run(&scratch, &config, script).exits(0).prints("last\n/data/set\n3\n0\n");
    assert_eq!(fs::read_to_string(outside).unwrap(), "kept");
}

fn the_build_for_any_processor_is_chosen() {
    let scratch = Scratch::new();
    shell(&scratch, "touch empty; tar -cf 2.tar empty");
    run(&scratch, &json!({}), "true").exits(0);
    let read = |name: &str| -> Value {
        serde_json::from_slice(&fs::read(scratch.path(name)).unwrap()).unwrap()
    };
    let digest =
        read("image/index.json")["manifests"][0]["digest"].as_str().unwrap().replace(':', "/");
    let mut index = read(&format!("image/blobs/{digest}"));
    let mut newer = index["manifests"][0].clone();
    newer["platform"]["variant"] = "v3".into();
    newer["digest"] = format!("sha256:{}", "0".repeat(64)).into();
    index["manifests"].as_array_mut().unwrap().insert(0, newer);
    scratch.write("image/index.json", index.to_string());
    scratch.run(&["run", "--runtime=runc", "--image=image", "--", "/bin/true"]).exits(0);
}
