//! Targets that we did not start. Each test attaches only to what it has started itself.

pub mod docker;

use std::{
    fs,
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use observatory_core::model::{GapKind, Phase};

use crate::support::{
    Scratch, Subject, Trial,
    attached::{Attached, cgroup_root},
    expect::{assert_gaps, syscalls, total},
    needs_lab, raw, subject_command, wait_until,
};

pub const SUBJECTS: &[Subject] = &[("crowd", crowd)];

pub fn tests() -> Vec<Trial> {
    use docker::*;
    trials![
        #[full(Lab)]
        a_pid_brings_its_threads_descendants_and_filters,
        leaving_does_not_disturb_the_target,
        #[full(Lab)]
        a_cgroup_takes_in_tasks_that_join_later,
        #[full(Lab)]
        a_target_that_is_not_there_is_named,
        docker_containers_are_recorded_with_their_execs_and_filters if needs_lab,
        a_host_fits_on_one_page_with_the_worst_first if needs_lab,
        running_sandboxes_are_found_and_attached_by_id if needs_lab,
    ]
}

/// Filters itself, makes a thread and a child, and says so. When its input ends, each of the three
/// calls `getppid` 100 times, and so does a child that is born only then.
fn crowd(_: &[String]) {
    raw::confine(&[(libc::SYS_getpgid, raw::errno(libc::EPERM))]);
    let work = || {
        assert_eq!(nix::unistd::read(std::io::stdin(), &mut [0]), Ok(0));
        raw::getppid(100);
    };
    let (child, thread) = (raw::child(work), thread::spawn(work));
    println!("ready");
    work();
    thread.join().unwrap();
    assert_eq!([raw::wait(child), raw::wait(raw::child(work))], [0, 0]);
}

fn start_crowd(prepare: impl FnOnce(&mut Command)) -> Child {
    let mut command = subject_command("crowd", &[]);
    prepare(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; "ready\n".len()]).unwrap();
    child
}

fn a_pid_brings_its_threads_descendants_and_filters() {
    let (scratch, mut target) = (Scratch::new(), start_crowd(|_| {}));
    let mut bystander = start_crowd(|_| {});
    let recorder = Attached::attach(&scratch, "out.obs", &["--pid", &target.id().to_string()]);
    assert!(bystander.wait().unwrap().success() && target.wait().unwrap().success());
    let run = recorder.wait(&scratch);
    assert_eq!(total(&run, "getppid"), 400);
    // The reads that were in flight return without having entered, and are no refusals.
    assert!(run.refusals.is_empty() && syscalls(&run).all(|(row, _)| row.filtered));
    let installed = raw::filter(&[(libc::SYS_getpgid, raw::errno(libc::EPERM))]);
    let stacks: Vec<_> =
        run.confinement().map(|group| &*run.stacks[&group.stack.unwrap()].0[0]).collect();
    assert_eq!(stacks, [&installed]);
    assert_gaps(&run, &[GapKind::LateAttach]);
    assert!(run.gaps().all(|gap| !gap.spoils_rows(None, Some(Phase::Workload), None)));
}

fn leaving_does_not_disturb_the_target() {
    let (scratch, mut target) = (Scratch::new(), start_crowd(|_| {}));
    let run =
        Attached::attach(&scratch, "out.obs", &["--pid", &target.id().to_string()]).stop(&scratch);
    assert_gaps(&run, &[GapKind::LateAttach, GapKind::Interrupted]);
    assert_eq!(run.tree.alive().count(), 3);
    assert!(target.try_wait().unwrap().is_none() && target.wait().unwrap().success());
}

fn a_cgroup_takes_in_tasks_that_join_later() {
    let (scratch, folder) =
        (Scratch::new(), cgroup_root().join(format!("e2e-{:x}", fastrand::u64(..))));
    fs::create_dir_all(folder.join("below")).unwrap();
    let join = |folder: PathBuf| {
        move |command: &mut Command| {
            let members = fs::File::create(folder.join("cgroup.procs")).unwrap();
            // SAFETY: it makes one write, to a file that is open already.
            unsafe { command.pre_exec(move || (&members).write_all(b"0")) };
        }
    };
    let early = start_crowd(join(folder.clone()));
    let recorder = Attached::attach(&scratch, "out.obs", &["--cgroup", folder.to_str().unwrap()]);
    for mut crowd in [early, start_crowd(join(folder.join("below"))), start_crowd(|_| {})] {
        assert!(crowd.wait().unwrap().success());
    }
    for folder in [folder.join("below"), folder] {
        wait_until("the cgroup is empty", || fs::remove_dir(&folder).is_ok());
    }
    let run = recorder.wait(&scratch);
    assert_eq!((total(&run, "getppid"), total(&run, "execve")), (800, 1));
}

fn a_target_that_is_not_there_is_named() {
    let scratch = Scratch::new();
    scratch.write("observatory.obs", "an earlier recording");
    let refuses = |target: &[&str], words: &str| {
        scratch.run(&[&["record"], target].concat()).exits(125).complains(words);
        assert_eq!(
            fs::read_to_string(scratch.path("observatory.obs")).unwrap(),
            "an earlier recording"
        );
    };
    refuses(&["--pid", "4194305"], "there is no process 4194305");
    refuses(&["--cgroup", "/etc"], "/etc is not a cgroup");
    refuses(&["--next", "ls"], "ls is not a known runtime");
    refuses(&[], "name what to watch");
    if cgroup_root().ends_with("unified") {
        refuses(&["--cgroup", "/sys/fs/cgroup/pids"], "is a cgroup v1");
    }

    // A process that has exited, and has not been waited for, is still in /proc.
    let mut ended = Command::new("true").spawn().unwrap();
    let stat = format!("/proc/{}/stat", ended.id());
    wait_until("it has exited", || fs::read_to_string(&stat).unwrap().contains(") Z "));
    let attach = ["record", "--surfaces", "syscall", "--pid", &ended.id().to_string()];
    scratch.run(&attach).exits(125).complains("the target ended while we attached");
    ended.wait().unwrap();
}
