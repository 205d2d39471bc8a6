//! One run, seen by us and by another tracer at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{BufRead, BufReader, Read},
    iter::successors,
    os::unix::fs::symlink,
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_core::{
    footprint::Run,
    model::{Outcome, Row},
};

use crate::support::{
    Output, Scratch, Trial, arch::NATIVE, expect::syscalls, needs_program, observatory,
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Arm, ArmNewest)]
        runc_equals_strace if || needs_program("strace"),
        runsc_equals_bpftrace if || needs_program("bpftrace"),
    ]
}

/// A call as strace saw it.
pub struct Traced {
    pub name: String,
    pub arguments: String,
    /// strace stops a thread before each call. One that is killed during that stop never makes it.
    may_not_have_run: bool,
}

/// Does `run` under strace, and returns each call of the sandbox.
pub fn strace_run(scratch: &Scratch, scenario: &str, runtime: &str) -> Vec<Traced> {
    let mut strace = scratch.program("strace");
    strace.args(["-f", "-qq", "--decode-pids=pidns", "-o", "trace", observatory()]);
    strace.args(["run", scenario, "--runtime", runtime, "--timeout=10m", "-o", "."]);
    Output::of(&mut strace).exits(0);

    // The sandbox is the task that executes the runtime, and its descendants.
    let trace = fs::read_to_string(scratch.path("trace")).unwrap();
    let lines: Vec<_> = trace.lines().filter_map(|line| line.split_once(' ')).collect();
    let starts_runtime = |(_, call): &(&str, &str)| {
        call.contains("execve(")
            && ["\"--root\"", "\"--api-sock"].iter().any(|it| call.contains(it))
    };
    let lines = &lines[lines.iter().position(starts_runtime).unwrap()..];
    let creates = |call: &str| {
        let call = call.trim_start().trim_start_matches("<... ");
        ["clone", "fork", "vfork"].iter().any(|name| call.starts_with(name))
    };
    let creators: BTreeMap<&str, &str> = lines
        .iter()
        .filter(|(_, call)| creates(call))
        .filter_map(|&(tid, call)| Some((new_task(call.rsplit_once(" = ")?.1)?, tid)))
        .collect();
    let inside =
        |tid| successors(Some(tid), |tid| creators.get(tid).copied()).any(|it| it == lines[0].0);
    let theirs = lines.iter().filter(|&&(tid, _)| inside(tid));
    let calls = theirs.filter_map(|(tid, call)| Some((*tid, call.trim_start().split_once('(')?)));
    // The rest are signals, resumed calls, and calls of threads that died before strace looked.
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // Once `exit_group` has run, its status stands, so a process that ends as killed has not made it.
    // strace may also print the call for a second thread, which it killed. That line gets no result.
    let tasks_with = |start: &str| -> BTreeSet<&str> {
        lines
            .iter()
            .filter(|(_, line)| line.trim_start().starts_with(start))
            .map(|it| it.0)
            .collect()
    };
    let (killed, resumed) = (tasks_with("+++ killed by"), tasks_with("<... exit_group resumed>"));
    let ended_its_process = |tid, name, rest: &str| {
        name == "exit_group"
            && !killed.contains(tid)
            && (rest.ends_with("= ?") || resumed.contains(tid))
    };
    let mut seen = BTreeSet::new();
    let backwards = calls.filter(|(_, (name, _))| is_name(name)).rev();
    let traced = backwards.map(|(tid, (name, arguments))| Traced {
        name: name.into(),
        arguments: arguments.into(),
        may_not_have_run: seen.insert(tid) && !ended_its_process(tid, name, arguments),
    });
    traced.collect()
}

fn counts(run: &Run, wanted: impl Fn(&Row) -> bool) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for (row, count) in syscalls(run).filter(|(row, _)| wanted(row)) {
        *counts.entry(row.name.to_string()).or_default() += count;
    }
    counts
}

/// Each syscall's count must be strace's, but for the last call of a thread that was killed.
#[track_caller]
pub fn assert_counts_equal_straces(run: &Run, calls: &[Traced]) {
    // strace stops a call before seccomp does, so it sees the refused ones too.
    let ours = counts(run, |row| row.outcome != Outcome::Intercepted);
    let names: BTreeSet<_> = ours.keys().chain(calls.iter().map(|call| &call.name)).collect();
    let difference = |name: &String| {
        let theirs = || calls.iter().filter(|call| call.name == *name);
        let certain = theirs().filter(|call| !call.may_not_have_run).count() as u64;
        let (ours, theirs) =
            (ours.get(name).copied().unwrap_or(0), certain..=theirs().count() as u64);
        (!theirs.contains(&ours)).then(|| format!("{name}: {ours}, and strace has {theirs:?}"))
    };
    assert_eq!(names.into_iter().filter_map(difference).collect::<Vec<_>>(), [""; 0]);
}

/// A result is `7`, or `7 /* 4021 in strace's PID NS */` from another pid namespace.
fn new_task(result: &str) -> Option<&str> {
    result.split(' ').rfind(|word| word.parse::<u32>().is_ok())
}

fn runc_equals_strace() {
    let scratch = Scratch::new();
    let calls = strace_run(&scratch, "heavy", "runc");
    assert!(calls.iter().map(|call| &call.name).collect::<BTreeSet<_>>().len() > 80);
    assert_counts_equal_straces(&scratch.open("runc.obs"), &calls);
}

/// Follows every task from the `execve` of PROGRAM on, unless that only asks for its version.
const FOLLOW: &str = r#"
BEGIN { printf("ready\n"); }
tracepoint:sched:sched_process_exec /@in[args->old_pid]/ { @in[tid] = 1; }
tracepoint:task:task_newtask /@in[tid]/ { @in[args->pid] = 1; }
tracepoint:sched:sched_process_exit { delete(@in[tid]); }
tracepoint:raw_syscalls:sys_enter {
    if (args->id == 59 && str(uptr(args->args[0])) == "PROGRAM") {
        $first_argument = *uptr((uint64 *)(args->args[1] + 8));
        if (str(uptr($first_argument)) != "--version") { @in[tid] = 1; }
    }
    if (@in[tid]) { @calls[args->id] = count(); }
}
"#;

fn runsc_equals_bpftrace() {
    let scratch = Scratch::new();
    // Under a path of its own, so that no other test's runsc is taken for it.
    let program = scratch.path("runsc").display().to_string();
    symlink(which::which("runsc").unwrap(), &program).unwrap();
    let with_tracefs =
        "mount -t tracefs tracefs /sys/kernel/tracing 2>&-; exec bpftrace -B none -q -e \"$0\"";
    let mut bpftrace = scratch.program("unshare");
    bpftrace.args(["--mount", "sh", "-c", with_tracefs, &FOLLOW.replace("PROGRAM", &program)]);
    let mut bpftrace = bpftrace.stdout(Stdio::piped()).spawn().unwrap();
    let mut report = BufReader::new(bpftrace.stdout.take().unwrap());
    let mut text = String::new();
    report.read_line(&mut text).unwrap();
    assert_eq!(text, "ready\n");

    let binary = format!("runsc={program}");
    let output =
        scratch.run(&["run", "heavy", "--runtime", "runsc", "--binary", &binary, "-o", "."]);
    kill(Pid::from_raw(bpftrace.id().cast_signed()), Signal::SIGINT).unwrap();
    report.read_to_string(&mut text).unwrap();
    bpftrace.wait().unwrap();
    output.exits(0);

    let lines = text.lines().filter_map(|line| line.strip_prefix("@calls[")?.split_once("]: "));
    let name = |number: &str| NATIVE.syscall(number.parse().unwrap()).to_string();
    let expected: BTreeMap<_, u64> =
        lines.map(|(number, count)| (name(number), count.parse().unwrap())).collect();
    assert!(expected.len() > 70, "{text}");
    assert_eq!(counts(&scratch.open("runsc.obs"), |row| row.outcome.reached_kernel()), expected);
}
