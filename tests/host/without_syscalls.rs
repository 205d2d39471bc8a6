//! `watch --without-syscalls` reports risky acts from the kernel's security checks.

use std::fs;

use libc::*;
use observatory_core::model::SandboxId;
use serde_json::{Value, json};

use super::watcher::{Watcher, files_in, in_bwrap, work};
use crate::support::{
    Scratch, in_lab, raw,
    raw::{address, call},
    wait_until,
};

const SURFACES: &str = "--surfaces=lsm,capability,io_uring,path,netlink";

/// An interface, and a call of it whose arguments are good enough to reach a check.
type Plant = (&'static str, fn() -> i64);

const PLANTS: [Plant; 15] = [
    ("af_packet", || call(SYS_socket, &[AF_PACKET.into(), SOCK_RAW.into(), 0])),
    ("userns", || call(SYS_unshare, &[CLONE_NEWUSER.into()])),
    ("io_uring", || call(SYS_io_uring_setup, &[1, address([0_u64; 15].as_mut_ptr())])),
    ("bpf", || call(SYS_bpf, &[0, address(&[2_u32, 4, 4, 1]), 16])),
    ("userfaultfd", || call(SYS_userfaultfd, &[1])),
    ("keyring", || call(SYS_keyctl, &[0, KEY_SPEC_THREAD_KEYRING.into(), 1])),
    ("perf_event", || {
        call(SYS_perf_event_open, &[address(&[1_u64, 0, 0, 0, 0, 0, 0, 0]), 0, -1, -1, 0])
    }),
    ("mount", || call(SYS_mount, &[0, address(c"/".as_ptr()), address(c"no such".as_ptr()), 0, 0])),
    ("ptrace", || call(SYS_ptrace, &[PTRACE_TRACEME.into()])),
    ("module", || call(SYS_finit_module, &[-1, 0, 0])),
    ("sysv_msg", || call(SYS_msgget, &[IPC_PRIVATE.into(), 0o600])),
    ("af_can", || call(SYS_socket, &[AF_CAN.into(), SOCK_RAW.into(), 1])),
    // An ordinary socket comes first, and must not hide the next of its family.
    ("sctp", || {
        call(SYS_socket, &[AF_INET.into(), SOCK_STREAM.into(), 0]);
        call(SYS_socket, &[AF_INET.into(), SOCK_STREAM.into(), IPPROTO_SCTP.into()])
    }),
    ("tls", || {
        let socket = call(SYS_socket, &[AF_INET.into(), SOCK_STREAM.into(), 0]);
        call(SYS_setsockopt, &[socket, SOL_TCP.into(), TCP_ULP.into(), address(b"none"), 4])
    }),
    ("open_by_handle", || {
        call(SYS_open_by_handle_at, &[AT_FDCWD.into(), address(&[8_u32, 1, 0, 0]), 0])
    }),
];

/// Makes each call in a child of its own, and says its pid.
pub fn plant(_: &[String]) {
    for (interface, call) in PLANTS {
        let child = raw::child(|| {
            if call() == -i64::from(ENOSYS) {
                eprintln!("{interface} is not built.");
            }
        });
        raw::wait(child);
        eprintln!("{interface} by {child}.");
    }
}

/// Says when it has begun, and goes on until there is a file `enough`.
pub fn flood(_: &[String]) {
    fs::write("flooding", "").unwrap();
    while !fs::exists("enough").unwrap() {
        for protocol in 0..2000 {
            call(SYS_socket, &[AF_PACKET.into(), SOCK_STREAM.into(), protocol]);
            call(SYS_fsopen, &[0, 0]);
        }
    }
}

fn start<'a>(scratch: &'a Scratch, flags: &str) -> Watcher<'a> {
    Watcher::of_shell(scratch, &format!("--without-syscalls {SURFACES} {flags}"))
}

fn risky(watcher: &Watcher) -> Vec<Value> {
    watcher.events("new").into_iter().filter(|event| event["risky"] == true).collect()
}

pub fn each_risky_act_is_reported_with_its_process_or_named_as_unseen() {
    let scratch = Scratch::new();
    let mut watcher = start(&scratch, "-o state");
    // With the host's pids, what the guest says of its children is an oracle.
    watcher.run(
        &in_bwrap("checked-plant", &[]).replace("--unshare-all", "--unshare-net --unshare-ipc"),
    );
    assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());

    let (events, said) = (risky(&watcher), watcher.messages());
    let [gap] = &watcher.gaps("without_syscalls")[..] else {
        panic!("{:#?}", watcher.events("gap"))
    };
    let why = gap["why"].as_str().unwrap();
    let unseen = Vec::from_iter(why.split_once("any use of ").unwrap().1.split([',', ';', ' ']));
    for (interface, _) in PLANTS {
        let event = events.iter().find(|it| it["interface"] == interface);
        match event {
            Some(event) => assert!(
                said.contains(&format!("{interface} by {}.", event["pid"])),
                "{event}\n{said}"
            ),
            None => assert!(
                !in_lab()
                    && (unseen.contains(&interface)
                        || said.contains(&format!("{interface} is not built"))),
                "no {interface}: {why}\n{events:#?}"
            ),
        }
    }
    assert!(unseen.contains(&"modify_ldt") && !unseen.contains(&"mount"), "{why}");
    assert!(
        events.iter().all(|event| PLANTS.iter().any(|it| event["interface"] == it.0)),
        "{events:#?}"
    );
    assert_eq!(watcher.events("started")[0]["sandbox"]["runtime"], "bubblewrap");

    // Nothing may be concluded from the calls that its recording lacks.
    let recording = &files_in(&scratch, "state", "watch-")[0];
    let recording = recording.to_str().unwrap();
    assert!(
        scratch.open(recording).rows().all(|(row, _)| row.name != "getpid" && row.name != "execve")
    );
    scratch.run(&["export", recording, "--close=unused"]).exits(2).complains("--without-syscalls");
    scratch.run(&["show", recording]).exits(0).prints("--without-syscalls");
}

pub fn filters_gates_and_kills_are_seen_and_innocent_work_is_not_risky() {
    let scratch = Scratch::new();
    let mut watcher = start(&scratch, "-o state");
    let script = format!(
        "id; getent ahosts localhost; ls -l /proc/1/; sleep {}",
        if in_lab() { 10 } else { 1 }
    );
    watcher.run(&format!(
        "bwrap --unshare-all --ro-bind / / --proc /proc sh -c '{script}' >/dev/null"
    ));
    watcher.run(&in_bwrap("killed-at", &["getppid 1"]));
    assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());
    assert_eq!(risky(&watcher), [Value::Null; 0]);
    let [kill] = &watcher.events("killed")[..] else { panic!("{:#?}", watcher.events("killed")) };
    assert_eq!(json!([kill["name"], kill["action"]]), json!(["getpgid", "kill_process"]));
    let run = scratch.open(files_in(&scratch, "state", "watch-")[0].to_str().unwrap());
    assert_eq!(run.stacks.len(), 1);
    assert!(run.gates.contains_key(&SandboxId(1)));
}

pub fn a_flood_of_risky_calls_is_folded_and_hides_no_neighbours() {
    const NEIGHBOURS: usize = 5;
    let scratch = Scratch::new();
    let mut watcher = start(&scratch, "");
    watcher.run(&format!(
        "({} &)",
        in_bwrap("checked-flood", &[]).replace("--unshare-all", "--unshare-net")
    ));
    wait_until("it floods", || scratch.path("flooding").exists());
    for _ in 0..NEIGHBOURS {
        watcher.run(&work(&[&format!("syscall {SYS_fsopen}")]));
    }
    scratch.write("enough", "");
    assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());
    let events = risky(&watcher);
    let of = |id: usize| {
        json!(Vec::from_iter(
            events.iter().filter(|it| it["sandbox"]["id"] == id).map(|it| &it["interface"])
        ))
    };
    assert_eq!(of(1), json!(["af_packet", "mount"]));
    (2..2 + NEIGHBOURS).for_each(|id| assert_eq!(of(id), json!(["mount"]), "{events:#?}"));
}

/// The kernel lists a tracepoint's programs, and keeps their time, only for the whole host.
pub fn nothing_is_on_the_syscall_tracepoints_and_the_kernels_time_is_served() {
    const STATS: &str = "/proc/sys/kernel/bpf_stats_enabled";
    let links_of = |flags| {
        let scratch = Scratch::new();
        let mut watcher = Watcher::of_shell(&scratch, &format!("--listen 127.0.0.1:0 {flags}"));
        let served = watcher.request("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
        assert!(served.contains("cpu_seconds_total") && !served.contains("kernel_seconds_total"));
        fs::write(STATS, "1").unwrap();
        watcher.run("cat /proc/$PPID/fdinfo/* >links");
        let seconds = watcher.metric("observatory_kernel_seconds_total", "");
        fs::write(STATS, "0").unwrap();
        assert!(seconds > 0.0);
        fs::read_to_string(scratch.path("links")).unwrap()
    };
    let has_any = |links: &str| links.contains("sys_enter") || links.contains("sys_exit");
    assert!(has_any(&links_of("")) && !has_any(&links_of("--without-syscalls")));
}
