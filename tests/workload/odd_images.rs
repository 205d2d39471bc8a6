//! Images in the less usual forms that real tools write, and what an engine adds to any image.

use std::{collections::BTreeSet, fs};

use observatory_core::model::Phase;

use serde_json::{Value, json};

use super::image::{busybox_root, oci_layout, shell};
use crate::support::{Output, Scratch, Trial, arch::ARCH, expect::syscall_names};

pub fn tests() -> Vec<Trial> {
    trials![
        sparse_files_are_whole_in_every_format,
        file_capabilities_are_kept,
        what_an_engine_adds_is_there,
        a_file_under_a_dangling_symlink_lands_at_its_target_in_the_image,
        the_command_is_the_containers_own_process,
        the_build_for_any_processor_is_chosen,
    ]
}

/// Runs a script in busybox with one more layer, `2.tar`.
fn run(scratch: &Scratch, config: &Value, script: &str) -> Output {
    busybox_root(scratch);
    shell(scratch, "tar -cf 1.tar -C root .");
    oci_layout(scratch, "image", &["1.tar", "2.tar"], ARCH.go_name(), config);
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

fn a_file_under_a_dangling_symlink_lands_at_its_target_in_the_image() {
    let scratch = Scratch::new();
    let target = scratch.path("target").display().to_string();
    shell(
        &scratch,
        &format!(
            "ln -s {target} link; echo inside >file; tar -cf 2.tar link; tar -rf 2.tar --transform s,^,link/, file"
        ),
    );
    run(&scratch, &json!({}), &format!("cat /link/file {target}/file"))
        .exits(0)
        .prints("inside\ninside\n");
    assert!(!scratch.path("target").exists());
}

fn the_command_is_the_containers_own_process() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    for runtime in ["runc", "runsc"] {
        let job = ["--", "sh", "-c", "echo pid $$ >/proc/1/fd/1; ls -a /; exit 7"];
        let run = ["run", "--runtime", runtime, "--rootfs=root", "-o", "."];
        let output = scratch.run(&[&run[..], &job].concat()).exits(7).prints("pid 1\n");
        assert!(!output.stdout.contains(".observatory"), "{output:?}");
    }
    scratch.run(&["run", "--runtime=runc", "--rootfs=root", "-o", ".", "--", "true"]).exits(0);
    let run = scratch.open("runc.obs");
    shell(&scratch, "strace -o trace root/usr/bin/busybox true");
    let trace = fs::read_to_string(scratch.path("trace")).unwrap();
    let traced = BTreeSet::from_iter(
        trace.lines().skip(1).filter_map(|line| Some(line.split_once('(')?.0.to_owned())),
    );
    assert_eq!(syscall_names(&run, |row| row.phase == Phase::Workload), traced);
    assert!(run.is_complete() && run.gates.len() == 1 && run.time_of_steps().is_some());
}
