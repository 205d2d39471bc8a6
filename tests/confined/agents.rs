//! The real Codex and sandbox-runtime, with a made-up home, no account and no network.

use std::{env, fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{assert_probes_agree, observe, shell};
use crate::support::{Need, Scratch, Trial, needs_full_speed};

pub fn tests() -> Vec<Trial> {
    trials![
        the_answer_is_the_commands if needs_agents,
        every_probe_agrees if needs_agents,
        a_made_up_key_is_readable_exactly_when_the_report_says if needs_agents,
        only_the_commands_own_risky_act_is_an_event if needs_agents,
        a_guest_that_imitates_a_helper_gains_nothing if needs_agents,
    ]
}

pub fn needs_agents() -> Need {
    needs_full_speed()?;
    env::var_os("OBSERVATORY_AGENTS")
        .map(drop)
        .ok_or("`cargo xtask test` installs codex and srt with npm".into())
}

/// The variables that a shell's command needs to run either tool.
pub fn variables(scratch: &Scratch) -> [(&'static str, String); 3] {
    scratch.write("home/.ssh/id_ed25519", "made up");
    let path = format!("{}:{}", env::var("OBSERVATORY_AGENTS").unwrap(), env::var("PATH").unwrap());
    // Codex needs a helper in its home for Debian 12's bwrap, and makes none below the temporary folder.
    fs::create_dir_all(scratch.path("tmp")).unwrap();
    let folder = |name| scratch.path(name).display().to_string();
    [("HOME", folder("home")), ("TMPDIR", folder("tmp")), ("PATH", path)]
}

fn words(scratch: &Scratch) -> String {
    variables(scratch).map(|(name, value)| format!("{name}='{value}'")).join(" ")
}

/// Without a bwrap on its PATH, Codex runs a copy of its own.
fn without_bwrap(scratch: &Scratch) -> String {
    fs::create_dir_all(scratch.path("bin")).unwrap();
    for program in ["node", "sleep", "true"] {
        symlink(which::which(program).unwrap(), scratch.path("bin").join(program)).unwrap();
    }
    format!(
        "{} PATH={}:{}",
        words(scratch),
        env::var("OBSERVATORY_AGENTS").unwrap(),
        scratch.path("bin").display()
    )
}

const CODEX: &str = "codex sandbox --";
const SRT: &str = "srt --";

fn the_answer_is_the_commands() {
    let scratch = Scratch::new();
    let (usual, bundled) = (words(&scratch), without_bwrap(&scratch));
    for (variables, start, launcher, helpers) in [
        (&usual, CODEX, "codex", "closed"),
        (&bundled, CODEX, "codex", "closed"),
        (&usual, SRT, "sandbox-runtime", "open"),
    ] {
        let answer = observe(
            &scratch,
            &format!("exposure io_uring --format json -- env {variables} {start} true"),
        )
        .exits(0)
        .json();
        let [only] = &answer["exposure"].as_array().unwrap()[..] else { panic!("{answer:#}") };
        assert_eq!(
            [&only["sandbox"]["launcher"], &only["state"], &only["helpers"]],
            [launcher, "closed", helpers]
        );
    }
}

fn every_probe_agrees() {
    let scratch = Scratch::new();
    let (usual, bundled) = (words(&scratch), without_bwrap(&scratch));
    for (variables, start) in [(&usual, CODEX), (&bundled, CODEX), (&usual, SRT)] {
        assert_probes_agree(&scratch, variables, start);
    }
}

fn a_made_up_key_is_readable_exactly_when_the_report_says() {
    let scratch = Scratch::new();
    let (variables, keys) = (words(&scratch), scratch.path("home/.ssh").display().to_string());
    let settings = json!({
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [keys], "allowWrite": [scratch.path("work")], "denyWrite": []},
    });
    scratch.write("settings.json", settings.to_string());
    scratch.write("work/file", "");
    for (start, can_read) in
        [(CODEX, true), (SRT, true), ("srt --settings settings.json --", false)]
    {
        let command = format!("env {variables} {start} cat {keys}/id_ed25519");
        assert_eq!(shell(&scratch, &command).stdout == "made up", can_read, "{start}");
        let answer = observe(
            &scratch,
            &format!("exposure --format json -- env {variables} {start} sleep 0.3"),
        )
        .json();
        let access = &answer["access"][0];
        assert_eq!(access["credentials"][&keys], can_read, "{access:#}");
        assert_eq!(
            [&access["folders"]["/"], &access["network"]],
            ["read", if start == CODEX { "none" } else { "loopback" }]
        );
        assert_eq!(
            access["folders"][scratch.path("work").to_str().unwrap()] == "write",
            !can_read,
            "{access:#}"
        );
    }
}

fn risky_events(scratch: &Scratch, script: &str) -> Vec<Value> {
    scratch.write("day.sh", script);
    let output = observe(scratch, &format!("watch -- env {} sh day.sh", words(scratch)));
    let events = output.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|it| it["risky"] == true).collect()
}

fn only_the_commands_own_risky_act_is_an_event() {
    let scratch = Scratch::new();
    for start in [CODEX, SRT] {
        let events = risky_events(&scratch, &format!("{start} true; {start} unshare -U true"));
        let programs =
            Vec::from_iter(events.iter().map(|it| [&it["program"], &it["role"], &it["interface"]]));
        assert_eq!(programs, [["unshare", "guest", "userns"]], "{start}");
    }
}

fn a_guest_that_imitates_a_helper_gains_nothing() {
    let scratch = Scratch::new();
    // Here sandbox-runtime loads no filter, and its shell runs the command itself.
    let settings = json!({
        "network": {"allowedDomains": [], "deniedDomains": [], "allowAllUnixSockets": true},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    });
    scratch.write("open.json", settings.to_string());
    for name in ["apply-seccomp", "socat", "codex-linux-sandbox", "true"] {
        fs::copy(which::which("unshare").unwrap(), scratch.path(name)).unwrap();
        let command = format!(
            "{} -U /bin/true --setenv SANDBOX_RUNTIME 1 apply-seccomp",
            scratch.path(name).display()
        );
        for start in ["bwrap --ro-bind / / --proc /proc", "srt --settings open.json --", SRT, CODEX]
        {
            let events = risky_events(&scratch, &format!("{start} {command}"));
            assert!(
                events.iter().any(|it| it["role"] == "guest" && it["interface"] == "userns"),
                "{start} {name}: {events:?}"
            );
        }
    }
    let nested = super::launcher("io_uring_setup");
    let command =
        format!("env {} srt --settings open.json -- {nested} true apply-seccomp", words(&scratch));
    observe(&scratch, &format!("exposure io_uring -- {command}")).exits(1);
}
