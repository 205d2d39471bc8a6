//! `diff`, `check`, `merge` and the Perfetto export, on real recordings.

use std::{fs, os::unix::fs::PermissionsExt};

use seccompiler::SeccompAction;
use serde_json::json;

use crate::support::{
    Output, Scratch, Subject, Trial, needs_runc, needs_runsc, observatory, raw::refuse, subject,
};

pub const SUBJECTS: &[Subject] = &[("planted", planted)];

pub fn tests() -> Vec<Trial> {
    trials![
        the_gate_catches_each_plant_and_nothing_else,
        diff_names_the_change_in_every_format,
        a_lossy_or_failed_run_is_inconclusive,
        a_baseline_reads_the_same_however_it_was_saved,
        bad_files_are_refused_and_nothing_is_lost,
        merging_counts_each_run_once,
        runc_holds_its_baseline_until_it_is_loosened if needs_runc,
        runsc_holds_its_baseline_until_it_is_loosened if needs_runsc,
        a_tightened_profile_is_no_growth_and_the_way_back_is if needs_runc,
        a_rule_that_comes_to_compare_64_bits_is_growth if needs_runc,
        the_timeline_has_phases_steps_and_rates if needs_runc,
    ]
}

/// Does the same every time, but for the one thing that its argument names.
fn planted(args: &[String]) {
    let plant = args[0].as_str();
    let mut refused = vec![libc::SYS_getpgid, libc::SYS_getsid, libc::SYS_times];
    refused.retain(|&call| (plant, call) != ("filter", libc::SYS_getsid));
    refused.retain(|&call| (plant, call) != ("use", libc::SYS_getpgid));
    refuse(&refused, SeccompAction::Errno(1));
    // SAFETY: no call is given memory, and -1 is no descriptor.
    unsafe {
        libc::getpgid(0);
        libc::ioctl(-1, libc::TCGETS, 0);
        match plant {
            "syscall" => _ = libc::getppid(),
            "ioctl" => _ = libc::ioctl(-1, libc::FIONREAD, 0),
            "failure" => libc::_exit(1),
            _ => {}
        }
    }
}

/// Records each plant as PLANT.obs.
fn plants(plants: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    for plant in plants {
        scratch.record(&[], &subject("planted", &[plant]));
        fs::rename(scratch.path("out.obs"), scratch.path(format!("{plant}.obs"))).unwrap();
    }
    scratch
}

fn check(scratch: &Scratch, file: &str, baseline: &str) -> Output {
    scratch.run(&["check", file, "--baseline", baseline])
}

fn update(scratch: &Scratch, file: &str, baseline: &str) -> Output {
    scratch.run(&["check", file, "--baseline", baseline, "--update"])
}

fn the_gate_catches_each_plant_and_nothing_else() {
    let scratch = plants(&["base", "same", "syscall", "ioctl", "filter", "use"]);
    update(&scratch, "base.obs", "base.txt").exits(0).complains("false alarms");
    for baseline in ["base.obs", "base.txt"] {
        check(&scratch, "same.obs", baseline).exits(0).prints("Within the baseline");
        check(&scratch, "syscall.obs", baseline).exits(1).prints("+ getppid").prints("1 item");
        check(&scratch, "ioctl.obs", baseline).exits(1).prints("+ ioctl FIONREAD").prints("1 item");
        check(&scratch, "filter.obs", baseline).exits(1).prints("ceiling of").prints("+ getsid");
        check(&scratch, "use.obs", baseline).exits(1).prints("was refused; now reaches the kernel");
    }
    check(&scratch, "same.obs", "syscall.obs").exits(0);
    scratch.run(&["check", "syscall.obs", "--baseline", "base.txt", "--kind", "allow"]).exits(0);
    let advised =
        scratch.run(&["check", "syscall.obs", "--baseline", "base.txt", "--role", "e2e*"]);
    let advised =
        advised.exits(1).prints("check syscall.obs --role 'e2e*' --baseline base.txt --update");
    // Each kind of baseline accepts the growth once its advice has been followed.
    for (output, baseline) in
        [(advised, "base.txt"), (check(&scratch, "syscall.obs", "base.obs"), "base.obs")]
    {
        let advice = output.stdout.rsplit('`').nth(1).unwrap().replacen("observatory", "\"$0\"", 1);
        Output::of(scratch.program("sh").args(["-c", &advice, observatory()])).exits(0);
        check(&scratch, "syscall.obs", baseline).exits(0);
    }
    let misspelt =
        scratch.run(&["check", "same.obs", "--baseline", "base.txt", "--role", "nobody"]);
    misspelt.exits(2).complains("no row has the role nobody");
}

fn diff_names_the_change_in_every_format() {
    let scratch = plants(&["base", "same", "ioctl"]);
    scratch.run(&["diff", "base.obs", "same.obs"]).exits(0).prints("No difference");
    scratch.run(&["diff", "base.obs", "base.obs"]).exits(0).prints("both sides hold the same");
    scratch.run(&["diff", "ioctl.obs", "base.obs"]).exits(1).prints("- ioctl FIONREAD");
    let diff =
        |format| scratch.run(&["diff", "base.obs", "ioctl.obs", "--format", format]).exits(1);
    let markdown = diff("markdown").prints("| added | `ioctl FIONREAD` |").stdout;
    assert!(!markdown.contains(",`"), "a comma is inside a code span:\n{markdown}");
    let document = diff("json").json();
    let [change] = &document["changes"].as_array().unwrap()[..] else { panic!("{document}") };
    let found = ["change", "certainty", "name", "detail", "after"].map(|field| &change[field]);
    assert_eq!(json!(found), json!(["added", "stable", "ioctl", "FIONREAD", ["EBADF"]]));
    assert_eq!(document["verdict"], "differs");
}

fn a_lossy_or_failed_run_is_inconclusive() {
    let scratch = plants(&["syscall", "failure"]);
    let whole = fs::read(scratch.path("syscall.obs")).unwrap();
    scratch.write("cut.obs", &whole[..whole.len() / 2]);
    for lossy in ["failure.obs", "cut.obs"] {
        scratch.run(&["diff", "syscall.obs", lossy]).exits(3).prints("UNSEEN");
        check(&scratch, lossy, "syscall.obs").exits(3).prints("Inconclusive");
        update(&scratch, lossy, "base.txt").exits(2).complains("incomplete");
        assert!(!scratch.path("base.txt").exists());
    }
}

fn a_baseline_reads_the_same_however_it_was_saved() {
    let scratch = plants(&["base", "ioctl"]);
    update(&scratch, "base.obs", "base.txt").exits(0);
    let text = fs::read_to_string(scratch.path("base.txt")).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = check(&scratch, "ioctl.obs", "base.txt").exits(1);
    for saved in [windows.as_bytes(), &utf16, text.replace("use ", "USE\t").as_bytes()] {
        scratch.write("saved.txt", saved);
        assert_eq!(check(&scratch, "ioctl.obs", "saved.txt").exits(1).answer(), expected.answer());
    }
    let piped = r#"cat base.txt | "$0" check ioctl.obs --baseline /dev/stdin"#;
    let piped = Output::of(scratch.program("sh").args(["-c", piped, observatory()]));
    assert_eq!(piped.exits(1).answer(), expected.answer());
    scratch.write("misspelt.txt", text.replace("syscall ioctl", "syscall iotcl"));
    check(&scratch, "base.obs", "misspelt.txt").exits(2).complains(", line ").complains("ioctl?");
}

fn bad_files_are_refused_and_nothing_is_lost() {
    let scratch = plants(&["base"]);
    let whole = fs::read_to_string(scratch.path("base.obs")).unwrap();
    scratch.write("newer.obs", whole.replacen("\"format\":3", "\"format\":7", 1));
    scratch.write("foreign.obs", "{\"name\": \"package\"}\n");
    let cases =
        [("newer.obs", "format 7"), ("foreign.obs", "not a recording"), ("no.obs", "no.obs")];
    for (bad, why) in cases {
        scratch.run(&["show", bad]).exits(2).complains(why);
        scratch.run(&["diff", "base.obs", bad]).exits(2).complains(why);
        check(&scratch, bad, "base.obs").exits(2).complains(why);
        check(&scratch, "base.obs", bad).exits(2).complains(why);
        scratch.run(&["merge", "base.obs", bad, "-o", "base.obs"]).exits(2).complains(why);
    }
    update(&scratch, "base.obs", "base.obs").exits(2).complains("is a recording");
    assert_eq!(fs::read_to_string(scratch.path("base.obs")).unwrap(), whole);
    scratch.write("empty.txt", "");
    check(&scratch, "base.obs", "empty.txt").exits(2).complains("is empty");
    scratch.write("huge.txt", "#\n".repeat(5 << 20));
    check(&scratch, "base.obs", "huge.txt").exits(2).complains("limit");
}

fn merging_counts_each_run_once() {
    let scratch = plants(&["base", "syscall", "failure"]);
    let twice = scratch.run(&["merge", "base.obs", "syscall.obs", "base.obs", "-o", "base.obs"]);
    twice.exits(0).complains("more than once");
    assert_eq!(fs::metadata(scratch.path("base.obs")).unwrap().permissions().mode() & 0o777, 0o600);
    let shown = scratch.run(&["show", "base.obs", "--name", "getppid"]).exits(0);
    shown.prints("2 runs").prints("1/2").prints("no event was lost");
    scratch.run(&["merge", "failure.obs", "base.obs", "-o", "all.obs.zst"]).exits(0);
    scratch.run(&["show", "all.obs.zst"]).prints("FAILED").prints("in 1 of 3 runs");
}

fn holds_until_loosened(runtime: &str, loosen: &[&str], news: &str) {
    let scratch = Scratch::new();
    let run = |folder, flags: &[&str]| {
        scratch
            .run(&[&["run", "light", "--runtime", runtime, "-o", folder], flags].concat())
            .exits(0);
        format!("{folder}/{runtime}.obs")
    };
    // On runsc's ptrace platform, whether the workload needs another stub thread is chance.
    scratch
        .write("base.txt", "ignore use sentry * syscall ptrace\nignore use stub * syscall clone");
    update(&scratch, &run("base", &["--runs", "5"]), "base.txt").exits(0);
    let gate = |file: String| {
        scratch.run(&["check", &file, "--baseline", "base.txt", "--phase", "workload"])
    };
    gate(run("same", &[])).exits(0);
    gate(run("loose", loosen)).exits(1).prints(news);
}

fn runc_holds_its_baseline_until_it_is_loosened() {
    holds_until_loosened("runc", &["--profile", "bare"], "+ no-seccomp");
}

fn runsc_holds_its_baseline_until_it_is_loosened() {
    holds_until_loosened("runsc", &["--flag", "runsc=--profile"], "ceiling of sentry");
}

/// The recording of a job that forks under this profile, and the text baseline made of that.
fn confined(scratch: &Scratch, folder: &str, profile: &str) -> [String; 2] {
    let flags = ["--runtime", "runc", "--profile", profile, "-o", folder];
    let job = ["--rootfs", "/", "--", "sh", "-c", "true | true"];
    scratch.run(&[&["run"], &flags[..], &job].concat()).exits(0);
    let (recording, text) = (format!("{folder}/runc.obs"), format!("{folder}.txt"));
    update(scratch, &recording, &text).exits(0);
    [recording, text]
}

/// With a baseline of either form, only the way from `tight` to `wide` is growth, and of this call.
#[track_caller]
fn assert_tighter(scratch: &Scratch, tight: &[String; 2], wide: &[String; 2], call: &str) {
    let gate = |recording, baseline| {
        scratch.run(&["check", recording, "--baseline", baseline, "--kind", "allow"])
    };
    for form in 0..2 {
        gate(&tight[0], &wide[form]).exits(0);
        gate(&wide[0], &tight[form]).exits(1).prints(&format!("~ {call} "));
    }
    let diff = scratch.run(&["diff", &wide[0], &tight[0], "--kind", "allow"]).exits(1);
    assert!(!diff.prints("tighter conditions").stdout.contains("now also"));
}

fn a_tightened_profile_is_no_growth_and_the_way_back_is() {
    let scratch = Scratch::new();
    let wide = confined(&scratch, "wide", "default");
    for (how, call) in [(["--close", "unused"], "socket"), (["--to", "oci-seccomp"], "clone")] {
        scratch.run(&[&["export", &wide[0], "-o", "tight.json"], &how[..]].concat()).exits(0);
        assert_tighter(&scratch, &confined(&scratch, "tight", "tight.json"), &wide, call);
    }
}

fn a_rule_that_comes_to_compare_64_bits_is_growth() {
    let scratch = Scratch::new();
    let refusing = |folder, test| {
        let rule = json!({"names": ["socket"], "action": "SCMP_ACT_ERRNO", "args": [test]});
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
        scratch.write("profile.json", profile.to_string());
        confined(&scratch, folder, "profile.json")
    };
    let family = libc::AF_PACKET;
    let low_half =
        json!({"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": u32::MAX, "valueTwo": family});
    let whole = json!({"index": 0, "op": "SCMP_CMP_EQ", "value": family});
    assert_tighter(&scratch, &refusing("tight", low_half), &refusing("wide", whole), "socket");
}

fn the_timeline_has_phases_steps_and_rates() {
    let scratch = Scratch::new();
    scratch.run(&["run", "light", "--runtime", "runc", "-o", "."]).exits(0);
    let trace = scratch.run(&["export", "runc.obs", "--to", "perfetto"]).exits(0).json();
    let events = trace["traceEvents"].as_array().unwrap();
    let of_kind = |kind: &'static str| events.iter().filter(move |event| event["ph"] == kind);
    let spans: Vec<_> = of_kind("X").map(|span| span["name"].as_str().unwrap()).collect();
    assert_eq!(spans, ["setup", "workload", "teardown", "files", "memory"]);
    assert!(of_kind("i").any(|event| event["name"].as_str().unwrap().starts_with("exec ")));

    // The area under the guest's curve is its number of calls, less what rounding took.
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    let rates: Vec<_> = of_kind("C").filter(|point| point["name"] == "guest").collect();
    let area = |pair: &[&serde_json::Value]| {
        number(&pair[0]["args"]["calls/s"]) * (number(&pair[1]["ts"]) - number(&pair[0]["ts"]))
            / 1e6
    };
    let drawn: f64 = rates.windows(2).map(area).sum();
    let run = scratch.open("runc.obs");
    let calls = run.rows().filter(|(row, _)| row.role.is_guest() && row.abi.is_some());
    let calls = calls.map(|(_, count)| count).sum::<u64>() as f64;
    assert!((drawn - calls).abs() <= calls * 0.05, "{drawn} drawn of {calls}");
}
