//! `--kfuncs`. The oracles are a subject's known calls, and the syscall rows of the same run, which
//! the BPF programs count with no help from the function tracer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use linux_raw_sys::io_uring::{IORING_SETUP_SQPOLL, io_uring_params};
use observatory_core::{
    footprint::Run,
    model::{GapKind, Phase, Row, Surface},
};

use crate::support::{
    Output, Scratch, Subject, Trial, arch::by_arch, needs_lab, needs_runc, observatory, subject,
    wait_until,
};

pub const SUBJECTS: &[Subject] =
    &[("known-functions", known_functions), ("polled-ring", polled_ring)];

pub fn tests() -> Vec<Trial> {
    trials![
        unobserved_without_the_flag_and_in_a_pid_namespace,
        #[always(Lab)]
        #[full(Arm)]
        known_calls_enter_known_functions_and_nobody_elses_count if needs_lab,
        a_container_has_the_roles_and_phases_of_its_syscalls if || needs_lab().and(needs_runc()),
        a_rings_worker_is_followed_late_and_says_so if needs_lab,
        an_overflow_is_a_gap_and_a_killed_recorder_is_cleared if needs_lab,
    ]
}

const CALLS: u64 = 500;
/// The other surfaces take long to attach in the lab.
const FLAGS: [&str; 3] = ["--kfuncs", "--surfaces", "syscall"];

fn call(number: libc::c_long, times: u64) {
    for _ in 0..times {
        // SAFETY: the calls that are made this way take no pointer.
        unsafe { libc::syscall(number, 0) };
    }
}

/// Calls `getppid` from two threads, and then becomes its arguments, if it has any.
fn known_functions(then: &[String]) {
    thread::scope(|scope| {
        scope.spawn(|| call(libc::SYS_getppid, CALLS));
        call(libc::SYS_getppid, CALLS);
    });
    if let [program, args @ ..] = then {
        panic!("{}", Command::new(program).args(args).exec());
    }
}

/// Keeps a ring's polling thread until its input ends.
fn polled_ring(_: &[String]) {
    // SAFETY: the parameters are all integers, and outlive the call.
    let ring = unsafe {
        let mut params = io_uring_params { flags: IORING_SETUP_SQPOLL, ..std::mem::zeroed() };
        libc::syscall(libc::SYS_io_uring_setup, 8, &raw mut params)
    };
    assert!(ring >= 0);
    std::io::stdin().lines().for_each(drop);
}

fn functions(run: &Run) -> impl Iterator<Item = (&Row, u64)> {
    run.rows().filter(|(row, _)| row.surface == Surface::Kfunc)
}

const NATIVE_ENTRY: &str = by_arch("__x64_sys_", "__arm64_sys_");

/// The syscall that this function is the way into.
fn syscall_of(row: &Row) -> Option<&str> {
    // One with no arguments has several names at one address.
    [NATIVE_ENTRY, "__do_sys_", "__ia32_sys_"].iter().find_map(|start| row.name.strip_prefix(start))
}

fn entries(run: &Run, role: &str, syscall: &str) -> u64 {
    let rows = functions(run).filter(|(row, _)| &*row.role == role);
    rows.filter(|(row, _)| syscall_of(row) == Some(syscall)).map(|(_, count)| count).sum()
}

fn why_unobserved(run: &Run) -> &str {
    assert!(!run.observes(Surface::Kfunc) && functions(run).next().is_none());
    &run.header.unobserved.iter().find(|it| it.surface == Surface::Kfunc).unwrap().why
}

/// The instances that a running recorder has open.
fn instances_of(recorder: u32) -> BTreeSet<std::path::PathBuf> {
    let files = fs::read_dir(format!("/proc/{recorder}/fd")).unwrap().flatten();
    let paths = files.filter_map(|file| fs::read_link(file.path()).ok());
    paths.filter(|path| path.ends_with("set_ftrace_pid")).map(|it| it.with_file_name("")).collect()
}

fn unobserved_without_the_flag_and_in_a_pid_namespace() {
    let scratch = Scratch::new();
    assert!(why_unobserved(&scratch.record(&FLAGS[1..], &["true"]).1).contains("--kfuncs"));

    let mut inside = scratch.program("unshare");
    inside.args(["--pid", "--fork", "--mount-proc", observatory(), "record", "-o", "ns.obs"]);
    Output::of(inside.args(FLAGS).args(["--", "true"])).exits(0).complains("without --kfuncs");
    let run = scratch.open("ns.obs");
    assert!(why_unobserved(&run).contains("pid namespace"));
    assert!(run.is_complete() && run.rows().any(|(row, _)| row.name == "execve"));
}

fn known_calls_enter_known_functions_and_nobody_elses_count() {
    let scratch = Scratch::new();
    let again = subject("known-functions", &[]);
    std::os::unix::fs::symlink(&again[0], scratch.path("second")).unwrap();
    let command = subject("known-functions", &["./second", &again[1], &again[2]]);
    // The host need not have tracefs mounted, and must not have it mounted afterwards.
    let script = "umount /sys/kernel/tracing && \"$@\" && ! grep tracefs /proc/mounts";
    let mut record = scratch.program("unshare");
    record.args(["--mount", "sh", "-c", script, "sh", observatory(), "record", "-o", "out.obs"]);
    record.args(FLAGS).arg("--").args(&command);

    let is_done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                call(libc::SYS_getsid, 1);
                thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        let output = Output::of(&mut record);
        is_done.store(true, Ordering::Relaxed);
        output
    });
    output.exits(0);

    let run = scratch.open("out.obs");
    assert!(run.observes(Surface::Kfunc) && run.is_complete(), "{:?}", Vec::from_iter(run.gaps()));
    let (first, _) = functions(&run).find(|(row, _)| &*row.role != "second").unwrap();
    assert_eq!([&*first.role, "second"].map(|role| entries(&run, role, "getppid")), [2 * CALLS; 2]);
    assert_eq!(entries(&run, &first.role, "execve"), 2);
    let names: BTreeSet<_> = functions(&run).map(|(row, _)| row.name.as_str()).collect();
    // Of a bystander, of the way into the trace, of the timer's interrupt, and of our BPF programs.
    for foreign in ["sys_getsid", "sys_write", "hrtimer_interrupt", "irq_exit", "bpf_", "htab_"] {
        let is_real = |name: &str| name.starts_with("bpf_lsm_") || name.ends_with("_storage_free");
        let found = names.iter().find(|name| name.contains(foreign) && !is_real(name));
        assert_eq!(found, None);
    }
    assert!(names.iter().all(|name| !name.contains('.')));
    let subsystem = |name| functions(&run).find(|(row, _)| row.name == name)?.0.detail.as_deref();
    assert_eq!(["handle_mm_fault", "vfs_read"].map(subsystem), [Some("memory"), Some("vfs")]);
}

fn a_container_has_the_roles_and_phases_of_its_syscalls() {
    /// Calls that are soon over, so that no phase begins between their entry and their function.
    const COMPARED: [&str; 7] =
        ["openat", "close", "mmap", "mount", "unlink", "pivot_root", "execve"];
    let scratch = Scratch::new();
    scratch.run(&[&["run", "light", "--runtime", "runc", "-o", "."], &FLAGS[..]].concat()).exits(0);
    let run = scratch.open("runc.obs");
    assert!(run.is_complete(), "{:?}", Vec::from_iter(run.gaps()));

    let (mut calls, mut entries) = (BTreeMap::new(), BTreeMap::new());
    for (row, count) in run.rows().filter(|(row, _)| row.outcome.reached_kernel()) {
        let (table, name) = match row.surface {
            Surface::Syscall => (&mut calls, Some(row.name.as_str())),
            _ => (&mut entries, row.name.strip_prefix(NATIVE_ENTRY)),
        };
        if let Some(name) = name.filter(|name| COMPARED.contains(name)) {
            let key = (row.sandbox, &row.role, row.phase, &row.step, row.filtered, name);
            *table.entry(key).or_insert(0) += count;
        }
    }
    assert_eq!(entries, calls);
    let phases: BTreeSet<_> = entries.keys().map(|key| key.2).collect();
    assert_eq!(phases, [Phase::Setup, Phase::Workload, Phase::Teardown].into());
}

fn an_overflow_is_a_gap_and_a_killed_recorder_is_cleared() {
    let scratch = Scratch::new();
    let start = |file: &str, script: &str, command: &[String]| {
        let mut record = scratch.command(&["record", "-o", file]);
        record.args(FLAGS).args(["--", "sh", "-c", script, "sh"]).args(command);
        record.env("OBSERVATORY_KFUNC_KIB", "256").stdin(Stdio::piped()).stderr(Stdio::piped());
        let recorder = record.spawn().unwrap();
        let recording = || fs::read_to_string(scratch.path(file)).unwrap_or_default();
        wait_until("the recorder has settled", || recording().matches(r#"{"tick""#).count() > 4);
        let instance = instances_of(recorder.id()).pop_first().unwrap();
        (recorder, instance)
    };
    let (mut killed, left) = start("killed.obs", "read -r line", &[]);
    assert!(left.exists());
    killed.kill().unwrap();
    killed.wait().unwrap();

    // The recorder is stopped while the subject works, so that the buffer cannot be read.
    let script = "read -r line; kill -STOP $PPID; \"$@\"; kill -CONT $PPID";
    let (next, own) = start("next.obs", script, &subject("known-functions", &[]));
    Output::from(next.wait_with_output().unwrap()).exits(0);
    assert!(!left.exists() && !own.exists());

    let run = scratch.open("next.obs");
    assert!(run.gaps().any(|gap| gap.kind == GapKind::LostCounts && gap.count > Some(CALLS)));
    assert!(run.gaps().all(|gap| gap.surface == Some(Surface::Kfunc)));
    let calls = run.rows().filter(|(row, _)| row.name == "getppid" && &*row.role != "sh");
    assert_eq!(calls.map(|(_, count)| count).sum::<u64>(), 2 * CALLS);
}

fn a_rings_worker_is_followed_late_and_says_so() {
    let scratch = Scratch::new();
    let mut record = scratch.command(&["record", "-o", "out.obs"]);
    record.args(FLAGS).arg("--").args(subject("polled-ring", &[]));
    let mut recorder = record.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let text = || fs::read_to_string(scratch.path("out.obs")).unwrap_or_default();
    wait_until("the worker is followed", || text().contains("late_attach"));
    drop(recorder.stdin.take());
    assert!(recorder.wait().unwrap().success());

    let run = scratch.open("out.obs");
    // Each thread ends through it once, and the process has no other.
    let exits = functions(&run).filter(|(row, _)| row.name == "do_exit").map(|(_, count)| count);
    assert_eq!(exits.sum::<u64>(), 2);
    let gaps = Vec::from_iter(run.gaps().map(|gap| (gap.kind, gap.surface, gap.count)));
    assert_eq!(gaps, [(GapKind::LateAttach, Some(Surface::Kfunc), Some(1))]);
}
