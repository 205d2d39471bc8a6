//! The guest is stopped whatever happens to `run`, and whatever the guest does about it.

use std::{
    fs,
    io::{self, BufRead, BufReader, PipeReader, Write},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use observatory_core::footprint::Footprint;

use super::image::busybox_root;
use crate::support::{
    Output, Scratch, Trial, in_lab, leftovers::assert_nothing_is_left, wait_until,
};

pub fn tests() -> Vec<Trial> {
    let own = trials![
        it_stops_at_its_time_out_while_we_are_suspended,
        a_stalled_reader_delays_no_time_out,
        a_stalled_reader_delays_no_signal,
        a_closed_reader_delays_no_time_out,
    ];
    own.into_iter().chain(in_each_runtime!(it_stops_when_we_are_killed)).collect()
}

/// Ignores signals, never ends, and keeps the agent stopped where the runtime lets it, as runsc does.
/// The agent gets a moment now and then, to pass on the first line.
const HOSTILE: &str = "trap '' HUP INT QUIT PIPE TERM; busybox setsid sleep 9999 & echo started
                       while :; do kill -STOP 1; sleep 1; kill -CONT 1; sleep 0.01; done";

/// A run in a process group of its own, whose job has printed its first line.
struct Running {
    scratch: Scratch,
    recording: String,
    child: Child,
    output: Option<BufReader<PipeReader>>,
}

impl Running {
    fn start(runtime: &str, timeout: &str, script: &str, errors: Stdio) -> Self {
        let scratch = Scratch::new();
        busybox_root(&scratch);
        let (reader, writer) = io::pipe().unwrap();
        let flags = ["run", "--rootfs=root", "-o.", "--runtime", runtime, "--timeout", timeout];
        let child = (scratch.command(&flags).args(["--keep-arguments", "--", "sh", "-c", script]))
            .stdout(writer)
            .stderr(errors)
            .process_group(0)
            .spawn()
            .unwrap();
        let mut output = BufReader::new(reader);
        assert_ne!(output.read_line(&mut String::new()).unwrap(), 0, "the job did not start");
        Self { scratch, recording: format!("{runtime}.obs"), child, output: Some(output) }
    }

    fn signal(&self, signal: Signal) {
        killpg(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Our descendants on the host, as /proc has them once the sandbox is in the recording.
    fn descendants(&self) -> Vec<u32> {
        wait_until("the step is recorded", || {
            let so_far = Footprint::open(&self.scratch.path(&self.recording));
            so_far.is_ok_and(|so_far| so_far.rows().any(|(row, _)| row.step.is_some()))
        });
        let mut found = vec![self.child.id()];
        let mut next = 0;
        while let Some(pid) = found.get(next) {
            for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
                found.extend(children.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
            }
            next += 1;
        }
        assert!(found.len() > 2, "{found:?}");
        found.split_off(1)
    }

    /// Reads nothing more of the job's output, and waits for our end.
    fn end(mut self) -> Output {
        wait_until("run ends", || self.child.try_wait().unwrap().is_some());
        let run = self.scratch.open(&self.recording);
        assert!(run.trailer.is_some());
        assert_nothing_is_left(&run);
        self.child.wait_with_output().unwrap().into()
    }
}

/// A zombie has no root, and is for its new parent to reap.
fn wait_for_the_end_of(processes: &[u32]) {
    let started = Instant::now();
    wait_until("the sandbox has gone", || {
        let has_root = |pid: &&u32| fs::read_link(format!("/proc/{pid}/root")).is_ok();
        let alive = Vec::from_iter(processes.iter().filter(has_root));
        assert!(started.elapsed() < Duration::from_secs(120), "{alive:?} still run");
        alive.is_empty()
    });
}

/// The time-out also holds for the runtime's start.
fn short_timeout() -> &'static str {
    if in_lab() { "20s" } else { "3s" }
}

fn it_stops_when_we_are_killed(runtime: &str) {
    let mut running = Running::start(runtime, "1h", HOSTILE, Stdio::null());
    let sandbox = running.descendants();
    running.signal(Signal::SIGKILL);
    running.child.wait().unwrap();
    wait_for_the_end_of(&sandbox);
}

fn it_stops_at_its_time_out_while_we_are_suspended() {
    let running = Running::start("runc", short_timeout(), HOSTILE, Stdio::piped());
    let sandbox = running.descendants();
    running.signal(Signal::SIGSTOP);
    wait_for_the_end_of(&sandbox);
    running.signal(Signal::SIGCONT);
    running.end().exits(1).complains("timed out");
}

fn a_stalled_reader_delays_no_time_out() {
    let output = Running::start("runc", short_timeout(), "yes", Stdio::piped()).end();
    assert!(!output.stderr.contains("its last output"), "{}", output.stderr);
    output.exits(1).complains("timed out").complains("its reader takes no data");
}

/// Here standard error is stalled too, from the start.
fn a_stalled_reader_delays_no_signal() {
    let (_unread, mut errors) = io::pipe().unwrap();
    let capacity = fcntl(&errors, FcntlArg::F_GETPIPE_SZ).unwrap();
    errors.write_all(&vec![0; capacity.try_into().unwrap()]).unwrap();
    let running = Running::start("runc", "1h", "yes", errors.into());
    running.descendants();
    running.signal(Signal::SIGQUIT);
    running.end().exits(128 + libc::SIGQUIT);
}

fn a_closed_reader_delays_no_time_out() {
    let mut running = Running::start("runc", short_timeout(), "yes", Stdio::piped());
    running.output = None;
    running.end().exits(1).complains("timed out");
}
