//! Makes images with GNU tar, gzip and sha256sum, so that no code of ours writes what ours reads.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{Output, Scratch};

pub fn shell(scratch: &Scratch, script: &str) -> String {
    Output::of(scratch.program("sh").args(["-ec", script])).exits(0).stdout
}

/// The folder `root`, with busybox and the user `app`.
pub fn busybox_root(scratch: &Scratch) {
    scratch
        .write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:100::/home/app:/bin/sh\n");
    scratch.write("root/etc/group", "users:x:100:\naudio:x:29:other,app\n");
    shell(scratch, "mkdir -p root/usr/bin && cp \"$(command -v busybox)\" root/usr/bin/busybox");
    symlink("usr/bin", scratch.path("root/bin")).unwrap();
    for applet in ["sh", "cat", "id", "ls", "grep", "sleep", "stat", "yes", "true"] {
        symlink("/bin/busybox", scratch.path("root/usr/bin").join(applet)).unwrap();
    }
}

fn digest(scratch: &Scratch, file: &str) -> String {
    shell(scratch, &format!("sha256sum {file}"))[..64].to_owned()
}

fn configuration(scratch: &Scratch, layers: &[&str], arch: &str, config: &Value) -> Value {
    let ids = layers.iter().map(|layer| format!("sha256:{}", digest(scratch, layer)));
    let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(ids)});
    json!({"architecture": arch, "os": "linux", "config": config, "rootfs": rootfs})
}

/// Moves a file into the layout, and returns its descriptor.
fn add_blob(scratch: &Scratch, layout: &str, file: &str, kind: &str) -> Value {
    let (digest, size) = (digest(scratch, file), scratch.path(file).metadata().unwrap().len());
    fs::rename(scratch.path(file), scratch.path(format!("{layout}/blobs/sha256/{digest}")))
        .unwrap();
    let kind = format!("application/vnd.oci.image.{kind}");
    json!({"mediaType": kind, "digest": format!("sha256:{digest}"), "size": size})
}

/// An OCI layout of these tar files, whose one image is called `latest`.
pub fn oci_layout(scratch: &Scratch, name: &str, layers: &[&str], arch: &str, config: &Value) {
    fs::create_dir_all(scratch.path(name).join("blobs/sha256")).unwrap();
    let add_json = |value: Value, kind| {
        scratch.write("blob", value.to_string());
        add_blob(scratch, name, "blob", kind)
    };
    let config = add_json(configuration(scratch, layers, arch, config), "config.v1+json");
    let layers = layers.iter().map(|layer| {
        shell(scratch, &format!("gzip -1 < {layer} > blob"));
        add_blob(scratch, name, "blob", "layer.v1.tar+gzip")
    });
    let manifest = json!({"schemaVersion": 2, "config": config, "layers": Vec::from_iter(layers)});
    let mut manifest = add_json(manifest, "manifest.v1+json");
    manifest["platform"] = json!({"architecture": arch, "os": "linux"});
    // As a build for several platforms has it.
    let mut index = add_json(json!({"schemaVersion": 2, "manifests": [manifest]}), "index.v1+json");
    index["annotations"] = json!({"org.opencontainers.image.ref.name": "latest"});
    let top = json!({"schemaVersion": 2, "manifests": [index]});
    scratch.write(&format!("{name}/index.json"), top.to_string());
}

/// What `docker save` wrote before Docker 25.
pub fn saved_archive(scratch: &Scratch, name: &str, layers: &[&str], arch: &str, config: &Value) {
    scratch.write("config.json", configuration(scratch, layers, arch, config).to_string());
    let manifest = json!([{"Config": "config.json", "RepoTags": ["job:1"], "Layers": layers}]);
    scratch.write("manifest.json", manifest.to_string());
    shell(scratch, &format!("tar -cf {name} manifest.json config.json {}", layers.join(" ")));
}
