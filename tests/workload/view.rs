//! The guest sees of the host only what was meant, and can change none of it.

use std::{
    fs::{self, File},
    os::unix::{
        fs::OpenOptionsExt,
        net::{UnixListener, UnixStream},
    },
};

use nix::{sys::stat::Mode, unistd::mkfifo};

use crate::support::{Output, Scratch, Trial, needs_runc, needs_runsc, observatory, subject};

const SECRET: &str = "made-up-token";

pub fn tests() -> Vec<Trial> {
    trials![
        the_hosts_root_shows_its_programs_and_no_secret if || needs_runc().and(needs_runsc()),
        what_a_mount_covers_on_the_host_stays_covered if || needs_runc().and(needs_runsc()),
        a_mount_leads_to_no_socket_and_no_fifo if needs_runc,
    ]
}

/// Runs `observatory run WORDS` in a mount namespace of its own, after a shell has changed that.
fn run_after(scratch: &Scratch, mounts: &str, words: &str) -> Output {
    let script = format!("set -e; {mounts}; exec {} run {words}", observatory());
    Output::of(scratch.program("unshare").args(["--mount", "sh", "-c", &script]))
}

fn the_hosts_root_shows_its_programs_and_no_secret() {
    let scratch = Scratch::new();
    let own = scratch.write("key", SECRET);
    let places = format!("{} /etc/shadow /root/* /home/* /var/lib /usr/local/etc/*", own.display());
    scratch.write(
        "job.sh",
        format!("cat {places}; echo x >/usr/new; cat /usr/new; id -un; awk 'BEGIN {{ print 7 }}'"),
    );
    let mounts = "mkdir -p again; mount --bind / again; mount -t tmpfs e2e /usr/local; mkdir /usr/local/etc; \
                  cp key /usr/local/etc";
    for (root, runtime) in [("/", "runc"), ("/", "runsc"), ("again", "runc")] {
        let words =
            format!("--runtime {runtime} --rootfs {root} --mount job.sh:/job.sh -- sh /job.sh");
        let output = run_after(&scratch, mounts, &words).exits(0);
        assert!(output.stdout.starts_with("x\nroot\n7\n"), "{output:?}");
        assert_eq!(output.stderr.matches("No such file").count(), 6, "{output:?}");
    }
    assert!(!fs::exists("/usr/new").unwrap());
}

fn what_a_mount_covers_on_the_host_stays_covered() {
    let scratch = Scratch::new();
    for file in ["src/folder/key", "src/file", "root/folder/key", "root/file"] {
        scratch.write(file, SECRET);
    }
    scratch.write("shown", "shown\n");
    fs::copy(which::which("busybox").unwrap(), scratch.path("root/busybox")).unwrap();
    let mounts = "for top in src root; do mount -t tmpfs e2e $top/folder; cp shown $top/folder; \
                  mount --bind shown $top/file; done";
    let script = "echo changed >/src/folder/shown; echo changed >/src/file; \
                  /busybox cat /src/folder/* /src/file /folder/* /file; true";
    for runtime in ["runc", "runsc"] {
        let words = format!(
            "--runtime {runtime} --rootfs root --mount src:/src -- /busybox sh -c '{script}'"
        );
        let output = run_after(&scratch, mounts, &words).exits(0);
        assert!(
            output.stdout.starts_with("shown\nshown\n") && !output.stdout.contains(SECRET),
            "{output:?}"
        );
    }
    assert_eq!(fs::read_to_string(scratch.path("shown")).unwrap(), "shown\n");
}

/// Says whether the socket and the FIFO in this folder have anyone at their other end.
pub fn knock(args: &[String]) {
    let is_listening = UnixStream::connect(format!("{}/socket", args[0])).is_ok();
    let mut fifo = File::options();
    let fifo = fifo.write(true).custom_flags(libc::O_NONBLOCK).open(format!("{}/fifo", args[0]));
    println!("{is_listening} {}", fifo.is_ok());
}

fn a_mount_leads_to_no_socket_and_no_fifo() {
    let scratch = Scratch::new();
    scratch.write("src/file", "");
    let _listener = UnixListener::bind(scratch.path("src/socket")).unwrap();
    mkfifo(&scratch.path("src/fifo"), Mode::S_IRWXU).unwrap();
    let mut reader = File::options();
    let _reader =
        reader.read(true).custom_flags(libc::O_NONBLOCK).open(scratch.path("src/fifo")).unwrap();
    let knock = subject("knock", &["src"]);
    Output::of(scratch.program(&knock[0]).args(&knock[1..])).prints("true true");

    let program = format!("--mount={}:/e2e", knock[0]);
    let run = |mount| {
        let flags = ["run", "--runtime=runc", "--rootfs=/", &program, mount];
        scratch.run(&[&flags[..], &["--", "/e2e", "subject", "knock", "/src"]].concat())
    };
    run("--mount=src:/src").exits(0).prints("false false");
    run("--mount=src/socket:/src/socket").complains("cannot be made read-only");
}
