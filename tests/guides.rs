//! Follows the guides in docs/guides, as a reader would.
//!
//! Every `$` line of a `console` block is run, in order. It must succeed, unless the guide goes on to
//! show another status with `echo $?`. Commands that need Docker, a network or the whole host stand
//! in `sh` blocks, which are not run.

use std::{env, fs, path::Path};

use crate::{
    confined::agents::{self, needs_agents},
    docs::root,
    exposure::cves,
    support::arch::ARCH,
    support::{
        Need, Output, Scratch, Subject, Trial, needs_bwrap, needs_runc, needs_runsc, observatory,
    },
    workload::image::{saved_archive, shell},
};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        choose_a_sandbox if needs_both_runtimes,
        coding_agent if needs_agents,
        tighten_a_profile if needs_runc,
        gate_ci if needs_runc,
        respond_to_a_cve if needs_both_runtimes,
        find_a_caller if needs_bwrap,
    ]
}

fn needs_both_runtimes() -> Need {
    needs_runc().and(needs_runsc())
}

/// A command, and what the guide shows of its result.
struct Step {
    command: String,
    shown: String,
    status: i32,
}

fn steps(guide: &str) -> Vec<Step> {
    let text = fs::read_to_string(root().join("docs/guides").join(guide)).unwrap();
    let blocks = text.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let joined = format!("\n{}", String::from_iter(blocks)).replace("\\\n", "");
    let mut steps = Vec::<Step>::new();
    for step in joined.split("\n$ ").skip(1) {
        match step.split_once('\n').unwrap_or((step, "")) {
            ("echo $?", status) => {
                steps.last_mut().unwrap().status = status.trim().parse().unwrap()
            }
            (command, shown) => {
                steps.push(Step { command: command.into(), shown: shown.into(), status: 0 });
            }
        }
    }
    steps
}

/// The words of a text, without the figures and versions, which vary with the machine.
fn words(text: &str) -> String {
    let words =
        text.split_whitespace().filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
    Vec::from_iter(words).join(" ")
}

/// The lines that are ours to word: a report's sentences and titles, but not the rows of its tables.
fn sentences(shown: &str) -> impl Iterator<Item = &str> {
    shown.lines().filter(|line| line.starts_with(char::is_uppercase) && !line.contains('…'))
}

/// Runs a guide. Each key phrase must be shown in it, and be printed by every command that shows it.
/// So must its sentences. The rest of the output varies with the machine.
fn follow(scratch: &Scratch, guide: &str, key_phrases: &[&str]) {
    follow_with(scratch, guide, key_phrases, &[("PATH", env::var("PATH").unwrap())]);
}

/// The last of the `variables` is PATH.
fn follow_with(scratch: &Scratch, guide: &str, key_phrases: &[&str], variables: &[(&str, String)]) {
    let shows =
        |text: &str, phrase| Vec::from_iter(text.split_whitespace()).join(" ").contains(phrase);
    let steps = steps(guide);
    for &phrase in key_phrases {
        assert!(steps.iter().any(|step| shows(&step.shown, phrase)), "{guide} lacks {phrase:?}");
    }
    let folder = Path::new(observatory()).parent().unwrap();
    let path = format!("{}:{}", folder.display(), variables.last().unwrap().1);
    for Step { command, shown, status } in &steps {
        // The tests are root already, and the machine may have no sudo.
        let script = format!("exec 2>&1; {}", command.trim_start_matches("sudo "));
        let output = Output::of(
            scratch.program("sh").args(["-c", &script]).envs(variables.to_vec()).env("PATH", &path),
        );
        assert_eq!(output.status, *status, "`{command}` printed:\n{}", output.stdout);
        let printed = &output.stdout;
        for &phrase in key_phrases.iter().filter(|phrase| shows(shown, phrase)) {
            assert!(shows(printed, phrase), "`{command}` did not print {phrase:?}:\n{printed}");
        }
        for line in sentences(shown) {
            let is_printed = words(printed).contains(&words(line));
            assert!(is_printed, "{guide} is stale: `{command}` did not print {line:?}:\n{printed}");
        }
    }
}

/// In place of the image that a guide saves from Docker.
fn with_image() -> Scratch {
    let scratch = Scratch::new();
    let script = "mkdir -p image/bin image/etc image/tmp; cp $(which busybox) image/bin; cp /etc/passwd image/etc
                  for name in sh sort gzip wc mkdir cp unshare true; do ln -s busybox image/bin/$name; done
                  tar -cf layer.tar -C image .";
    shell(&scratch, script);
    saved_archive(&scratch, "job.tar", &["layer.tar"], ARCH.go_name(), &serde_json::json!({}));
    scratch
}

fn choose_a_sandbox() {
    let scratch = with_image();
    follow(&scratch, "choose-a-sandbox.md", &["time of the workload", "sentry", "not directly"]);
    assert!(
        fs::read_to_string(scratch.path("study/study.html")).unwrap().contains("the command “sh”")
    );
}

fn coding_agent() {
    let (scratch, phrases) =
        (Scratch::new(), ["can read", "denied by read_only_mount", r#""detail":"CLONE_NEWUSER""#]);
    follow_with(&scratch, "coding-agent.md", &phrases, &agents::variables(&scratch));
}

fn tighten_a_profile() {
    let phrases = [
        "ceiling",
        "seccomp refused",
        "added to the base profile",
        "mkdir",
        "this closes",
        "af_packet",
    ];
    follow(&with_image(), "tighten-a-profile.md", &phrases);
}

fn gate_ci() {
    follow(&with_image(), "gate-ci.md", &["Wrote job.baseline", "Within the baseline", "+ mkdir"]);
}

fn respond_to_a_cve() {
    let scratch = Scratch::new();
    // In place of the feed that the guide clones: a record of our own, with the same file and fix.
    let record = cves::record(1, "net/packet/af_packet.c").to_string();
    let record = record.replace("2099-1", "2025-38617").replace("6.1.180", "6.1.148");
    scratch.write("vulns/cve/published/2025/CVE-2025-38617.json", record);
    follow(&scratch, "respond-to-a-cve.md", &["6.1.148", "drop CAP_NET_RAW", "gated"]);
}

fn find_a_caller() {
    follow(&Scratch::new(), "find-a-caller.md", &["connect", "/var/run/nscd/socket", "getpwnam"]);
}
