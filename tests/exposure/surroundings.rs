//! Gates that are not where they usually are, or that change while a sandbox runs.

use std::{
    fs,
    io::{self, BufRead, BufReader},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Stdio,
};

use nix::sys::{
    prctl,
    stat::{Mode, SFlag, makedev, mknod},
};
use serde_json::json;

use super::other_ways::{answer, bare_bwrap};
use crate::support::{
    NOBODY, Scratch, Trial,
    bundle::{busybox_bundle, edit_spec},
    needs_bwrap, needs_runc, subject, subject_command,
};

pub fn tests() -> Vec<Trial> {
    trials![
        a_limit_on_user_namespaces_closes_them if needs_bwrap,
        an_engines_socket_is_known_by_who_listens if needs_bwrap,
        a_node_is_found_anywhere_in_an_image if needs_runc,
        a_setuid_program_opens_a_socket_that_only_root_may_use if needs_runc,
        a_mount_that_comes_later_counts if needs_bwrap,
    ]
}

fn shell(script: &str) -> Vec<String> {
    ["/usr/bin/sh", "-c", script].map(String::from).into()
}

fn a_limit_on_user_namespaces_closes_them() {
    for (flag, test, state) in [("--disable-userns", "!", "closed"), ("", "", "open")] {
        let words = format!("{} --proc /proc --unshare-user {flag}", bare_bwrap());
        // The first look is over before the kernel is asked.
        let guest = shell(&format!("/usr/bin/sleep 0.3; {test} /usr/bin/unshare -U /usr/bin/true"));
        let found = answer(&Scratch::new(), "nf_tables", &words, guest);
        assert_eq!(found["state"], state, "{found:#}");
    }
}

pub fn listen_as_engine(args: &[String]) {
    prctl::set_name(c"dockerd").unwrap();
    let _listener = UnixListener::bind(&args[0]).unwrap();
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
}

fn an_engines_socket_is_known_by_who_listens() {
    let scratch = Scratch::new();
    let name = format!("odd-{:x}", fastrand::u64(..));
    let socket = scratch.write("a/keep", "").with_file_name(&name);
    let mut engine = subject_command("listen-as-engine", &[socket.to_str().unwrap()]);
    let mut engine = engine.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(engine.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let words = format!("{} --ro-bind a /mnt", bare_bwrap());
    let found =
        answer(&scratch, "runtime_socket", &words, subject("linger", &[&format!("/mnt/{name}")]));
    drop(engine.stdin.take());
    engine.wait().unwrap();
    assert_eq!(found["state"], "open", "{found:#}");
}

fn run_bundle(scratch: &Scratch, interface: &str) -> serde_json::Value {
    answer(
        scratch,
        interface,
        &format!("runc --root state run e2e-{:x}", fastrand::u64(..)),
        Vec::new(),
    )
}

fn a_node_is_found_anywhere_in_an_image() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sleep", "0.4"]);
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        let fuse = json!({"allow": true, "type": "c", "major": 10, "minor": 229, "access": "rw"});
        spec["linux"]["resources"]["devices"].as_array_mut().unwrap().push(fuse);
    });
    // The host's programs are too many to search in time, and need no search.
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        let usr = json!({"source": "/usr", "destination": "/host", "options": ["bind", "ro"]});
        spec["mounts"].as_array_mut().unwrap().push(usr);
    });
    assert_eq!(run_bundle(&scratch, "fuse")["state"], "closed");
    fs::create_dir_all(scratch.path("rootfs/opt/deep")).unwrap();
    mknod(&scratch.path("rootfs/opt/deep/x"), SFlag::S_IFCHR, Mode::S_IRWXU, makedev(10, 229))
        .unwrap();
    let is_nodev = nix::sys::statvfs::statvfs(&scratch.path(""))
        .unwrap()
        .flags()
        .contains(nix::sys::statvfs::FsFlags::ST_NODEV);
    assert_eq!(run_bundle(&scratch, "fuse")["state"], if is_nodev { "closed" } else { "open" });
}

fn a_setuid_program_opens_a_socket_that_only_root_may_use() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &["sleep", "0.4"]);
    let socket = scratch.write("rootfs/run/keep", "").with_file_name("docker.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(socket, PermissionsExt::from_mode(0o600)).unwrap();
    fs::set_permissions(scratch.write("rootfs/opt/su", ""), PermissionsExt::from_mode(0o4755))
        .unwrap();
    for (no_new_privs, state) in [(true, "closed"), (false, "open")] {
        edit_spec(&scratch, "config.json", "config.json", |spec| {
            spec["process"]["user"] = json!({"uid": NOBODY, "gid": NOBODY});
            spec["process"]["noNewPrivileges"] = no_new_privs.into();
            spec["process"]["capabilities"] = json!({});
        });
        let found = run_bundle(&scratch, "runtime_socket");
        assert_eq!(found["state"], state, "{found:#}");
    }
}

fn a_mount_that_comes_later_counts() {
    let scratch = Scratch::new();
    let socket = scratch.write("engine/keep", "").with_file_name("docker.sock");
    let _listener = UnixListener::bind(socket).unwrap();
    fs::create_dir_all(scratch.path("shared/later")).unwrap();
    // The mount spreads into the sandbox, which runs no further program and outlives the recording.
    let script = format!(
        "mount --bind shared shared; mount --make-shared shared
         {} --bind shared /mnt /usr/bin/sleep 60 & sandbox=$!
         sleep 0.3; ask=\"{} exposure runtime_socket --pid $sandbox\"
         $ask --duration 0; echo before $?
         (sleep 1.5; mount --bind engine shared/later) &
         $ask --duration 3; echo after $?
         kill $sandbox",
        bare_bwrap().replacen("bwrap", "bwrap --die-with-parent", 1),
        crate::support::observatory()
    );
    crate::support::Output::of(scratch.program("unshare").args(["-m", "sh", "-c", &script]))
        .prints("before 0")
        .prints("after 1");
}
