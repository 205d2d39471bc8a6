//! A secret that a workload is given is in no file that we write, unless the user asks for it.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use observatory_support::files::decompress;
use serde_json::json;

use crate::support::{
    Output, Scratch, Trial,
    bundle::{edit_spec, runc_bundle},
};

const SECRET: &str = "made-up-token";

pub fn tests() -> Vec<Trial> {
    trials![
        no_environment_and_no_buffer_is_kept,
        arguments_are_kept_only_if_asked_for,
        labels_are_kept_only_if_they_name_a_workload_or_are_asked_for,
        a_failed_jobs_output_is_shown_and_not_kept,
    ]
}

/// All that a file holds, or the files below a folder, uncompressed.
fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => io::read_to_string(decompress(File::open(path).unwrap()).unwrap()).unwrap(),
    }
}

fn no_environment_and_no_buffer_is_kept() {
    let scratch = Scratch::new();
    let mut record = scratch.command(&[
        "record",
        "--keep-arguments",
        "-o",
        "out.obs",
        "--",
        "/usr/bin/printenv",
    ]);
    // The only variable, so that it lies right after the arguments in the command's memory.
    Output::of(record.env_clear().env("TOKEN", SECRET)).exits(0).prints(SECRET);
    let text = fs::read_to_string(scratch.path("out.obs")).unwrap();
    assert!(text.contains("printenv") && !text.contains("TOKEN") && !text.contains(SECRET));
}

fn arguments_are_kept_only_if_asked_for() {
    let scratch = Scratch::new();
    // bubblewrap takes its guest's environment as arguments, and `exec -a` sets a title with spaces.
    let script = format!("exec -a 'worker --token={SECRET}' /bin/true");
    let bwrap = ["bwrap", "--ro-bind", "/", "/", "--setenv", "KEY", SECRET, "bash", "-c", &script];
    for (folder, flags) in [("plain", &[][..]), ("asked", &["--keep-arguments"])] {
        fs::create_dir(scratch.path(folder)).unwrap();
        for (command, name) in [("record", "out.obs"), ("watch", "watched")] {
            let output = format!("{folder}/{name}");
            let own = [command, "--surfaces=syscall", "-o", &output];
            let printed = scratch.run(&[&own[..], flags, &["--"], &bwrap].concat()).exits(0);
            let kept = contents(&scratch.path(&output)) + &printed.stdout;
            assert!(kept.contains(r#""command":"worker"#), "{output}");
            assert_eq!(kept.contains(SECRET), !flags.is_empty(), "{output}");
        }
    }
}

fn labels_are_kept_only_if_they_name_a_workload_or_are_asked_for() {
    let scratch = Scratch::new();
    let runc = runc_bundle(&scratch, "work", &[]);
    let labels = json!({"db.password": SECRET, "team": "blue", "com.docker.compose.service": "db"});
    edit_spec(&scratch, "config.json", "config.json", |spec| spec["annotations"] = labels);
    let (output, run) =
        scratch.record(&["--surfaces=syscall", "--label=team"], &["sh", "-c", &runc]);
    output.exits(0);
    assert_eq!(
        json!(run.sandbox().unwrap().labels),
        json!({"team": "blue", "com.docker.compose.service": "db"})
    );
    assert!(!contents(&scratch.path("out.obs")).contains(SECRET));
}

fn a_failed_jobs_output_is_shown_and_not_kept() {
    let scratch = Scratch::new();
    let (variable, script) =
        (format!("--env=KEY={SECRET}"), format!("echo $KEY >&2; false {SECRET}"));
    for command in ["run", "study"] {
        let job = ["--rootfs=/", &variable, "--", "sh", "-c", &script];
        scratch
            .run(&[&[command, "--runtime=runc", "-o", command][..], &job].concat())
            .complains(SECRET);
        let kept = contents(&scratch.path(command));
        assert!(
            kept.contains("sh ended with exit status: 1") && !kept.contains(SECRET),
            "{command}"
        );
    }
}
