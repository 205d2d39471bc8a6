//! Attaching to what already runs leaves no holes: in a tree that forks meanwhile, or at a task's
//! first call.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use libc::*;
use observatory_core::model::{GapKind, Phase};

use crate::support::{
    Need, Scratch, Trial,
    attached::{Attached, cgroup_root},
    bundle::runc_bundle,
    expect::{assert_by, assert_calls, assert_gaps},
    needs_lab, needs_runc, raw,
    raw::{address, call},
    subject_command, wait_until,
};

pub fn tests() -> Vec<Trial> {
    trials![
        a_chain_of_forks_is_followed_from_the_middle,
        #[always(Lab)]
        a_chain_of_forks_in_a_container_is_the_guest if needs_runc_in_the_lab,
        a_refusal_is_counted_when_it_is_the_first_call_after_the_attach,
        refusals_are_counted_when_they_are_all_that_a_task_does_in_the_cgroup,
    ]
}

/// `--container` looks through every process of the host.
fn needs_runc_in_the_lab() -> Need {
    needs_lab().and(needs_runc())
}

/// Starts a command, and waits for it to say that it is ready.
fn start(mut command: Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    child
}

/// Each process forks its successor and exits, until the input ends. The last makes 1,000 calls.
pub fn relay(_: &[String]) {
    call(SYS_prctl, &[PR_SET_CHILD_SUBREAPER.into(), 1]);
    raw::child(|| {
        println!("ready");
        let input = pollfd { fd: 0, events: POLLIN, revents: 0 };
        while call(SYS_ppoll, &[address(&input), 1, address(&[0_i64; 2])]) == 0 {
            if raw::bare_fork() > 0 {
                return;
            }
        }
        raw::getppid(1000);
    });
    while call(SYS_wait4, &[-1]) > 0 {}
}

fn a_chain_of_forks_is_followed_from_the_middle() {
    let (scratch, mut target) = (Scratch::new(), start(subject_command("relay", &[])));
    let recorder = Attached::attach(&scratch, "out.obs", &["--pid", &target.id().to_string()]);
    assert!(target.wait().unwrap().success());
    let run = recorder.wait(&scratch);
    assert_calls(&run, "getppid", &[("ok", 1000)]);
    assert!(run.gaps().all(|gap| !gap.spoils_rows(None, Some(Phase::Workload), None)));
}

fn a_chain_of_forks_in_a_container_is_the_guest() {
    let scratch = Scratch::new();
    let line = runc_bundle(&scratch, "relay", &[]);
    let id = line.rsplit(' ').next().unwrap();
    let mut runc = scratch.program("runc");
    runc.args(["run", id]);
    let mut target = start(runc);
    let recorder = Attached::attach(&scratch, "out.obs", &["--container", id]);
    assert!(target.wait().unwrap().success());
    let run = recorder.wait(&scratch);
    let role_and_phase = |row: &observatory_core::model::Row| format!("{} {}", row.role, row.phase);
    assert_by(&run, "getppid", role_and_phase, &[("guest workload", 1000)]);
    assert_eq!(run.sandboxes.values().map(|it| it.name.as_deref()).collect::<Vec<_>>(), [Some(id)]);
}

/// Makes no call until a word in shared memory changes, and then five that are refused.
pub fn spin(args: &[String]) {
    let file = fs::File::open(&args[0]).unwrap();
    let page = call(SYS_mmap, &[0, 4096, PROT_READ.into(), MAP_SHARED.into(), fd(&file), 0]);
    // SAFETY: the page is mapped for good, and its first byte is 0 or 1.
    let is_told = unsafe { &*(page as *const AtomicBool) };
    raw::confine(&[(SYS_getpriority, raw::errno(EPERM))]);
    println!("ready");
    while !is_told.load(SeqCst) {
        std::hint::spin_loop();
    }
    (0..5).for_each(|_| _ = call(SYS_getpriority, &[]));
}

fn fd(file: &fs::File) -> i64 {
    std::os::fd::AsRawFd::as_raw_fd(file).into()
}

fn a_refusal_is_counted_when_it_is_the_first_call_after_the_attach() {
    let scratch = Scratch::new();
    let flag = scratch.write("flag", [0]);
    let mut target = start(subject_command("spin", &[flag.to_str().unwrap()]));
    let recorder = Attached::attach(&scratch, "out.obs", &["--pid", &target.id().to_string()]);
    let flag = fs::File::options().write(true).open(flag).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&flag, &[1], 0).unwrap();
    assert!(target.wait().unwrap().success());
    let run = recorder.wait(&scratch);
    assert_calls(&run, "getpriority", &[("refused errno EPERM", 5)]);
    assert_gaps(&run, &[GapKind::LateAttach]);
}

/// Joins a cgroup, and then makes no call that its filter allows but the last.
pub fn join(args: &[String]) {
    let members = fs::File::create(Path::new(&args[0]).join("cgroup.procs")).unwrap();
    raw::confine(&[(SYS_getpriority, raw::errno(EPERM))]);
    assert_eq!(call(SYS_write, &[fd(&members), address(b"0"), 1]), 1);
    (0..1000).for_each(|_| _ = call(SYS_getpriority, &[]));
    call(SYS_exit_group, &[0]);
}

fn refusals_are_counted_when_they_are_all_that_a_task_does_in_the_cgroup() {
    let (scratch, folder) =
        (Scratch::new(), cgroup_root().join(format!("e2e-{:x}", fastrand::u64(..))));
    fs::create_dir(&folder).unwrap();
    let recorder = Attached::attach(&scratch, "out.obs", &["--cgroup", folder.to_str().unwrap()]);
    assert!(subject_command("join", &[folder.to_str().unwrap()]).status().unwrap().success());
    wait_until("the cgroup is empty", || fs::remove_dir(&folder).is_ok());
    let run = recorder.wait(&scratch);
    assert_calls(&run, "getpriority", &[("refused errno EPERM", 1000)]);
    assert_gaps(&run, &[]);
}
