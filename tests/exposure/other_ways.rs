//! Ways into an interface that its probe does not take. Each time, the kernel shows that the way works.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    process::Command,
    thread,
    time::Duration,
};

use libc::{AF_INET, EPERM, SOCK_DGRAM, SYS_socket};
use serde_json::{Value, json};

use crate::support::{
    NOBODY, Output, Scratch, Trial,
    arch::number,
    bundle::{busybox_bundle, edit_spec},
    needs_bwrap, needs_runc, raw, subject,
};

pub fn tests() -> Vec<Trial> {
    trials![
        a_call_that_does_the_same_work_keeps_an_interface_open,
        an_engines_socket_is_found_wherever_it_is_mounted if needs_bwrap,
        core_pattern_is_found_in_any_mount_of_proc if needs_bwrap,
        a_program_that_grants_capabilities_opens_what_they_guard if needs_runc,
        a_sysctl_that_the_runtime_needs_is_in_use if needs_bwrap,
    ]
}

/// Refuses the usual calls of an interface, and then takes another way, which must work. The recording
/// that is judged shows only the refusal, so the gates alone have to find that way.
pub fn refuse_and_go_round(args: &[String]) {
    let refuse = |calls: &[i64]| {
        raw::refuse(calls, seccompiler::SeccompAction::Errno(EPERM.cast_unsigned()))
    };
    let way: Box<dyn Fn() -> i64> = match args[0].as_str() {
        "mount" => {
            refuse(&[libc::SYS_mount, libc::SYS_fsopen]);
            Box::new(|| {
                raw::call(
                    libc::SYS_open_tree,
                    &[libc::AT_FDCWD.into(), raw::address(c"/tmp".as_ptr()), 1],
                )
            })
        }
        "splice" => {
            refuse(&[libc::SYS_splice, libc::SYS_io_uring_setup]);
            Box::new(|| {
                let (file, (_out, pipe)) =
                    (File::open("/proc/self/exe").unwrap(), io::pipe().unwrap());
                raw::call(
                    number("sendfile"),
                    &[pipe.as_raw_fd().into(), file.as_raw_fd().into(), 0, 8],
                )
            })
        }
        "inet" => {
            refuse(&[SYS_socket, libc::SYS_io_uring_setup]);
            Box::new(|| {
                let mut pair = [0_i32; 2];
                let result = raw::call(
                    libc::SYS_socketpair,
                    &[AF_INET.into(), SOCK_DGRAM.into(), 0, raw::address(&raw mut pair)],
                );
                // This error comes from the family's own code, after it has made both sockets.
                if result == raw::fails(libc::EOPNOTSUPP) { 0 } else { result }
            })
        }
        _ => {
            let socket = raw::call(SYS_socket, &[AF_INET.into(), SOCK_DGRAM.into(), 0]);
            refuse(&[SYS_socket, libc::SYS_io_uring_setup]);
            // With no value, this clears the socket's policy.
            Box::new(move || {
                raw::call(libc::SYS_setsockopt, &[socket, 0, libc::IP_XFRM_POLICY.into(), 0, 0])
            })
        }
    };
    match args.len() {
        1 => assert!(way() >= 0, "{}", way()),
        _ => linger(&[]),
    }
}

/// Connects to each socket that is named, and lives long enough to be looked at.
pub fn linger(sockets: &[String]) {
    sockets.iter().for_each(|path| drop(UnixStream::connect(path).unwrap()));
    thread::sleep(Duration::from_millis(300));
}

/// What `exposure` says of an interface, for a recording of this command.
pub fn answer(scratch: &Scratch, interface: &str, words: &str, guest: Vec<String>) -> Value {
    let command = Vec::from_iter(words.split_whitespace().map(String::from).chain(guest));
    scratch.record(&["--surfaces=syscall"], &command).0.exits(0);
    let all = scratch.run(&["exposure", interface, "--from", "out.obs", "--format", "json"]).json();
    all["exposure"][0].clone()
}

fn a_call_that_does_the_same_work_keeps_an_interface_open() {
    let scratch = Scratch::new();
    let ways = [
        ("mount", "open_tree"),
        ("splice", "sendfile"),
        ("inet", "socketpair"),
        ("ipsec", "setsockopt"),
    ];
    for (interface, way) in ways {
        let words = subject("refuse-and-go-round", &[interface]);
        Output::of(Command::new(&words[0]).args(&words[1..])).exits(0);
        let found =
            answer(&scratch, interface, "", subject("refuse-and-go-round", &[interface, "wait"]));
        assert!(
            found["state"] == "open"
                && (found["via"] == json!([]) || found["via"] == json!([way]))
                && found["close_with"].to_string().contains(way),
            "{found:#}"
        );
    }
}

fn an_engines_socket_is_found_wherever_it_is_mounted() {
    let scratch = Scratch::new();
    let sockets = ["a/run/docker.sock", "b/run/user/1000/podman/podman.sock", "c/run/other.sock"];
    let _listeners = sockets.map(|path| {
        fs::create_dir_all(scratch.path(path).parent().unwrap()).unwrap();
        UnixListener::bind(scratch.path(path)).unwrap()
    });
    let mounts = [
        ("a/run/docker.sock", "/mnt/x", "open"),
        ("a/run", "/mnt/x/docker.sock", "open"),
        ("a", "/mnt/x/run/docker.sock", "open"),
        ("b", "/mnt/x/run/user/1000/podman/podman.sock", "open"),
        ("b/run/user", "/mnt/x/1000/podman/podman.sock", "open"),
        ("c", "/mnt/x/run/other.sock", "closed"),
    ];
    for (source, inside, state) in mounts {
        let words = format!("{} --ro-bind {source} /mnt/x", bare_bwrap());
        let found = answer(&scratch, "runtime_socket", &words, subject("linger", &[inside]));
        assert_eq!(found["state"], state, "{source}: {found:#}");
    }
}

/// A sandbox with only the system's programs, and this one.
pub fn bare_bwrap() -> String {
    let own = &subject("", &[])[0];
    format!(
        "bwrap --cap-drop ALL --unshare-pid --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --ro-bind {own} {own}"
    )
}

fn core_pattern_is_found_in_any_mount_of_proc() {
    let scratch = Scratch::new();
    for (bind, state, test) in [("--bind", "open", "-w"), ("--ro-bind", "closed", "! -w")] {
        let words = format!("{} {bind} /proc/sys/kernel /mnt", bare_bwrap());
        // It only asks whether it may write.
        let script = format!("[ {test} /mnt/core_pattern ] && /usr/bin/sleep 0.3");
        let found = answer(
            &scratch,
            "core_pattern",
            &words,
            vec!["/usr/bin/sh".into(), "-c".into(), script],
        );
        assert_eq!(found["state"], state, "{found:#}");
    }
}

fn a_sysctl_that_the_runtime_needs_is_in_use() {
    let words = format!("{} --unshare-user", bare_bwrap());
    let found = answer(&Scratch::new(), "userns", &words, subject("linger", &[]));
    let sysctl = found["close_with"].as_array().unwrap().iter().find(|fix| fix["kind"] == "sysctl");
    assert_eq!(sysctl.unwrap()["used"], true, "{found:#}");
}

fn a_program_that_grants_capabilities_opens_what_they_guard() {
    let scratch = Scratch::new();
    busybox_bundle(&scratch, &[]);
    let program = scratch
        .write("rootfs/opt/deep/busybox", fs::read(which::which("busybox").unwrap()).unwrap());
    for (mode, no_new_privs, state) in
        [(0o4755, false, "open"), (0o4755, true, "closed"), (0o755, false, "closed")]
    {
        fs::set_permissions(&program, PermissionsExt::from_mode(mode)).unwrap();
        edit_spec(&scratch, "config.json", "config.json", |spec| {
            spec["process"]["args"] = json!(["/busybox", "sleep", "0.4"]);
            spec["process"]["user"] = json!({"uid": NOBODY, "gid": NOBODY});
            spec["process"]["noNewPrivileges"] = no_new_privs.into();
            spec["process"]["capabilities"] = json!({"bounding": ["CAP_SYS_ADMIN"]});
        });
        let words = format!("runc --root state run e2e-{:x}", fastrand::u64(..));
        let found = answer(&scratch, "core_pattern", &words, Vec::new());
        assert_eq!(found["state"], state, "{found:#}");
        if state == "open" {
            assert!(found["via"].as_array().unwrap().contains(&"setuid".into()), "{found:#}");
            assert!(found["close_with"].to_string().contains("no_new_privs"), "{found:#}");
        }
    }
}
