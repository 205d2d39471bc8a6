//! Busy tasks that take a CPU from each other, in the middle of our programs if the kernel lets them.

use std::{fs, process::Command, thread, time::Duration};

use libc::*;
use observatory_core::{
    footprint::Run,
    model::{AttachMode, Surface},
};

use crate::support::{
    Need, Output, Scratch, Trial,
    expect::{assert_calls, assert_gaps, scaled},
    needs_lab, raw,
    raw::call,
    subject,
    work::Recorder,
};

const VARIABLE: &str = "OBSERVATORY_ATTACH";
const MODE_FILE: &str = "/sys/kernel/debug/sched/preempt";

pub fn tests() -> Vec<Trial> {
    trials![
        #[always(Newest)]
        processes_that_never_sleep_are_exact_on_every_surface,
        #[always(Preempting)]
        a_sleeper_that_preempts_a_loop_of_ioctls_is_exact,
        either_attach_mode_can_be_forced_and_is_named,
        a_thread_is_renamed_by_another,
        #[always(Lab)]
        #[full(NoBpfLsm)]
        #[never(Newest, Preempting)]
        #[never(Arm, ArmNewest)]
        a_kernel_that_begins_to_preempt_is_followed if needs_voluntary_preemption_in_the_lab,
    ]
}

#[track_caller]
fn assert_all_were_counted(run: &Run, rounds: u64) {
    assert_gaps(run, &[]);
    assert_calls(run, "getppid", &[("ok", 40 * rounds)]);
    let opens =
        run.rows().filter(|(row, _)| row.surface == Surface::Path && row.name == "/dev/null");
    assert_eq!(opens.map(|(_, count)| count).sum::<u64>(), 4 * rounds);
}

fn processes_that_never_sleep_are_exact_on_every_surface() {
    let rounds = scaled(10_000);
    let surfaces = ["--surfaces=lsm,capability,io_uring,kvm_exit,path"];
    let (output, run) =
        Scratch::new().record(&surfaces, &subject("work", &[&format!("busy {rounds}")]));
    output.exits(0);
    assert_all_were_counted(&run, rounds);
}

/// One process loops on an ioctl. Another, on the same CPU, wakes every millisecond for ten calls.
pub fn sleep_beside_a_loop(args: &[String]) {
    let mut one = nix::sched::CpuSet::new();
    one.set(nix::sched::sched_getcpu().unwrap()).unwrap();
    nix::sched::sched_setaffinity(nix::unistd::Pid::this(), &one).unwrap();
    let looping = raw::child(|| {
        loop {
            call(SYS_ioctl, &[0, FIOCLEX.cast_signed()]);
        }
    });
    for _ in 0..args[0].parse().unwrap() {
        thread::sleep(Duration::from_millis(1));
        raw::getppid(10);
    }
    call(SYS_kill, &[looping.as_raw().into(), SIGKILL.into()]);
    raw::wait(looping);
}

fn a_sleeper_that_preempts_a_loop_of_ioctls_is_exact() {
    let (output, run) =
        Scratch::new().record(&["--surfaces=lsm"], &subject("sleeper-and-loop", &["500"]));
    output.exits(0);
    assert_gaps(&run, &[]);
    assert_calls(&run, "getppid", &[("ok", 5000)]);
}

fn either_attach_mode_can_be_forced_and_is_named() {
    let scratch = Scratch::new();
    for mode in [AttachMode::Fast, AttachMode::PreemptSafe] {
        let mut record =
            scratch.command(&["record", "--surfaces=syscall", "-o", "out.obs", "--", "true"]);
        Output::of(record.env(VARIABLE, mode.to_string())).exits(0);
        assert_eq!(scratch.open("out.obs").header.attach_mode, Some(mode));
    }
    let mut record = scratch.command(&["record", "--", "true"]);
    Output::of(record.env(VARIABLE, "quick")).exits(125).complains("auto, fast or preempt-safe");
}

/// The thread that gets the name is neither the oldest nor the newest.
pub fn name_another_thread(_: &[String]) {
    let (done, (send, receive)) = (std::sync::Barrier::new(3), std::sync::mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(|| (send.send(call(SYS_gettid, &[])), done.wait()));
        let tid = receive.recv().unwrap();
        scope.spawn(|| done.wait());
        fs::write(format!("/proc/self/task/{tid}/comm"), "named").unwrap();
        done.wait();
    });
}

fn a_thread_is_renamed_by_another() {
    let (output, run) =
        Scratch::new().record(&["--surfaces=syscall"], &subject("name-another", &[]));
    output.exits(0);
    let renames = run.task_events.iter().filter(|it| it.change.to_string() == "rename");
    assert_eq!(renames.map(|it| (it.serial, &*it.name)).collect::<Vec<_>>(), [(2, "named")]);
}

/// It changes the whole host.
fn needs_voluntary_preemption_in_the_lab() -> Need {
    needs_lab()?;
    let _ = Command::new("mount").args(["-t", "debugfs", "debugfs", "/sys/kernel/debug"]).output();
    let is_voluntary =
        fs::read_to_string(MODE_FILE).is_ok_and(|modes| modes.contains("(voluntary)"));
    if is_voluntary { Ok(()) } else { Err("this kernel preempts already".into()) }
}

fn a_kernel_that_begins_to_preempt_is_followed() {
    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            fs::write(MODE_FILE, "voluntary").unwrap();
        }
    }
    let scratch = Scratch::new();
    let mut recorder =
        Recorder::start_with(&scratch, "out.obs", |record| record.arg("--surfaces=path"));
    recorder.order("busy 250");
    recorder.settle();
    assert_eq!(scratch.open("out.obs").header.attach_mode, Some(AttachMode::Fast));
    let _restore = Restore;
    fs::write(MODE_FILE, "full").unwrap();
    // The second tick at the latest comes after the change.
    (0..2).for_each(|_| recorder.settle());
    recorder.order("busy 250");
    recorder.finish().exits(0).complains("the kernel has begun to preempt");
    let run = scratch.open("out.obs");
    assert_eq!(run.header.attach_mode, Some(AttachMode::PreemptSafe));
    assert_all_were_counted(&run, 500);
}
