//! Makes the scratch folder an OCI bundle.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::command::{Output, Scratch, subject};

pub fn edit_spec(scratch: &Scratch, from: &str, to: &str, edit: impl FnOnce(&mut Value)) {
    let mut spec = serde_json::from_slice(&fs::read(scratch.path(from)).unwrap()).unwrap();
    edit(&mut spec);
    scratch.write(to, spec.to_string());
}

/// With an empty root, and runc's own settings but for the command.
fn bundle(scratch: &Scratch, command: Value) {
    Output::of(scratch.program("runc").arg("spec")).exits(0);
    edit_spec(scratch, "config.json", "config.json", |spec| {
        spec["process"]["args"] = command;
        spec["process"]["terminal"] = false.into();
    });
    fs::create_dir(scratch.path("rootfs")).unwrap();
}

/// One that has only `/busybox`, and runs it with these arguments.
pub fn busybox_bundle(scratch: &Scratch, args: &[&str]) {
    bundle(scratch, json!([&["/busybox"], args].concat()));
    fs::copy(which::which("busybox").unwrap(), scratch.path("rootfs/busybox")).unwrap();
}

/// One that runs a subject. Returns a shell's words to run it.
pub fn runc_bundle(scratch: &Scratch, name: &str, args: &[&str]) -> String {
    let mut command = subject(name, args);
    let program = std::mem::replace(&mut command[0], "/e2e".into());
    bundle(scratch, json!(command));
    let libraries = ["/lib", "/lib64", "/usr"].into_iter().filter(|path| Path::new(path).exists());
    let shared = libraries.map(|path| (path, path)).chain([(&*program, "/e2e")]);
    let bind = |(from, to)| json!({"source": from, "destination": to, "options": ["rbind", "ro"]});
    edit_spec(scratch, "config.json", "config.json", |spec| {
        spec["mounts"].as_array_mut().unwrap().extend(shared.map(bind));
    });
    format!("runc --root state run e2e-{:x}", fastrand::u64(..))
}
