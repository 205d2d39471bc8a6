//! `trace`: single events, against subjects whose calls are known.

mod decoding;
mod stacks;

use std::{
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    process::Stdio,
};

use serde_json::{Value, json};

use self::{decoding::*, stacks::*};
use crate::support::{Output, Scratch, Subject, Trial, needs_lab, raw, subject};

pub const SUBJECTS: &[Subject] = &[
    ("traced", traced),
    ("every-call", every_call),
    ("key-socket", open_a_key_socket),
    ("exec-untouched", exec_from_untouched_pages),
];

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Lab)]
        #[full(Arm)]
        calls_come_in_order_with_arguments_paths_and_results,
        the_kernel_filters_by_outcome_and_role,
        a_stack_leads_from_the_check_to_the_syscall,
        every_event_is_printed_or_counted_as_lost,
        a_closed_pipe_ends_it_quietly,
        a_wrong_name_is_refused_with_the_near_one,
        a_hook_outside_the_default_set_is_traced_inside_its_call if needs_lab,
        #[full(Arm)]
        a_kernel_function_leads_back_to_its_call if needs_lab,
        a_module_that_is_loaded_meanwhile_is_named if needs_lab,
        #[full(Arm)]
        flags_addresses_and_paths_read_as_in_strace,
        the_table_has_every_call_of_the_runtimes,
        a_bad_pointer_is_shown_as_an_address,
        #[full(Lab)]
        an_exec_shows_arguments_that_were_not_in_memory_at_its_entry,
        #[full(Arm)]
        a_stack_is_whole_without_frame_pointers,
        a_deleted_program_is_still_named,
        a_program_inside_a_container_is_named,
        a_go_program_is_named_though_stripped,
        a_stack_that_cannot_be_followed_says_so,
        the_loader_is_the_bottom_of_its_stack,
        a_stripped_or_malformed_program_gives_offsets,
    ]
}

fn traced(_: &[String]) {
    raw::rename(b"\x1b[2Jname");
    let [from, to] = [c"missing\n", c"other"].map(|name| raw::address(name.as_ptr()));
    raw::call(libc::SYS_renameat2, &[libc::AT_FDCWD.into(), from, libc::AT_FDCWD.into(), to]);
    std::os::unix::fs::chroot("/").unwrap();
    raw::call(libc::SYS_connect, &[999, 8, 16]);
    raw::call(libc::SYS_execveat, &[999, 8, 8, 0, 0]);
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
    let output = trace("--syscall execve,Renameat2,getpgid,exit_group", &command)
        .exits(0)
        .complains("4 events, none lost");
    let expected = [
        &format!("execve(\"{}\", ", command[0]),
        r#"renameat2(AT_FDCWD, "missing\x0a", AT_FDCWD, "other", 0) = ENOENT"#,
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

fn a_kernel_function_leads_back_to_its_call() {
    let entries = events("--function set_fs_root --user-stack");
    assert_eq!(entries.len(), 1);
    assert_eq!([&entries[0]["name"], &entries[0]["call"]], ["set_fs_root", "chroot(\"/\")"]);
    assert!(entries[0]["stack"][0].to_string().contains("set_fs_root+"), "{}", entries[0]);
    assert!(entries[0]["stack"].to_string().contains("sys_chroot"), "{}", entries[0]);
    assert!(entries[0]["user_stack"][0].to_string().contains("chroot"), "{}", entries[0]);
    let output = trace("--function set_fs_rooot", &["true".into()]);
    output.exits(125).complains("did you mean `set_fs_root`?");
}

/// No other test makes the kernel load this family's module, which checks a capability.
fn open_a_key_socket(_: &[String]) {
    const PF_KEY_V2: i64 = 2;
    raw::call(libc::SYS_socket, &[libc::AF_KEY.into(), libc::SOCK_RAW.into(), PF_KEY_V2]);
}

fn a_module_that_is_loaded_meanwhile_is_named() {
    assert!(!std::fs::exists("/sys/module/af_key").unwrap());
    let output = trace("--surface capability --stack", &subject("key-socket", &[])).exits(0);
    output.prints("pfkey_create+0x").prints("[af_key]");
}

fn a_bad_pointer_is_shown_as_an_address() {
    let calls = events("--syscall connect,execveat");
    let calls = Vec::from_iter(calls.iter().map(|event| &event["call"]));
    assert_eq!(calls, ["connect(999, 0x8, 16)", "execveat(999, 0x8, 0x8, NULL, 0)"]);
}

/// Runs the program that a file names, with the one argument that follows it there. Each string is in a
/// page that nothing has touched, as a constant is just after a fork.
fn exec_from_untouched_pages(args: &[String]) {
    let file = std::fs::File::options().read(true).write(true).open(&args[0]).unwrap();
    let page = |number: u32| raw::address(raw::map(file.as_raw_fd(), 4096, number * 4096));
    let argv = [page(0), page(1), 0];
    raw::call(libc::SYS_execve, &[page(0), raw::address(&argv), 0]);
}

fn an_exec_shows_arguments_that_were_not_in_memory_at_its_entry() {
    let scratch = Scratch::new();
    let script = scratch.write("script", "#!/bin/sh\n");
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    for (program, arguments) in [
        ("/bin/true", r#"["/bin/true", "hello"]"#),
        ("./script", r#"["./script", "hello"]"#),
        // The kernel may give up before it has read the arguments.
        ("./missing", ""),
    ] {
        scratch.write("strings", format!("{program:\0<4096}{:\0<4096}", "hello"));
        let mut trace = scratch.command(&["trace", "--surfaces=syscall", "--syscall=execve", "--"]);
        let output = Output::of(trace.args(subject("exec-untouched", &["strings"])));
        output.exits(0).prints(&format!("execve(\"{program}\", {arguments}"));
    }
}
