//! An export never breaks the recorded program, or allows more than was recorded, without a note.

use std::{collections::BTreeSet, env, fs, io};

use observatory_core::{
    analysis::seccomp::{Access, Call, Verdict},
    model::{Action, Outcome, Row, Surface, names::Detail},
};
use serde_json::{Value, json};

use super::profiles::{deny_list, guest_ceiling};
use crate::support::{Output, Scratch, Trial, arch::NATIVE, needs_program, raw, subject};

pub fn tests() -> Vec<Trial> {
    trials![
        random_programs_run_the_same_under_their_exports,
        a_false_success_and_the_clock_survive_an_export,
        a_call_that_a_supervisor_answered_is_noted,
        an_i386_mmap_is_noted if crate::support::needs_x86,
        one_logged_run_and_one_export_mend_a_profile,
        a_base_gains_only_what_was_refused,
        a_mended_argument_rule_joins_the_bases_own,
        the_kubernetes_form_is_the_same_profile,
        systemd_takes_its_form if || needs_program("systemd-analyze"),
    ]
}

/// Harmless calls: a name, the arguments, and which of those a filter may test.
const CALLS: [(&str, [u64; 3], Option<usize>); 22] = [
    ("getppid", [0; 3], None),
    ("getpgrp", [0; 3], None),
    ("getsid", [0; 3], None),
    ("umask", [0o22, 0, 0], None),
    ("times", [0; 3], None),
    ("fchown", [999, 7, 7], None),
    ("chown", [0, 7, 7], None),
    ("clock_gettime", [1, 0, 0], None),
    ("futex_waitv", [0; 3], None),
    ("ioctl", [999, libc::FIONREAD, 0], Some(1)),
    ("ioctl", [0, libc::TIOCGWINSZ, 0], Some(1)),
    ("ioctl", [0, libc::FIONCLEX, 0], Some(1)),
    ("fcntl", [0, libc::F_GETOWN as u64, 0], Some(1)),
    ("fcntl", [0, libc::F_GETPIPE_SZ as u64, 0], Some(1)),
    ("prctl", [libc::PR_GET_DUMPABLE as u64, 0, 0], Some(0)),
    ("prctl", [libc::PR_GET_TIMERSLACK as u64, 0, 0], Some(0)),
    ("socket", [1, 2, 0], Some(0)),
    ("socket", [2, 1, 0], Some(0)),
    ("personality", [0xffff_ffff, 0, 0], Some(0)),
    ("personality", [0; 3], Some(0)),
    ("getpriority", [0; 3], Some(0)),
    ("getpriority", [9, 0, 0], Some(0)),
];

/// Makes each call, given as `NAME,ARG,…`, and prints how it ended.
pub fn make_calls(calls: &[String]) {
    extern "C" fn carry_on(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGSYS, carry_on as *const () as usize) };
    for call in calls {
        let mut words = call.split(',');
        let name = words.next().unwrap();
        let args: Vec<u64> = words.map(|word| word.parse().unwrap()).chain([0; 3]).collect();
        let result = match name {
            // The old call, whose one argument points at the others. It is null, so the call fails.
            "i386-mmap" => raw::call_32_bit(90, [0; 3]),
            "supervised" => supervised_getsid(),
            // SAFETY: the tests pass no pointer but null.
            _ => unsafe {
                let number = NATIVE.syscall_number(name).unwrap();
                libc::syscall(number.into(), args[0], args[1], args[2], 0, 0, 0)
            },
        };
        match result {
            -1 => {
                println!("> {call}: errno {}", io::Error::last_os_error().raw_os_error().unwrap())
            }
            _ => println!("> {call}: {}", if result == 0 { "zero" } else { "a value" }),
        }
    }
}

/// A thread hands its `getsid` to this one, which answers 0.
fn supervised_getsid() -> i64 {
    nix::sys::prctl::set_no_new_privs().unwrap();
    let filter = raw::filter(&[(libc::SYS_getsid, libc::SECCOMP_RET_USER_NOTIF)]);
    let listener =
        raw::install(&filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER).try_into().unwrap();
    // SAFETY: each pointer is to a live value of the type that its call takes.
    unsafe {
        let caller = std::thread::spawn(|| libc::syscall(libc::SYS_getsid, 0));
        let mut request: libc::seccomp_notif = std::mem::zeroed();
        assert_eq!(libc::ioctl(listener, 0xc050_2100, &mut request), 0);
        let mut answer = libc::seccomp_notif_resp { id: request.id, val: 0, error: 0, flags: 0 };
        assert_eq!(libc::ioctl(listener, 0xc018_2101, &mut answer), 0);
        caller.join().unwrap()
    }
}

/// Runs the calls in runc, into runc.obs.
fn run_calls(scratch: &Scratch, flags: &[&str], calls: &[&str]) -> Output {
    let run = ["run", "--rootfs", "/", "--runtime", "runc", "--no-new-privileges", "-o", "."];
    let mut command = scratch.command(&[&run, flags, &["--"]].concat());
    Output::of(command.args(subject("make-calls", calls)))
}

fn results(output: &Output) -> Vec<&str> {
    output.stdout.lines().filter(|line| line.starts_with("> ")).collect()
}

fn export(scratch: &Scratch, flags: &[&str]) -> Output {
    scratch.run(&[&["export", "runc.obs", "-o", "export.json"], flags].concat()).exits(0)
}

/// At most one rule for each call and each value of its argument.
fn random_rules(random: &mut fastrand::Rng) -> Value {
    let mut rules = Vec::new();
    for (name, args, tested) in CALLS {
        let mut rule = match random.usize(..12) {
            0 => json!({"action": "SCMP_ACT_TRAP"}),
            some @ 1..=5 => {
                json!({"action": "SCMP_ACT_ERRNO", "errnoRet": ([0, 1, 13, 22, 38][some - 1])})
            }
            _ => continue,
        };
        rule["names"] = json!([name]);
        if let Some(index) = tested {
            rule["args"] = json!([{"index": index, "op": "SCMP_CMP_EQ", "value": args[index]}]);
        }
        rules.push(rule);
    }
    rules.into()
}

/// `OBSERVATORY_EXPORT_SEEDS=100` tries more.
fn random_programs_run_the_same_under_their_exports() {
    let seeds = env::var("OBSERVATORY_EXPORT_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let mut kept_answers = 0;
    for seed in 0..seeds {
        let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(seed));
        let profile = deny_list(&scratch, random_rules(&mut random));
        let chosen = CALLS.iter().filter(|_| random.usize(..4) > 0);
        let calls: Vec<_> =
            chosen.map(|(name, [a, b, c], _)| format!("{name},{a},{b},{c}")).collect();
        let calls = Vec::from_iter(calls.iter().map(String::as_str));
        let before = run_calls(&scratch, &["--profile", profile], &calls).exits(0);
        let recorded = scratch.open("runc.obs");
        let notes = export(&scratch, &["--to", "oci-seccomp"]).stderr;
        let after = run_calls(&scratch, &["--profile", "export.json"], &calls).exits(0);
        let names_in = |start: &str| -> BTreeSet<&str> {
            let lines = notes.lines().filter(|line| line.contains(start));
            lines.flat_map(|line| line.rsplit(": ").next().unwrap().split([' ', ','])).collect()
        };
        let (unrecorded, differing) = (names_in("unrecorded"), names_in("in the recording"));

        assert_eq!(results(&before).len(), calls.len());
        for ((call, before), after) in calls.iter().zip(results(&before)).zip(results(&after)) {
            let is_noted = differing.contains(call.split(',').next().unwrap());
            assert!(before == after || is_noted, "seed {seed}: {before}, then {after}\n{notes}");
        }
        let again = scratch.open("runc.obs");
        let is_special = |row: &Row| {
            row.action.is_some() && row.errno.as_deref() != Some("EPERM") && row.name != "clone3"
        };
        kept_answers += again.rows().filter(|(row, _)| is_special(row)).count();

        // What the kernel enforces, against what the first run did under its filter.
        let ceiling = guest_ceiling(&scratch);
        let used: Vec<&Row> = (recorded.rows().map(|(row, _)| row))
            .filter(|row| {
                row.surface == Surface::Syscall && row.filtered && row.outcome.reached_kernel()
            })
            .collect();
        for name in ceiling.open(NATIVE) {
            let is_used = used.iter().any(|row| row.name == *name);
            assert!(
                is_used || unrecorded.contains(&**name),
                "seed {seed}: {name} is open\n{notes}"
            );
        }
        for (name, args, _) in CALLS {
            let Some(spec) = Detail::of(name) else { continue };
            let detail = spec.unpack(spec.spec().pack(args));
            let is_used = used.iter().any(|row| row.name == name && row.detail == detail);
            assert_eq!(
                ceiling.admits(NATIVE, name, detail.as_deref()),
                Some(is_used),
                "seed {seed}: {detail:?}"
            );
        }
    }
    assert!(kept_answers >= 10, "the filters refused too little to show anything");
}

fn a_false_success_and_the_clock_survive_an_export() {
    let scratch = Scratch::new();
    let faked = json!([{"names": ["chown", "fchown"], "action": "SCMP_ACT_ERRNO", "errnoRet": 0}]);
    let calls = ["chown,0,7,7", "fchown,999,7,7"];
    run_calls(&scratch, &["--profile", deny_list(&scratch, faked)], &calls).exits(0);
    export(&scratch, &["--to", "oci-seccomp"]);
    // The real clock_gettime finds fault with its null pointer.
    let calls = [&calls[..], &["clock_gettime,1", "gettimeofday"]].concat();
    let output = run_calls(&scratch, &["--profile", "export.json"], &calls).exits(0);
    let endings = results(&output).into_iter().map(|line| line.split_once(": ").unwrap().1);
    assert_eq!(Vec::from_iter(endings), ["zero", "zero", "errno 14", "zero"]);
}

fn a_call_that_a_supervisor_answered_is_noted() {
    let scratch = Scratch::new();
    run_calls(&scratch, &[], &["supervised"]).exits(0).prints("> supervised: zero");
    assert!(scratch.open("runc.obs").rows().any(|(row, _)| row.action == Some(Action::Notify)));
    let notes = export(&scratch, &["--to", "oci-seccomp"]).stderr;
    assert!(
        notes.lines().any(|it| it.contains("a supervisor") && it.ends_with(": getsid")),
        "{notes}"
    );
}

fn an_i386_mmap_is_noted() {
    let scratch = Scratch::new();
    run_calls(&scratch, &[], &["i386-mmap"]).exits(0);
    export(&scratch, &["--to", "oci-seccomp"])
        .complains("allows mmap with any arguments, PROT_EXEC too")
        .complains("opens the i386 ABI");
}

/// tight.json, from a program that makes one ioctl.
fn with_tight_profile() -> Scratch {
    let scratch = Scratch::new();
    run_calls(&scratch, &[], &["ioctl,0,21531"]).exits(0);
    export(&scratch, &["--to", "oci-seccomp"]);
    fs::rename(scratch.path("export.json"), scratch.path("tight.json")).unwrap();
    scratch
}

fn one_logged_run_and_one_export_mend_a_profile() {
    let scratch = Scratch::new();
    let run = |flags: &[&str], script| {
        let run = ["run", "--rootfs", "/", "--runtime", "runc", "-o", "."];
        scratch.run(&[&run, flags, &["--", "busybox", "sh", "-ec", script]].concat())
    };
    run(&[], "echo old").exits(0);
    scratch.run(&["export", "runc.obs", "--to", "oci-seccomp", "-o", "tight.json"]).exits(0);
    let grown = "mkdir /new; rmdir /new; echo mended";
    let failed = run(&["--profile", "tight.json"], grown);
    assert!(failed.status != 0 && !failed.stdout.contains("mended"), "{failed:?}");
    failed.complains("seccomp refused ").complains("export logged/runc.obs --base tight.json");

    // Both ways to a logged run.
    scratch.run(&["export", "--base", "tight.json", "--log", "-o", "log.json"]).exits(0);
    for flags in [&["--profile", "tight.json", "--log"][..], &["--profile", "log.json"]] {
        run(flags, grown).exits(0);
        export(&scratch, &["--base", "tight.json"])
            .complains("added to the base")
            .complains("rmdir");
        run(&["--profile", "export.json"], grown).exits(0).prints("mended");
        let ceiling = guest_ceiling(&scratch);
        assert!(
            ceiling.open(NATIVE).count() < 100
                && ceiling.access(NATIVE, "clone3") == Access::Refused
        );
    }
}

fn a_base_gains_only_what_was_refused() {
    let scratch = with_tight_profile();
    let calls = ["getsid", "ioctl,0,21523"];
    run_calls(&scratch, &["--profile", "tight.json"], &calls).prints("> getsid: errno 1");
    let before = guest_ceiling(&scratch);
    export(&scratch, &["--base", "tight.json"])
        .complains("base profile: getsid, ioctl TIOCGWINSZ\n");
    run_calls(&scratch, &["--profile", "export.json"], &calls).prints("21523: errno 25");
    let after = guest_ceiling(&scratch);
    let changed =
        after.calls(NATIVE).iter().filter(|(name, rule)| before.calls(NATIVE)[*name] != **rule);
    assert!(changed.map(|(name, _)| &**name).eq(["getsid", "ioctl"]));
    assert_eq!(after.admits(NATIVE, "ioctl", Some("TIOCSTI")), Some(false));

    // A rule that refuses a call by name gives way, also after a run that it killed.
    let rules = json!([{"names": ["getsid", "keyctl"], "action": "SCMP_ACT_KILL_PROCESS"}]);
    let profile = deny_list(&scratch, rules);
    run_calls(&scratch, &["--profile", profile], &calls).exits(128 + libc::SIGSYS);
    export(&scratch, &["--base", profile]).complains("the run failed");
    run_calls(&scratch, &["--profile", "export.json"], &calls).exits(0);
    assert!(scratch.open("runc.obs").rows().all(|(row, _)| row.outcome != Outcome::Refused));
    assert!(guest_ceiling(&scratch).names(NATIVE, Access::Refused).map(|it| &**it).eq(["keyctl"]));
}

/// libseccomp must merge our masked test with the ranges and conditions of a profile like Docker's.
fn a_mended_argument_rule_joins_the_bases_own() {
    let scratch = with_tight_profile();
    let mut base: Value =
        serde_json::from_slice(&fs::read(scratch.path("tight.json")).unwrap()).unwrap();
    let family = |op, value| json!({"names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "op": op, "value": value}]});
    let gated =
        json!({"names": ["bpf"], "action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_BPF"]}});
    let rules = [family("SCMP_CMP_LT", 2), family("SCMP_CMP_GT", 40), gated.clone()];
    base["syscalls"].as_array_mut().unwrap().extend(rules);
    scratch.write("base.json", base.to_string());
    run_calls(&scratch, &["--profile", "base.json", "--log"], &["socket,1,1", "socket,2,1"])
        .exits(0);
    export(&scratch, &["--base", "base.json"])
        .complains("base profile: socket AF_INET/SOCK_STREAM\n");
    let mended: Value =
        serde_json::from_slice(&fs::read(scratch.path("export.json")).unwrap()).unwrap();
    assert!(mended["syscalls"].as_array().unwrap().contains(&gated));

    run_calls(&scratch, &["--profile", "export.json"], &[]).exits(0);
    let ceiling = guest_ceiling(&scratch);
    let number = NATIVE.syscall_number("socket").unwrap();
    // AF_UNIX, AF_XDP, a TCP socket, a raw one, and AF_PACKET.
    let admitted = [(1, 1), (44, 3), (2, 1), (2, 3), (17, 3)].map(|(family, kind)| {
        let call = Call { abi: NATIVE, number, args: [family, kind, 0, 0, 0, 0], address: 0 };
        ceiling.verdict(&call) == Verdict::Allowed
    });
    assert_eq!(admitted, [true, true, true, false, false]);
}

fn the_kubernetes_form_is_the_same_profile() {
    let scratch = with_tight_profile();
    scratch.run(&["export", "runc.obs", "--to", "kubernetes", "-o", "My Job.yaml"]).exits(0);
    let text = fs::read_to_string(scratch.path("My Job.yaml")).unwrap();
    assert!(text.contains("kind: SeccompProfile\n") && text.contains("  name: my-job\n"), "{text}");
    assert!(!text.contains("comment") && !text.contains("defaultErrnoRet"));
    let [json, yaml] = ["tight.json", "My Job.yaml"].map(|profile| {
        run_calls(&scratch, &["--profile", profile], &[]).exits(0);
        guest_ceiling(&scratch)
    });
    assert!(json.calls(NATIVE) == yaml.calls(NATIVE));
}

fn systemd_takes_its_form() {
    let scratch = with_tight_profile();
    for (flags, line) in
        [(&[][..], "\nSystemCallErrorNumber=EPERM\n"), (&["--log"], "\nSystemCallLog=~")]
    {
        let output = scratch.run(&[&["export", "runc.obs", "--to", "systemd"], flags].concat());
        let unit = output
            .exits(0)
            .complains("tests no arguments")
            .prints(line)
            .prints("~clone3:38")
            .stdout;
        assert!(unit.contains("ioctl") && !unit.contains("capset"), "{unit}");
        let path = scratch.write("job.service", unit + "ExecStart=/bin/true\n");
        let verified =
            Output::of(scratch.program("systemd-analyze").arg("verify").arg(path)).exits(0);
        assert!(!verified.stderr.contains("job.service"), "{verified:?}");
    }
}
