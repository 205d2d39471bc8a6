//! `trace`: single events, against subjects whose calls are known.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{
    counting::raw,
    support::{Output, Scratch, Subject, Trial, needs_lab, subject},
};

pub const SUBJECTS: &[Subject] = &[("traced", traced)];

pub fn tests() -> Vec<Trial> {
    trials![
        calls_come_in_order_with_arguments_paths_and_results,
        the_kernel_filters_by_outcome_and_role,
        a_stack_leads_from_the_check_to_the_syscall,
        every_event_is_printed_or_counted_as_lost,
        a_closed_pipe_ends_it_quietly,
        a_wrong_name_is_refused_with_the_near_one,
        a_hook_outside_the_default_set_is_traced_inside_its_call if needs_lab,
    ]
}

fn traced(_: &[String]) {
    raw::rename(b"\x1b[2Jname");
    std::fs::rename("missing\n", "other").unwrap_err();
    std::os::unix::fs::chroot("/").unwrap();
    raw::confine(&[(libc::SYS_getpgid, raw::errno(libc::EACCES))]);
    raw::call(libc::SYS_getpgid, &[7]);
}

fn trace(flags: &str, command: &[String]) -> Output {
    Output::of(Scratch::new().command(&["trace"]).args(flags.split(' ')).arg("--").args(command))
}

fn events(flags: &str) -> Vec<Value> {
    let output = trace(&format!("--format json {flags}"), &subject("traced", &[]))
        .exits(0)
        .complains("none lost");
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn calls_come_in_order_with_arguments_paths_and_results() {
    let command = subject("traced", &[]);
    let output = trace("--syscall execve,Rename,getpgid,exit_group", &command)
        .exits(0)
        .complains("4 events, none lost");
    let expected = [
        &format!("execve(\"{}\", ", command[0]),
        r#"rename("missing\x0a", "other") = ENOENT"#,
        "getpgid(7) = REFUSED by seccomp: errno EACCES",
        "exit_group(0) = unfinished",
    ];
    assert_eq!(output.stdout.lines().count(), expected.len(), "{}", output.stdout);
    for (line, expected) in output.stdout.lines().zip(expected) {
        assert!(line.contains(expected), "{line}");
    }
    assert!(output.stdout.contains(r"\x1b[2Jname") && !output.stdout.contains('\x1b'));
}

fn the_kernel_filters_by_outcome_and_role() {
    let refused = events("--refused");
    assert_eq!(refused.len(), 1);
    assert_eq!(
        [&refused[0]["name"], &refused[0]["action"], &refused[0]["args"][0]],
        [&json!("getpgid"), &json!("errno"), &json!(7)]
    );
    let script = ["sh", "-c", "sync /; uname >/dev/null; sync /"].map(String::from);
    let output = trace("--role sync --syscall exit_group", &script).exits(0);
    assert_eq!(output.stdout.lines().count(), 2, "{}", output.stdout);
}

fn a_stack_leads_from_the_check_to_the_syscall() {
    let checks = events("--surface capability --stack");
    let check = checks.iter().find(|event| event["name"] == "CAP_SYS_CHROOT").unwrap();
    assert_eq!(check["call"], "chroot(\"/\")");
    let stack: Vec<String> = serde_json::from_value(check["stack"].clone()).unwrap();
    assert!(
        stack[0].contains("capable") && stack.iter().any(|frame| frame.contains("sys_chroot+0x")),
        "{stack:?}"
    );
}

fn every_event_is_printed_or_counted_as_lost() {
    let scratch = Scratch::new();
    let mut command = scratch.command(&["trace", "--syscall", "getppid", "--"]);
    command.args(subject("work", &["getppid 20000"])).env("OBSERVATORY_LIMITS", "trace=4096");
    let output = Output::of(&mut command).exits(0).complains("LOST");
    let lost: usize =
        output.stderr.split(" LOST").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert_eq!(output.stdout.lines().count() + lost, 20_000);
}

fn a_closed_pipe_ends_it_quietly() {
    let scratch = Scratch::new();
    let mut command = scratch.command(&[
        "trace",
        "--surfaces",
        "syscall",
        "-o",
        "out.obs",
        "--",
        "sleep",
        "3600",
    ]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Output::of(command.stdout(writer).stderr(Stdio::piped())).exits(128 + libc::SIGINT);
    assert_eq!(output.stderr, "");
    assert!(scratch.open("out.obs").trailer.is_some());
}

fn a_wrong_name_is_refused_with_the_near_one() {
    trace("--syscall opneat", &["true".into()]).exits(125).complains("did you mean `openat`?");
}

fn a_hook_outside_the_default_set_is_traced_inside_its_call() {
    let hooks = events("--hook path_chroot --stack");
    assert_eq!(hooks.len(), 1);
    assert_eq!([&hooks[0]["surface"], &hooks[0]["paths"][0]], ["lsm", "/"]);
    assert!(hooks[0]["stack"].to_string().contains("sys_chroot"), "{}", hooks[0]);
}
