//! Whoever is killed, and whenever, the recording says so and nothing is left on the host.

use std::{
    process::{Child, Stdio},
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_capture::{
    run::{
        runtime::{self, Hooks, Plan, RunDir},
        scenario::{Runtime, Scenario},
    },
    session::{Options, Session},
};
use observatory_core::{
    footprint::Footprint,
    model::{GapKind, Phase},
};
use serde_json::{Value, json};

use super::scripts::shell_scenario;
use crate::support::{
    Output, Scratch, Trial,
    leftovers::{assert_nothing_is_left, leftovers},
    wait_until,
};

pub fn tests() -> Vec<Trial> {
    trials![
        ctrl_c_leaves_a_recording_and_nothing_else,
        the_next_run_clears_a_killed_one_and_spares_a_live_one,
        a_runtime_killed_in_any_phase_fails_the_run,
    ]
}

/// A run that has reached its one step, which does not end.
struct Stuck {
    scratch: Scratch,
    recording: String,
    child: Child,
}

impl Stuck {
    fn start(runtime: &str) -> Self {
        let scratch = Scratch::new();
        let scenario = shell_scenario(&scratch, "sleep 600");
        let args =
            ["run", scenario, "--runtime", runtime, "--timeout=10m", "--keep-arguments", "-o."];
        let mut command = scratch.command(&args);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let recording = format!("{runtime}.obs");
        wait_until("the step has begun", || {
            let so_far = Footprint::open(&scratch.path(&recording));
            so_far.is_ok_and(|so_far| so_far.rows().any(|(row, _)| row.step.is_some()))
        });
        Self { scratch, recording, child }
    }

    fn end(self, signal: Signal) -> (Output, observatory_core::footprint::Run) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        (self.child.wait_with_output().unwrap().into(), self.scratch.open(&self.recording))
    }
}

fn ctrl_c_leaves_a_recording_and_nothing_else() {
    for runtime in ["runc", "runsc"] {
        let (output, run) = Stuck::start(runtime).end(Signal::SIGINT);
        output.exits(130).complains("in step sh: interrupted by SIGINT");
        assert!(run.trailer.is_some() && !run.is_complete());
        assert_nothing_is_left(&run);
    }
}

fn the_next_run_clears_a_killed_one_and_spares_a_live_one() {
    let live = Stuck::start("runc");
    let killed = ["runc", "runsc"].map(|runtime| Stuck::start(runtime).end(Signal::SIGKILL).1);

    let scratch = Scratch::new();
    scratch.run(&["run", "--runtime", "runc", "-o", "."]).exits(0);
    let beside = scratch.open("runc.obs");
    assert!(beside.is_complete());
    assert!(beside.rows().all(|(row, _)| row.step.as_deref() != Some("sh")));
    for run in killed {
        assert!(run.gaps().any(|gap| gap.kind == GapKind::CutFile));
        // Another test's run may have come first, and still be at it.
        wait_until("the killed run is cleared", || leftovers(&run).is_empty());
    }
    let left = leftovers(&live.scratch.open(&live.recording));
    live.end(Signal::SIGTERM).0.exits(143).complains("in step sh: interrupted");
    for place in ["/run/observatory", "/sys/fs/cgroup", "/proc"] {
        assert!(left.iter().any(|path| path.starts_with(place)), "{left:?}");
    }
}

/// Kills the runtime's first process as a phase begins.
struct Killer {
    phase: Phase,
    session: Option<Arc<Session>>,
}

impl Hooks for Killer {
    fn edit_spec(&mut self, spec: &mut Value, _: &RunDir) -> anyhow::Result<()> {
        if self.phase == Phase::Setup {
            // The runtime runs this itself, once the container exists.
            spec["hooks"] =
                json!({"prestart": [{"path": "/bin/sh", "args": ["sh", "-c", "kill -9 $PPID"]}]});
        }
        Ok(())
    }

    fn started(&mut self, session: &Arc<Session>) {
        self.session = Some(session.clone());
    }

    fn progress(&mut self, phase: Phase, _: Option<&str>) {
        if phase == self.phase
            && phase != Phase::Setup
            && let Some(session) = self.session.take()
        {
            let first = || session.live().read(|run| run.tree.threads().next().map(|it| it.pid));
            wait_until("the runtime is known", || first().is_some());
            let pid = Pid::from_raw(first().unwrap().cast_signed());
            kill(pid, Signal::SIGKILL).unwrap();
            wait_until("it has died", || {
                !std::path::Path::new(&format!("/proc/{pid}/root")).exists()
            });
        }
    }
}

fn a_runtime_killed_in_any_phase_fails_the_run() {
    let phases = [
        (Phase::Setup, "in set-up"),
        (Phase::Workload, "in step"),
        (Phase::Teardown, "in teardown"),
    ];
    for runtime in [Runtime::Runc, Runtime::Runsc] {
        for (phase, place) in phases {
            let plan = Plan::new(runtime, Scenario::load("idle").unwrap());
            let mut killer = Killer { phase, session: None };
            let mut options = Options::default();
            options.privacy.keep_arguments = true;
            // On a thread of its own, which takes its mount namespace with it.
            let run = move || runtime::run(&plan, options, &mut killer).unwrap();
            let finished = std::thread::spawn(run).join().unwrap();
            let failure = finished.failure.unwrap();
            assert!(
                failure.starts_with(place) && failure.contains("SIGKILL"),
                "{runtime}: {failure}"
            );
            assert!(!finished.run.is_complete());
            assert_nothing_is_left(&finished.run);
        }
    }
}
