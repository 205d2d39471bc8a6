//! The sweep reaches what a filter allows, and nothing that `exposure` calls closed.

use std::collections::BTreeSet;

use observatory_core::{
    footprint::Run,
    model::{Outcome, Row},
};

use crate::support::{
    Scratch, Trial,
    arch::{ARCH, NATIVE, profile_abis},
    expect::syscall_names,
    leftovers::assert_nothing_is_left,
    needs_full_speed, needs_runc, needs_runsc,
};

pub fn tests() -> Vec<Trial> {
    trials![
        it_makes_nearly_all_of_runcs_ceiling_and_little_of_that_reaches_through_runsc
            if || needs_runsc().and(needs_runc()).and(needs_full_speed()),
        nothing_that_it_gets_to_work_lies_behind_a_closed_gate if || needs_runc().and(needs_full_speed()),
        a_call_that_is_killed_costs_only_itself_and_is_listed if || needs_runc().and(needs_full_speed()),
        it_refuses_added_privileges_and_a_shared_network if needs_runc,
    ]
}

/// The native syscalls of the sweep that got past seccomp.
fn reached(run: &Run) -> BTreeSet<String> {
    syscall_names(run, |row: &Row| {
        let is_stopped = matches!(row.outcome, Outcome::Refused | Outcome::Intercepted);
        row.step.as_deref() == Some("sweep") && row.abi == Some(NATIVE) && !is_stopped
    })
}

fn it_makes_nearly_all_of_runcs_ceiling_and_little_of_that_reaches_through_runsc() {
    let scratch = Scratch::new();
    let output = scratch
        .run(&["run", "sweep", "--runtime=runc,runsc", "--keep-arguments", "-o", "."])
        .exits(0);
    assert!(!output.stderr.contains("hung") && !output.stderr.contains("killed"), "{output:?}");
    let [runc, runsc] = ["runc.obs", "runsc.obs"].map(|file| scratch.open(file));
    for run in [&runc, &runsc] {
        assert!(run.is_complete(), "{:?}", run.gaps().collect::<Vec<_>>());
        assert_nothing_is_left(run);
    }
    let guest = output.stdout.lines().find(|line| line.contains(" guest ")).unwrap();
    let figures = Vec::from_iter(guest.split_whitespace().flat_map(str::parse::<usize>));
    let [used, in_runc, ceiling] = figures[..] else { panic!("{guest}") };
    assert_eq!(in_runc, reached(&runc).len());
    assert!(used < 30 && in_runc * 100 >= ceiling * 95, "{guest}");
    assert!(reached(&runsc).len() * 3 < in_runc, "{output:?}");
    // Arguments are valid, so most calls work, and do not just get as far as the kernel.
    let worked = syscall_names(&runc, |row| row.step.is_some() && row.outcome == Outcome::Ok);
    assert!(worked.contains("execve") && worked.contains("execveat"));
    let worked = worked.intersection(&reached(&runc)).count();
    assert!(worked * 100 >= in_runc * 85, "{worked} of {in_runc}");
}

fn nothing_that_it_gets_to_work_lies_behind_a_closed_gate() {
    let cases: [(&[&str], &str); 3] = [
        (&[], "af_packet"),
        (&["--cap-drop", "ALL", "--user", "1000"], "sysv_msg"),
        (&["--profile", "bare"], "keyring"),
    ];
    for (flags, expected) in cases {
        let scratch = Scratch::new();
        // A call that worked overrides a closed gate, so the gates are judged from a run that made none.
        let [closed, used] = [("idle", "closed"), ("sweep", "touched")].map(|(scenario, state)| {
            let run = ["run", scenario, "--runtime", "runc", "-o", scenario];
            scratch.run(&[&run[..], flags].concat()).exits(0);
            let file = format!("{scenario}/runc.obs");
            let answer = scratch.run(&["exposure", "--from", &file, "--format", "json"]).json();
            let entries = answer["exposure"].as_array().unwrap().iter();
            let names =
                entries.filter(|it| it["state"] == state).map(|it| it["interface"].to_string());
            BTreeSet::from_iter(names)
        });
        assert!(closed.len() > 5 && closed.is_disjoint(&used), "{flags:?}: {closed:?} {used:?}");
        assert!(used.iter().any(|it| it.contains(expected)), "{flags:?}: {used:?}");
    }
}

fn a_call_that_is_killed_costs_only_itself_and_is_listed() {
    let scratch = Scratch::new();
    let args = r#"[{"index": 2, "op": "SCMP_CMP_EQ", "value": 1}]"#;
    let rule =
        format!(r#"{{"names": ["madvise"], "action": "SCMP_ACT_KILL_PROCESS", "args": {args}}}"#);
    let abis = profile_abis();
    let profile = format!(
        r#"{{"defaultAction": "SCMP_ACT_ALLOW", "architectures": {abis}, "syscalls": [{rule}]}}"#
    );
    scratch.write("p.json", profile);
    scratch
        .run(&["run", "sweep", "--runtime", "runc", "--profile", "p.json", "-o", "."])
        .exits(0)
        .complains(&format!("{} calls killed by SIGSYS: madvise MADV_RANDOM, ", ARCH.abis().len()));
    let run = scratch.open("runc.obs");
    let next = |row: &Row| row.detail.as_deref() == Some("MADV_SEQUENTIAL");
    assert!(run.rows().any(|(row, _)| next(row) && row.outcome == Outcome::Ok));
}

fn it_refuses_added_privileges_and_a_shared_network() {
    let scratch = Scratch::new();
    for (flag, why) in [
        ("--profile=privileged", "--allow-privileged-command"),
        ("--cap-add=SYS_TIME", "--allow-privileged-command"),
        ("--network=host", "its own loopback"),
    ] {
        scratch
            .run(&["run", "sweep", "--runtime", "runc", flag, "-o", "out"])
            .exits(2)
            .complains(why);
    }
    assert!(!scratch.path("out").exists());
}
