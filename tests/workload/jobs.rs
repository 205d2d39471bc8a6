//! `run --image` and `run --rootfs`, with a command.

use observatory_core::analysis::seccomp::RoleCeiling;
use serde_json::json;

use super::image::{busybox_root, oci_layout, saved_archive, shell};
use crate::support::{
    Output, Scratch, Trial, arch::ARCH, expect::syscall_names, leftovers::assert_nothing_is_left,
};

pub fn tests() -> Vec<Trial> {
    let mut all = trials![
        flags_and_scenario_keys_override_the_image,
        an_archive_and_an_engines_image_run_too,
        output_and_status_reach_the_user,
        a_flood_of_output_still_times_out,
        times_and_ceilings_stand_side_by_side,
    ];
    all.extend(in_each_runtime!(an_image_runs_as_it_says));
    all.extend(in_each_runtime!(a_long_command_and_environment_arrive_whole));
    all
}

const REPORT: &str =
    r#"echo "$(id -u):$(id -G) $HOME $PWD $GREETING $0"; grep CapBnd /proc/self/status"#;

/// Two layers, of which the second removes files and writes through a symlink of the first.
fn with_layers() -> (Scratch, serde_json::Value) {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    for file in ["root/a/gone", "root/a/kept", "root/b/old", "top/a/.wh.gone", "top/b/new"] {
        scratch.write(file, "");
    }
    scratch.write("top/b/.wh..wh..opq", "");
    scratch.write("top/bin/report", format!("#!/bin/sh\n{REPORT}\neval \"$*\"\n"));
    shell(
        &scratch,
        "chmod 755 top/bin/report; chown 1000:100 root/a/kept; chmod 640 root/a/kept
         touch -d @1000000 root/a/kept; ln root/a/kept root/a/linked; tar -cf 1.tar -C root .
         tar -cf 2.tar -C top a/.wh.gone b/new b/.wh..wh..opq bin/report",
    );
    let config = json!({
        "Entrypoint": ["report"],
        "Cmd": ["echo /a/* /b/*; stat -c '%u %a %Y %h' /a/kept; echo again >/dev/stdout"],
        "Env": ["PATH=/bin", "GREETING=hello there"],
        "User": "app",
        "WorkingDir": "/srv/job",
    });
    (scratch, config)
}

fn an_image_runs_as_it_says(runtime: &str) {
    let (scratch, config) = with_layers();
    oci_layout(&scratch, "image", &["1.tar", "2.tar"], ARCH.go_name(), &config);
    let caps = ["--cap-drop", "all", "--cap-add", "kill"];
    let run = ["run", "--image", "image", "--runtime", runtime, "--keep-arguments", "-o."];
    let output = scratch.run(&[&run[..], &caps].concat()).exits(0);
    let output = output.prints("1000:100 29 /home/app /srv/job hello there /bin/report\n");
    output.prints("CapBnd:\t0000000000000020\n/a/kept /a/linked /b/new\n1000 640 1000000 2\n");
    let run = scratch.open(&format!("{runtime}.obs"));
    assert!(run.is_complete());
    assert_eq!(run.sandbox().unwrap().image.as_deref(), Some("image"));
    assert_nothing_is_left(&run);
}

fn flags_and_scenario_keys_override_the_image() {
    let (scratch, config) = with_layers();
    oci_layout(&scratch, "image", &["1.tar", "2.tar"], ARCH.go_name(), &config);
    scratch.write("data/file", "mounted\n");
    let run = |args: &[&str]| scratch.run(&[&["run", "--runtime", "runc"], args].concat()).exits(0);
    let flags =
        "--image image:latest --user 7:audio --env GREETING=hi --workdir /in --mount data:/in";
    run(&[&Vec::from_iter(flags.split(' '))[..], &["--", "cat", "file"]].concat())
        .prints("7:29 / /in hi /bin/report\n")
        .prints("mounted\n");
    let output = run(&["--image", "image", "--entrypoint", "", "--", "id", "-un"]);
    assert!(output.stdout.starts_with("app\n"), "{output:?}");

    scratch.write(
        "own/job.toml",
        "image = '../image'\nuser = 'root'\nenv = { GREETING = 'key', A = 'key' }\nworkdir = '/a'\n\
         cap_drop = ['ALL']\nmounts = [{ source = '../data', target = '/in' }]\n\
         [[step]]\ncommand = ['/bin/report', 'echo $A $(cat /in/file)']\n",
    );
    run(&["own/job.toml", "-v", "--env", "A=flag"])
        .complains("0:0 /root /a key /bin/report")
        .complains("0000000000000000")
        .complains("flag mounted");
}

fn an_archive_and_an_engines_image_run_too() {
    let (scratch, config) = with_layers();
    saved_archive(&scratch, "job.tar", &["1.tar", "2.tar"], ARCH.go_name(), &config);
    // Stand-ins for the engines, of which only the second has the image.
    scratch.write("docker", "#!/bin/sh\necho \"No such image: $3\" >&2; exit 1\n");
    scratch
        .write("podman", "#!/bin/sh\n[ \"$*\" = 'image save job:1' ] && exec /bin/cat job.tar\n");
    shell(&scratch, "gzip -1k job.tar; mkdir engines; install docker podman engines");
    let run = |image| {
        let mut command = scratch.command(&["run", "--runtime", "runc", "--image", image]);
        Output::of(command.env("PATH", scratch.path("engines")))
    };
    for image in ["job.tar", "job.tar.gz:job:1", "job:1"] {
        run(image).exits(0).prints("/a/kept /a/linked /b/new\n");
    }
    run("job:2").exits(2).complains("No such image: job:2").complains("pull it first");
}

fn in_root(scratch: &Scratch, flags: &[&str], script: &str) -> Output {
    scratch.run(&[&["run", "--rootfs", "root"], flags, &["--", "sh", "-c", script]].concat())
}

fn output_and_status_reach_the_user() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    // The sleeper keeps both streams open after the command has ended.
    let script = r#"sleep 600 & busybox seq 50000; printf 'a\033[2J\tb\n' >&2
                    echo '@agent {"id":0,"answer":"done"}'; exit 42"#;
    for runtime in ["runc", "runsc"] {
        let output = in_root(&scratch, &["--runtime", runtime], script).exits(42);
        let numbers: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
        assert!(output.stdout.starts_with(&(numbers + "@agent {")));
        assert!(output.stderr.starts_with("a\\x1b[2J\tb\n"), "{}", output.stderr);
        output.complains("sh ended with exit status: 42");
    }
    // It is pid 1, which only the kernel can kill from within.
    in_root(&scratch, &["--runtime", "runc"], "ulimit -t 1; while :; do :; done").exits(137);
}

fn a_flood_of_output_still_times_out() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    in_root(&scratch, &["--runtime", "runc", "--timeout", "2s"], "yes")
        .exits(1)
        .complains("timed out");
}

fn times_and_ceilings_stand_side_by_side() {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    let output = in_root(&scratch, &["--runtime", "runc,runsc", "-o", "."], "sleep 1").exits(0);
    let line = |word| output.stdout.lines().find(|line| line.contains(word)).unwrap();
    let seconds = line("time of the workload").split_whitespace().filter_map(|it| it.parse().ok());
    assert_eq!(seconds.filter(|&seconds: &f64| seconds >= 1.0).count(), 2, "{output:?}");
    scratch
        .run(&["export", "runsc.obs"])
        .exits(2)
        .complains("Record the job with `run --runtime runc`");
    // The agent's own way of starting a command must not widen a profile made from the job.
    assert!(
        !syscall_names(&scratch.open("runc.obs"), |row| row.role.is_guest()).contains("socketpair")
    );
    for (file, role) in [("runc.obs", " guest "), ("runsc.obs", " sentry ")] {
        let groups = RoleCeiling::of_runs([&scratch.open(file)]);
        let group = groups.iter().find(|group| *group.role == *role.trim()).unwrap();
        assert!(line(role).ends_with(&format!(" {}", group.used_of_open().unwrap().1)));
    }
}

/// Serial ports, terminals and JSON each give some of these characters a meaning.
fn a_long_command_and_environment_arrive_whole(runtime: &str) {
    let scratch = Scratch::new();
    busybox_root(&scratch);
    let characters = ('\x01'..='\u{ff}').chain("€\u{2028}🦀\n@host {}\n".chars());
    let text = |length| String::from_iter(characters.clone().cycle().take(length));
    let (short, long, value) = (text(2_000), text(70_000), text(70_001));
    scratch.write("sent", [short.as_str(), &long, &value].concat());
    let digest = shell(&scratch, "sha256sum < sent");

    let script = r#"printf %s "$1" "$2" "$LONG" | busybox sha256sum"#;
    let (flags, variable) = (["run", "--rootfs=root", "-o.", "--runtime"], format!("LONG={value}"));
    let rest = [runtime, "--env", &variable, "--", "sh", "-c", script, "sh", &short, &long];
    scratch.run(&[&flags[..], &rest].concat()).exits(0).prints(&digest);
    assert!(scratch.open(&format!("{runtime}.obs")).is_complete());
}
