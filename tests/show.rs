//! `show`, on real recordings of a program whose calls are known.

use std::{collections::BTreeMap, fs, thread};

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::support::{
    Output, Scratch, Subject, Trial, arch::NATIVE, fixtures::with_fixtures, raw::refuse, subject,
};

pub const SUBJECTS: &[Subject] = &[("shown", shown), ("shown-killed", killed)];

pub fn tests() -> Vec<Trial> {
    trials![
        every_format_gives_the_known_count,
        filters_pick_rows_and_a_misspelt_one_gets_advice,
        latency_has_percentiles,
        a_seccomp_kill_names_thread_call_and_action,
        a_cut_file_is_shown_as_incomplete,
        a_hostile_name_stays_text,
        a_failed_runtime_gets_no_figures,
        what_was_not_observed_takes_one_line_unless_asked_for,
        a_filter_that_has_no_effect_is_named,
        colour_is_only_for_people_who_want_it,
    ]
}

/// 1,234 `getppid`, and 3 `ioctl TCGETS` that fail with EBADF.
fn shown(_: &[String]) {
    // SAFETY: neither call is given memory, and -1 is no descriptor.
    unsafe {
        (0..1234).for_each(|_| _ = libc::getppid());
        (0..3).for_each(|_| _ = libc::ioctl(-1, libc::TCGETS, 0));
    }
}

fn killed(_: &[String]) {
    let doomed = thread::Builder::new().name("doomed".into()).spawn(|| {
        refuse(&[libc::SYS_ioctl], seccompiler::SeccompAction::KillProcess);
        // SAFETY: the filter stops the call.
        unsafe { libc::ioctl(7, libc::TCGETS, 0) };
    });
    doomed.unwrap().join().unwrap();
}

fn recorded(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.record(flags, &subject("shown", &[])).0.exits(0);
    scratch
}

fn csv_rows(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// The words of the first line that starts with `name`.
#[track_caller]
fn line<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let found = text.lines().find(|line| line.trim_start().starts_with(name));
    found.unwrap_or_else(|| panic!("no {name} in:\n{text}")).split_whitespace().collect()
}

fn every_format_gives_the_known_count() {
    let scratch = recorded(&[]);
    let text = scratch.run(&["show", "out.obs"]).exits(0).prints("no event was lost").stdout;
    assert_eq!(line(&text, "getppid"), ["getppid", "1,234"]);
    assert_eq!(line(&text, "ioctl"), ["ioctl", "TCGETS", "3", "EBADF×3"]);
    assert!(text.lines().all(|line| line.width() <= 100), "{text}");

    let document = scratch.run(&["show", "out.obs", "--format", "json"]).exits(0).json();
    assert_eq!(
        json!([document["format"], document["complete"], document["gaps"]]),
        json!([1, true, []])
    );
    for list in ["unobserved", "primitives", "leaks"] {
        assert!(document[list].is_array(), "{list}");
    }
    assert_eq!(document["ceilings"][0]["filtered"], false);
    let row =
        document["rows"].as_array().unwrap().iter().find(|row| row["name"] == "ioctl").unwrap();
    let fields = ["phase", "step", "surface", "abi", "detail", "outcome", "errno", "count"];
    let expected = json!(["workload", null, "syscall", NATIVE, "TCGETS", "error", "EBADF", 3]);
    assert_eq!(json!(fields.map(|field| row.get(field).unwrap())), expected);

    let rows = csv_rows(&scratch.run(&["show", "out.obs", "--format", "csv"]).exits(0).stdout);
    assert_eq!(rows.len(), document["rows"].as_array().unwrap().len());
    let row = rows.iter().find(|row| row["name"] == "getppid").unwrap();
    assert_eq!([&row["count"], &row["complete"]], ["1234", "true"]);
}

fn filters_pick_rows_and_a_misspelt_one_gets_advice() {
    let scratch = recorded(&[]);
    let names = |filters: &[&str]| -> Vec<String> {
        let output = scratch.run(&[&["show", "out.obs", "--format", "csv"], filters].concat());
        csv_rows(&output.exits(0).stdout).iter().map(|row| row["name"].clone()).collect()
    };
    assert_eq!(names(&["--name", "GETPP*,ioctl"]), ["getppid", "ioctl"]);
    assert_eq!(names(&["--errno", "ebadf", "--phase", "workload"]), ["ioctl"]);
    assert_eq!(names(&["--phase", "setup"]), [""; 0]);
    let by_outcome = scratch.run(&["show", "out.obs", "--by", "outcome", "--name", "ioctl"]);
    by_outcome.exits(0).prints("outcome error · 1 syscall, 3 calls");
    let misspelt = scratch.run(&["show", "out.obs", "--name", "gteppid"]).exits(0);
    misspelt.prints("No row matches").complains("did you mean getppid?");
    scratch
        .run(&["show", "out.obs", "--surface", "kfunc"])
        .prints("kfunc surface was not observed");
}

fn latency_has_percentiles() {
    let scratch = recorded(&["--latency"]);
    let text = scratch.run(&["show", "out.obs", "--name", "getppid"]).exits(0).stdout;
    assert_eq!(line(&text, "syscall "), ["syscall", "count", "p50", "p99", "max"]);
    let document =
        scratch.run(&["show", "out.obs", "--name", "getppid", "--format", "json"]).json();
    let times =
        ["p50", "p99", "max"].map(|at| document["rows"][0]["latency_ns"][at].as_u64().unwrap());
    assert!(times[0] > 0 && times.is_sorted(), "{times:?}");
}

fn a_seccomp_kill_names_thread_call_and_action() {
    let scratch = Scratch::new();
    let (output, _) = scratch.record(&[], &subject("shown-killed", &[]));
    let shown = scratch.run(&["show", "out.obs", "--summary"]).stdout;
    for text in [output.exits(128 + libc::SIGSYS).stderr, shown] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in ["thread \"doomed\"", "ioctl(7, TCGETS, ", "kill_process"] {
            assert!(text.contains(part), "no {part} in {text}");
        }
    }
}

fn a_cut_file_is_shown_as_incomplete() {
    let scratch = recorded(&[]);
    let whole = fs::read(scratch.path("out.obs")).unwrap();
    scratch.write("cut.obs", &whole[..whole.len() - 5]);
    scratch.run(&["show", "cut.obs"]).exits(0).prints("INCOMPLETE").prints("ends early");
    let document = scratch.run(&["show", "cut.obs", "--format", "json"]).json();
    assert_eq!(
        json!([document["complete"], document["gaps"][0]["kind"]]),
        json!([false, "cut_file"])
    );
    scratch.run(&["show", "cut.obs", "--format", "csv"]).exits(0).complains("incomplete");
}

fn a_hostile_name_stays_text() {
    let scratch = Scratch::new();
    let mut command = subject("shown", &[]);
    let program = scratch.path("=1,\"\x1b[2J\n語");
    std::os::unix::fs::symlink(&command[0], &program).unwrap();
    command[0] = program.display().to_string();
    scratch.record(&[], &command).0.exits(0);
    for format in ["text", "json", "csv"] {
        let output = scratch.run(&["show", "out.obs", "--by", "role", "--format", format]).exits(0);
        assert!(!output.prints("[2J").stdout.contains('\x1b'), "{format}");
    }
    let rows = csv_rows(&scratch.run(&["show", "out.obs", "--format", "csv"]).stdout);
    assert_eq!(rows[0]["role"], r#"'=1,"\x1b[2J\x0a語"#);
}

fn a_failed_runtime_gets_no_figures() {
    use observatory_core::footprint::Footprint;
    let scratch = Scratch::new();
    let [worked, failed] =
        ["true", "false"].map(|name| Footprint::from(scratch.record(&[], &[name]).1));
    let text = Footprint::side_by_side(&[
        ("one", Ok(&worked)),
        ("two", Ok(&failed)),
        ("three", Err("absent")),
    ])
    .text();
    assert_eq!(line(&text, "recording"), ["recording", "complete", "FAILED", "FAILED"]);
    let figures = line(&text, "in workload");
    assert!(figures[2].parse::<u32>().unwrap() > 0 && figures[3..] == ["failed"; 2], "{text}");
}

fn what_was_not_observed_takes_one_line_unless_asked_for() {
    let scratch = recorded(&["--surfaces", "syscall"]);
    let show = |flags: &[&str]| scratch.run(&[&["show", "out.obs"], flags].concat()).exits(0);
    let header = scratch.open("out.obs").header;
    let why = &header.unobserved.iter().find(|it| it.surface.to_string() == "path").unwrap().why;
    let why = why.get(..40).unwrap_or(why);
    let brief = show(&[]).stdout;
    assert!(brief.lines().next().unwrap().ends_with("reached the host kernel."), "{brief}");
    assert!(line(&brief, "not observed").ends_with(&["(-v", "says", "why)"]), "{brief}");
    assert!(!brief.contains(why), "{brief}");
    show(&["-v"]).prints("What was not observed, and why");
    show(&["--surface", "path"]).prints(why);
}

fn a_filter_that_has_no_effect_is_named() {
    let output = with_fixtures().run(&["show", "format-1.obs", "--primitives", "--phase", "setup"]);
    output.exits(0).complains("`--phase` has no effect with `--primitives`");
}

fn colour_is_only_for_people_who_want_it() {
    let scratch = with_fixtures();
    let has_colour = |format, no_colour| {
        let mut show = scratch.command(&["show", "format-1.obs", "--format", format]);
        show.env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_colour);
        Output::of(&mut show).exits(0).stdout.contains('\x1b')
    };
    assert!(has_colour("text", ""));
    assert!(!has_colour("text", "1") && !has_colour("json", "") && !has_colour("csv", ""));
}
