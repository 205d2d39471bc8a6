//! `--bundle`: a job, the probes and the sweep under a user's own config.json.

use serde_json::{Value, json};

use crate::support::{
    Scratch, Trial,
    arch::profile_abis,
    bundle::{busybox_bundle, edit_spec},
    needs_full_speed, needs_runc, needs_runsc,
};

pub fn tests() -> Vec<Trial> {
    trials![
        a_job_gets_the_bundles_confinement_and_none_of_its_hooks if || needs_runc().and(needs_runsc()),
        the_probes_and_the_sweep_meet_the_bundles_gates if || needs_runc().and(needs_full_speed()),
        a_bundle_that_is_invalid_or_dangerous_is_refused if needs_runc,
    ]
}

fn bundle(edit: impl FnOnce(&Scratch, &mut Value)) -> Scratch {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["false"]);
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        let rule = json!({"names": ["mkdir", "mkdirat", "msgget"], "action": "SCMP_ACT_ERRNO", "errnoRet": 18});
        spec["linux"]["seccomp"] = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
        edit(&scratch, spec);
    });
    scratch
}

fn a_job_gets_the_bundles_confinement_and_none_of_its_hooks() {
    let scratch = bundle(|scratch, spec| {
        scratch.write("data/note", "from the host\n");
        spec["process"]["user"] = json!({"uid": 7, "gid": 8});
        spec["process"]["env"] = json!(["MODE=strict"]);
        spec["hooks"] = json!({"prestart": [{"path": "/usr/bin/touch", "args": ["touch", scratch.path("hooked")]}]});
        spec["mounts"].as_array_mut().unwrap().push(json!({"destination": "/data", "type": "bind", "source": "data", "options": ["rbind", "ro"]}));
    });
    let script =
        "echo $MODE; /busybox id; /busybox cat /data/note; /busybox mkdir /dev/shm/x; true";
    for runtime in ["runc", "runsc"] {
        let run = scratch.run(&[
            "run",
            "--runtime",
            runtime,
            "--bundle",
            ".",
            "--",
            "/busybox",
            "sh",
            "-c",
            script,
        ]);
        let run = run.exits(0).prints("strict\nuid=7 gid=8").prints("from the host");
        assert_eq!(run.stderr.contains("cross-device"), runtime == "runc", "{run:?}");
    }
    assert!(!scratch.path("hooked").exists() && !scratch.path("rootfs/data").exists());
}

fn the_probes_and_the_sweep_meet_the_bundles_gates() {
    let scratch = bundle(|_, spec| {
        spec["linux"]["seccomp"]["syscalls"][0]["names"] = json!(["msgget"]);
        spec["linux"]["seccomp"]["architectures"] = profile_abis()
    });
    for scenario in ["primitives", "sweep"] {
        scratch.run(&["run", scenario, "--runtime=runc", "--bundle", ".", "-o", "out"]).exits(0);
        let run = scratch.open("out/runc.obs");
        assert!(
            run.rows()
                .any(|(row, _)| row.name == "msgget" && row.errno.as_deref() == Some("EXDEV")),
            "{scenario}"
        );
        scratch.run(&["exposure", "keyring", "--from", "out/runc.obs"]).exits(1).prints("touched");
    }
}

fn a_bundle_that_is_invalid_or_dangerous_is_refused() {
    let etc =
        json!([{"destination": "/host", "type": "bind", "source": "/etc", "options": ["rbind"]}]);
    let cases = [
        ("/process", json!(7), "config.json is not valid"),
        ("/linux/seccomp/defaultAction", json!("ALLOW"), "linux.seccomp"),
        (
            "/linux/namespaces",
            json!([{"type": "mount"}, {"type": "network", "path": "/run/netns/gone"}]),
            "is gone",
        ),
        ("/linux/namespaces", json!([{"type": "mount"}]), "shared pid namespace"),
        ("/process/capabilities/bounding", json!(["CAP_SYS_ADMIN"]), "--allow-privileged-command"),
        ("/mounts", etc, "writable mount of /etc"),
        ("/root/path", json!("gone"), "--image or --rootfs"),
    ];
    for (pointer, value, why) in cases {
        let scratch = bundle(|_, spec| *spec.pointer_mut(pointer).unwrap() = value);
        scratch
            .run(&["run", "--runtime=runc", "--bundle", ".", "-o", "out", "--", "/busybox", "true"])
            .exits(2)
            .complains(why);
        assert!(!scratch.path("out").exists());
    }
    Scratch::new().run(&["run", "--bundle", "."]).exits(2).complains("no config.json");
}
