//! An image that cannot be run gets one message, and nothing of it reaches the host.

use std::fs;

use serde_json::json;

use super::image::{busybox_root, oci_layout, saved_archive, shell};
use crate::support::{
    Output, Scratch, Trial,
    arch::{ARCH, by_arch},
    observatory,
};

const OTHER_ARCH: &str = by_arch("arm64", "amd64");

pub fn tests() -> Vec<Trial> {
    trials![
        a_missing_damaged_or_foreign_image,
        a_layer_that_reaches_out,
        a_decompression_bomb,
        a_command_or_a_user_that_is_not_there,
    ]
}

#[track_caller]
fn assert_refused(scratch: &Scratch, args: &[&str], complaint: &str) {
    // With a folder of its own for its lists, so that other tests' runs do not count as left behind.
    let script = r#"ours=/run/observatory; mkdir -pm 711 $ours; mount -t tmpfs none $ours
                    "$@"; status=$?; ls -A $ours; exit $status"#;
    let mut command = scratch.program("unshare");
    command.args(["--mount", "sh", "-c", script, "sh", observatory(), "run", "-o", "out"]);
    let output = Output::of(command.args(["--runtime", "runc,runsc"]).args(args));
    let output = output.exits(2).complains(complaint);
    assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1), "{output:?}");
    assert!(!scratch.path("out").exists());
}

#[track_caller]
fn assert_image_refused(scratch: &Scratch, image: &str, complaint: &str) {
    assert_refused(scratch, &["--image", image, "--", "true"], complaint);
}

fn a_missing_damaged_or_foreign_image() {
    let scratch = Scratch::new();
    scratch.write("files/one", "original".repeat(1000));
    scratch.write("notes.tar", "no archive\n".repeat(100));
    shell(&scratch, "tar -cf 1.tar -C files .");
    oci_layout(&scratch, "foreign", &["1.tar"], OTHER_ARCH, &json!({}));
    oci_layout(&scratch, "holed", &["1.tar"], ARCH.go_name(), &json!({}));
    oci_layout(&scratch, "whole", &["1.tar"], ARCH.go_name(), &json!({}));
    saved_archive(&scratch, "foreign.tar", &["1.tar"], OTHER_ARCH, &json!({}));
    saved_archive(&scratch, "whole.tar", &["1.tar"], ARCH.go_name(), &json!({}));
    shell(
        &scratch,
        "head -c 5000 whole.tar > cut.tar; sed s/original/changed!/ whole.tar > changed.tar
         rm holed/blobs/sha256/*",
    );
    let cases = [
        ("./none", "cannot use the image ./none: there is no such file; `docker save"),
        ("./files", "pass its folder as --rootfs"),
        ("1.tar", "neither index.json nor manifest.json"),
        ("notes.tar", "not a tar archive"),
        ("cut.tar", "ends in the middle"),
        ("changed.tar", "layer 1 does not match its digest"),
        ("holed", "it lacks the file blobs/sha256/"),
        ("whole:other", "no image `other`; it has: latest"),
        ("foreign", by_arch("it is for linux/arm64", "it is for linux/amd64")),
        ("foreign.tar", by_arch("it is for linux/arm64", "it is for linux/amd64")),
    ];
    for (image, complaint) in cases {
        assert_image_refused(&scratch, image, complaint);
    }
    assert_refused(&scratch, &["--image", "whole"], "no command of its own");
}

fn a_layer_that_reaches_out() {
    let scratch = Scratch::new();
    let outside = scratch.write("outside/file", "kept").parent().unwrap().display().to_string();
    scratch.write("new/link/file", "changed");
    scratch.write("new/.wh...", "");
    let up = format!("../../../../../..{outside}");
    shell(
        &scratch,
        &format!(
            "mkdir a b; ln -s {outside} a/link; ln -s {up} b/link; ln new/link/file new/hard
             tar -cf absolute.tar -C a link; tar -cf relative.tar -C b link
             tar -cf through.tar -C new link/file; tar -cf whiteout.tar -C new .wh...
             tar -cPf dots.tar -C new --transform 's,^link,{up},' link/file
             tar -cPf hard.tar -C new --transform 's,^link,{up},RSh' link/file hard"
        ),
    );
    let cases: [(&[&str], &str); 5] = [
        (&["dots.tar"], "its path has `..`"),
        (&["hard.tar"], "hard link"),
        (&["whiteout.tar"], "names no file"),
        // As under Docker, an absolute link starts at the image's root, so this one unpacks.
        (&["absolute.tar", "through.tar"], "`true` is not in the image"),
        (&["relative.tar", "through.tar"], "a symlink that leads out"),
    ];
    for (layers, complaint) in cases {
        saved_archive(&scratch, "image.tar", layers, ARCH.go_name(), &json!({}));
        assert_image_refused(&scratch, "image.tar", complaint);
        assert_eq!(fs::read_to_string(scratch.path("outside/file")).unwrap(), "kept");
    }
}

fn a_decompression_bomb() {
    let scratch = Scratch::new();
    // Only its start is kept: the size in its header is enough to refuse it.
    shell(&scratch, "truncate -s 1T zeros; tar -c zeros | head -c 1000000 > 1.tar");
    oci_layout(&scratch, "image", &["1.tar"], ARCH.go_name(), &json!({}));
    assert_image_refused(&scratch, "image", "layer 1: it expands to more than the limit");
}

fn a_command_or_a_user_that_is_not_there() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    let cases: [(&[&str], &str); 7] = [
        (&["--", "python3"], "`python3` is not in the root root, on its PATH"),
        (&["--", "/usr/bin/env"], "`/usr/bin/env` is not in the root"),
        (&["--", "/etc/passwd"], "not an executable file"),
        (&["--user", "nobody", "--", "true"], "no user `nobody`"),
        (&["--workdir", "srv", "--", "true"], "must start with /"),
        (&["--cap-add", "SYS_ADMIN", "--", "true"], "--allow-privileged-command"),
        (&[], "name a command after `--`"),
    ];
    for (args, complaint) in cases {
        assert_refused(&scratch, &[&["--rootfs", "root"], args].concat(), complaint);
    }
    assert_refused(&scratch, &["--", "true"], "add --image REF, or --rootfs DIR");
}
