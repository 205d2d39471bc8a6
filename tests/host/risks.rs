//! `watch` never learns a risky act, and says who did it.

use std::{fs, os::unix::process::CommandExt, process::Command};

use libc::*;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::watcher::{IO_URING_SETUP, Watcher, in_bwrap, learn, work};
use crate::{
    docs::root,
    support::{
        NOBODY, Scratch,
        bundle::{edit_spec, runc_bundle},
        in_lab, raw, subject, wait_until,
    },
};

/// An interface, and a call of it. Most have arguments that the kernel turns down.
const PLANTS: [(&str, i64, [i64; 3]); 10] = [
    ("af_packet", SYS_socket, [AF_PACKET as i64, SOCK_RAW as i64, 0]),
    ("userns", SYS_unshare, [CLONE_NEWUSER as i64, 0, 0]),
    ("io_uring", SYS_io_uring_setup, [0; 3]),
    ("bpf", SYS_bpf, [-1, 0, 0]),
    ("userfaultfd", SYS_userfaultfd, [-1, 0, 0]),
    ("keyring", SYS_keyctl, [-1, 0, 0]),
    ("perf_event", SYS_perf_event_open, [0; 3]),
    ("mount", SYS_mount, [0; 3]),
    ("ptrace", SYS_ptrace, [PTRACE_PEEKDATA as i64, 0, 0]),
    ("module", SYS_finit_module, [-1, 0, 0]),
];

/// Makes each call twice, in a child of its own that says its pid.
pub fn plant(_: &[String]) {
    for (interface, number, args) in PLANTS {
        let child = raw::child(|| (0..2).for_each(|_| _ = raw::call(number, &args)));
        raw::wait(child);
        eprintln!("{interface} by {child}.");
    }
}

/// Opens a packet socket and a message queue through i386's multiplexers.
pub fn multiplex(_: &[String]) {
    const SOCKETCALL: [i64; 2] = [102, 1];
    /// The kernel takes the upper half of the operation for a version, and ignores it.
    const MSGGET: [i64; 2] = [117, 7 << 16 | 13];
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    let low = [0x7000_0000, 4096, (PROT_READ | PROT_WRITE).into(), flags.into(), -1, 0];
    let arguments = raw::call(SYS_mmap, &low);
    assert_eq!(arguments, low[0]);
    // SAFETY: the page is new, and writable.
    unsafe { (arguments as *mut [i32; 3]).write([AF_PACKET, SOCK_RAW, 0]) };
    raw::call_32_bit(SOCKETCALL[0], [SOCKETCALL[1], arguments, 0]);
    raw::call_32_bit(MSGGET[0], [MSGGET[1], IPC_PRIVATE.into(), 0o600]);
}

/// Floods the details of `socket`, opens a packet socket under a false name and as another user, and
/// then becomes another program.
pub fn hide(_: &[String]) {
    for protocol in 1000..3000 {
        raw::call(SYS_socket, &[AF_UNIX.into(), SOCK_STREAM.into(), protocol]);
    }
    raw::rename(b"\x1b[2J\"sshd");
    raw::call(SYS_setuid, &[NOBODY.into()]);
    for protocol in 1000..3000 {
        raw::call(SYS_socket, &[AF_PACKET.into(), SOCK_RAW.into(), protocol]);
    }
    panic!("{}", Command::new("/bin/true").arg0("innocent").exec());
}

/// Waits in each of four calls, for over a second in all, and then in a fifth for good.
pub fn wait_in_calls(_: &[String]) {
    let (time, no_signals) = (|| [0, 300_000_000_i64], [0_u64]);
    let mut left = time();
    raw::call(SYS_nanosleep, &[raw::address(&time())]);
    raw::call(SYS_clock_nanosleep, &[0, 0, raw::address(&time())]);
    raw::call(SYS_pselect6, &[0, 0, 0, 0, raw::address(&raw mut left)]);
    raw::call(SYS_rt_sigtimedwait, &[raw::address(&no_signals), 0, raw::address(&time()), 8]);
    raw::call(SYS_rt_sigsuspend, &[raw::address(&no_signals), 8]);
}

fn risky(watcher: &Watcher) -> Vec<Value> {
    watcher.events("new").into_iter().filter(|event| event["risky"] == true).collect()
}

fn with_every_surface<'a>(scratch: &'a Scratch, flags: &str) -> Watcher<'a> {
    Watcher::of_shell(scratch, &format!("--surfaces=lsm,capability,io_uring,path {flags}"))
}

pub fn a_multiplexer_hides_no_risky_act() {
    // Only the lab has the hooks at which these calls are seen without the syscall tracepoints.
    for mode in [""].into_iter().chain(in_lab().then_some("--without-syscalls")) {
        let scratch = Scratch::new();
        let mut watcher = with_every_surface(&scratch, mode);
        watcher.run(&in_bwrap("multiplex", &[]));
        assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());
        let interfaces = Vec::from_iter(risky(&watcher).iter().map(|it| it["interface"].clone()));
        assert_eq!(interfaces, ["socketcall", "sysv_msg"], "{mode}");
    }
}

pub fn each_planted_call_is_one_event_even_in_the_first_sandbox() {
    for runtime in ["bwrap", "runc", "runsc"] {
        let scratch = Scratch::new();
        let runc = runc_bundle(&scratch, "plant", &[]);
        // With the host's pids, what the guest says of its children is an oracle.
        let command = match runtime {
            "bwrap" => in_bwrap("plant", &[]).replace("--unshare-all", "--unshare-net"),
            "runsc" => runc.replacen("runc", "runsc --network=none --ignore-cgroups", 1),
            _ => {
                edit_spec(&scratch, "config.json", "config.json", |spec| {
                    let namespaces = spec["linux"]["namespaces"].as_array_mut().unwrap();
                    namespaces.retain(|it| it["type"] != "pid");
                });
                runc
            }
        };
        let mut watcher = with_every_surface(&scratch, "-o state");
        watcher.run(&command);
        assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());

        let (events, said) = (watcher.events("new"), watcher.messages());
        let interfaces = Vec::from_iter(events.iter().map(|event| &event["interface"]));
        assert_eq!(
            json!(interfaces),
            json!(PLANTS.map(|it| it.0)),
            "{runtime}: {events:#?}\n{said}"
        );
        for event in &events {
            let recording = scratch.open(event["recording"].as_str().unwrap());
            let is_caller = recording
                .tree
                .threads()
                .any(|it| json!([it.pid, it.role]) == json!([event["pid"], event["role"]]));
            assert!(event["risky"] == true && is_caller, "{event}");
            if runtime == "runsc" {
                assert_eq!(event["outcome"], "intercepted");
            } else {
                let claim =
                    format!("{} by {}.", event["interface"].as_str().unwrap(), event["pid"]);
                assert!(said.contains(&claim), "{event}\n{said}");
                assert_eq!(event["program"], event["parents"][0]["program"]);
                assert_eq!(event["parents"].as_array().unwrap().last().unwrap()["program"], "sh");
            }
        }

        let baseline = watcher.events("started")[0]["baseline"].as_str().unwrap().to_owned();
        let baseline = scratch.path("state/baselines").join(baseline);
        let learnt = fs::read_to_string(&baseline).unwrap();
        assert!(!learnt.contains("AF_PACKET") && !learnt.contains("CAP_NET_RAW"), "{learnt}");
        let recording = events[0]["recording"].as_str().unwrap();
        let check = [
            "check",
            recording,
            "--sandbox=1",
            "--fail-on=risky",
            "--baseline",
            baseline.to_str().unwrap(),
        ];
        let report = scratch.run(&check).exits(1).prints("10 of them risky").stdout;
        assert_eq!(report.contains("an attempt that the runtime caught"), runtime == "runsc");

        // With each event's line, and once learning is over, all is quiet.
        let lines = events.iter().map(|event| format!("{}\n", event["accept"].as_str().unwrap()));
        let over = learnt.replace("# learning until 2", "# learning until 1");
        fs::write(&baseline, over + &String::from_iter(lines)).unwrap();
        scratch.run(&check).exits(0);
        let mut watcher = with_every_surface(&scratch, "-o state");
        watcher.run(&command);
        watcher.finish();
        // A sentry's own calls vary from run to run.
        let news = if runtime == "runsc" { risky(&watcher) } else { watcher.events("new") };
        assert_eq!(news, [Value::Null; 0], "{runtime}");
    }
}

pub fn a_guest_that_floods_and_renames_itself_is_named_once() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "");
    watcher.run(&in_bwrap("hide", &[]).replace("--unshare-all", "--unshare-net"));
    watcher.finish();
    let [event] = &risky(&watcher)[..] else { panic!("{:#?}", risky(&watcher)) };
    assert_eq!(json!([event["interface"], event["uid"]]), json!(["af_packet", NOBODY]));
    assert!(event["program"].as_str().unwrap().starts_with("e2e"), "{event}");
    assert_eq!(event["parents"][0]["program"], "bwrap");
}

pub fn only_a_call_that_lasts_is_reported_as_unfinished() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "--learn 0");
    watcher.run(&format!("({} &)", in_bwrap("wait-in-calls", &[])));
    wait_until("the last call is reported", || {
        watcher.new_names().iter().any(|name| name == "rt_sigsuspend")
    });
    let events = watcher.events("new");
    let event = |name: &str| events.iter().find(|event| event["name"] == name).unwrap();
    let pid = Pid::from_raw(event("rt_sigsuspend")["pid"].as_i64().unwrap().try_into().unwrap());
    kill(pid, Signal::SIGKILL).unwrap();
    watcher.finish();
    let names = ["nanosleep", "clock_nanosleep", "pselect6", "rt_sigtimedwait", "rt_sigsuspend"];
    let outcomes = names.map(|name| &event(name)["outcome"]);
    assert_eq!(json!(outcomes), json!(["ok", "ok", "ok", "error", "unfinished"]));
}

pub fn innocent_work_is_new_but_not_risky() {
    let scratch = Scratch::new();
    let mut watcher = with_every_surface(&scratch, "--learn 0 --listen 127.0.0.1:0");
    for script in [
        "ls -lR /etc",
        "cp /etc/passwd /tmp/a",
        "id; df; getent ahosts localhost",
        "tar c /etc/passwd | gzip",
    ] {
        watcher.run(&format!(
            "bwrap --unshare-all --ro-bind / / --tmpfs /tmp sh -c '{script}' >/dev/null"
        ));
    }
    watcher.wait_for("ended", 4);
    assert_eq!(risky(&watcher), [Value::Null; 0]);
    assert!(
        watcher
            .events("new")
            .iter()
            .all(|event| event["pid"].is_u64() && event["program"].is_string())
    );
    assert!(watcher.metric("observatory_new_items_total", r#"risky="false""#) > 50.0);
    watcher.run(&work(&[IO_URING_SETUP]));
    watcher.wait_for("ended", 5);
    assert_eq!(watcher.metric("observatory_new_items_total{interface=\"io_uring\"", "true"), 1.0);
}

/// A shell's words that run the subject `work` in a bundle that its engine says is of this image.
fn of_image(scratch: &Scratch, runc: &str, image: &str) -> String {
    edit_spec(scratch, "config.json", "config.json", |spec| {
        spec["annotations"] = json!({"io.containerd.image.name": image});
    });
    runc.to_owned()
}

pub fn another_name_of_a_learnt_image_or_program_is_judged_at_once() {
    let scratch = Scratch::new();
    let runc = runc_bundle(&scratch, "work", &["getppid 1"]);
    let by_program = learn(&scratch);
    // As a release that had a baseline for each tag left it.
    let old = "use guest workload syscall getppid\nuse guest workload syscall bpf\n";
    scratch.write("state/baselines/runc-shop%3A1.baseline", old);
    let mut watcher = Watcher::of_shell(&scratch, "-o state");
    for (count, image) in (1..).zip(["shop:1", "docker.io/library/shop:2", "till:1", "till:2"]) {
        watcher.run(&of_image(&scratch, &runc, image));
        watcher.wait_for("ended", count);
    }
    let program = subject("work", &["'getppid 1'"]).join(" ");
    watcher.run(&format!("bwrap --unshare-all --dev-bind / / env {program}"));
    watcher.finish();
    let started = watcher.events("started");
    let facts = Vec::from_iter(started.iter().map(|it| json!([it["baseline"], it["learning"]])));
    let (shop, till) =
        (json!(["runc-shop%3A1.baseline", false]), json!(["runc-till.baseline", true]));
    let program = json!([by_program.file_name().unwrap().to_str(), false]);
    assert_eq!(facts, [shop.clone(), shop, till.clone(), till, program]);
    assert!(watcher.messages().contains("nobody may have reviewed: bpf"), "{}", watcher.messages());
}

pub fn a_sandboxs_risks_are_in_its_events_and_in_the_gauges() {
    let scratch = Scratch::new();
    let runc = runc_bundle(&scratch, "work", &[]);
    edit_spec(&scratch, "config.json", "config.json", |spec| {
        for set in ["bounding", "permitted", "effective"] {
            spec["process"]["capabilities"][set]
                .as_array_mut()
                .unwrap()
                .push("CAP_SYS_ADMIN".into());
        }
        let etc = json!({"source": "/etc", "destination": "/settings", "options": ["bind", "ro"]});
        spec["mounts"].as_array_mut().unwrap().push(etc);
    });
    let mut watcher = Watcher::of_shell(&scratch, "--listen 127.0.0.1:0");
    watcher.run(&format!("mkfifo orders; {runc} <orders & exec 3>orders"));
    let started = &watcher.wait_for("started", 1)[0];
    let risks = started["sandbox"]["risks"].as_array().unwrap();
    let names = Vec::from_iter(risks.iter().map(|it| &it["risk"]));
    assert_eq!(json!(names), json!(["privileged", "host_mount", "no_seccomp"]), "{started}");
    assert_eq!(risks[1]["why"], "the host's /etc is mounted at /settings, read-only");

    let gauges = |watcher: &Watcher| {
        let open = |name| watcher.metric("observatory_sandboxes_with_open_interface", name);
        [
            watcher.metric("observatory_sandboxes_with_risk", "privileged"),
            open("mount"),
            open("kvm"),
        ]
    };
    wait_until("it is counted", || gauges(&watcher) == [1.0, 1.0, 0.0]);
    let served = watcher.request("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
    for file in ["deploy/alerts.yaml", "deploy/dashboard.json"] {
        let text = fs::read_to_string(root().join(file)).unwrap();
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        for metric in words.filter(|word| word.starts_with("observatory_")) {
            assert!(served.contains(&format!("# TYPE {metric} ")), "{file} names {metric}");
        }
    }
    watcher.run("exec 3>&-; wait");
    wait_until("it is counted no more", || gauges(&watcher) == [0.0; 3]);
}
