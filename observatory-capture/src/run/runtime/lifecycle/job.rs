//! Runs a job as its container's own process, with the commands that an engine gives a runtime.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{Read, Seek},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl::set_child_subreaper,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use observatory_common::protocol::Stream;
use observatory_core::{
    footprint::{Run, Thread},
    model::{Phase, Text},
};

use super::{Lifecycle, TIME_BETWEEN_STEPS};
use crate::run::runtime::{
    Engine, Plan, RunDir, oci,
    output::Printable,
    process::{Deadline, Fault, detach},
};
use crate::{gates, run::scenario::Runtime};

/// While this lives, the processes that `create` leaves behind become our children.
pub(super) struct Adoption;

impl Adoption {
    /// Also gives `create` the job's input, which its container inherits.
    pub(super) fn begin(create: &mut Command, plan: &Plan, run_dir: &RunDir) -> Result<Self> {
        create.stdin(Stdio::null());
        if let Some(input) = &plan.scenario.process.input {
            fs::write(run_dir.path("input"), input).context("cannot keep a copy of the input")?;
            create.stdin(File::open(run_dir.path("input"))?);
        }
        set_child_subreaper(true).context("cannot wait for the container's process")?;
        Ok(Self)
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        let _ = set_child_subreaper(false);
    }
}

fn reap(pid: u32) -> Option<ExitStatus> {
    match waitpid(Pid::from_raw(pid.cast_signed()), Some(WaitPidFlag::WNOHANG)) {
        Ok(WaitStatus::Exited(_, code)) => Some(ExitStatus::from_raw(code << 8)),
        Ok(WaitStatus::Signaled(_, signal, _)) => Some(ExitStatus::from_raw(signal as i32)),
        _ => None,
    }
}

impl Lifecycle<'_> {
    pub(super) fn own_process(
        &mut self,
        engine: &Engine,
        run_dir: &RunDir,
        step: &Text,
        name: &str,
    ) -> Result<(), Fault> {
        let created = self.process.wait(self.process.allow(self.patience))?;
        if !created.success() {
            return Err(Fault::Ended(created));
        }
        let pid = fs::read_to_string(run_dir.path(oci::PID_FILE))
            .ok()
            .and_then(|it| it.trim().parse().ok());
        let pid: u32 = pid.context("the runtime did not name the container's process")?;
        self.adopted.insert(pid);
        let waiting = (self.plan.runtime == Runtime::Runc).then_some(pid);
        if let Some(pid) = waiting {
            gates::of_waiting(self.sandbox, "guest".into(), pid)
                .into_iter()
                .for_each(|it| self.session.note(it));
        }
        self.hooks.inspect(self.session, waiting)?;

        self.session.await_guest(self.sandbox, step);
        let mut start = oci::command(engine, self.plan, run_dir, "start");
        let deadline = self.begin_job();
        self.control(start.arg(run_dir.name()), Phase::Setup, deadline)?;
        self.hooks.progress(Phase::Workload, Some(step));
        self.place = format!("in step {step}");
        let ended = self.relay(pid, deadline).and_then(|status| self.end_job(name, status));
        self.note_step(step, &ended);
        ended?;

        self.hooks.progress(Phase::Teardown, None);
        self.place = "in teardown".into();
        let deadline = self.process.allow(self.patience);
        self.control(
            oci::command(engine, self.plan, run_dir, "delete").args(["--force", run_dir.name()]),
            Phase::Teardown,
            deadline,
        )?;
        self.wait_for_last_task(deadline)
    }

    /// Passes the job's output on until it has ended.
    fn relay(&mut self, pid: u32, deadline: Deadline) -> Result<ExitStatus, Fault> {
        let (mut texts, mut status) = ([Printable::default(), Printable::default()], None);
        let streams = [Stream::Output, Stream::Errors];
        self.is_relaying = true;
        let status = loop {
            status = status.or_else(|| reap(pid));
            let bytes = self.process.read_raw();
            if let Some(status) = status.filter(|_| bytes.iter().all(Vec::is_empty)) {
                break status;
            }
            for ((stream, text), bytes) in streams.into_iter().zip(&mut texts).zip(bytes) {
                self.show(stream, &text.push(bytes));
            }
            deadline.check()?;
        };
        self.adopted.remove(&pid);
        self.is_relaying = false;
        self.process.allow(TIME_BETWEEN_STEPS);
        streams.into_iter().zip(texts).for_each(|(stream, text)| self.show(stream, &text.finish()));
        self.job_status = Some(status);
        Ok(status)
    }

    /// Runs one more command of the runtime, in the sandbox's recording.
    fn control(
        &mut self,
        command: &mut Command,
        phase: Phase,
        deadline: Deadline,
    ) -> Result<(), Fault> {
        let mut start = || {
            let said = tempfile::tempfile()?;
            command.stdin(Stdio::null()).stdout(said.try_clone()?).stderr(said.try_clone()?);
            // SAFETY: `detach` makes only syscalls, which is safe between fork and exec.
            unsafe { command.pre_exec(detach) };
            let child = match phase {
                Phase::Setup => self.session.spawn_to_set_up(self.sandbox, command),
                _ => self.session.spawn_in(self.sandbox, command),
            };
            anyhow::Ok((child?, said))
        };
        let (mut child, mut said) = start().context("cannot run the runtime")?;
        let status = loop {
            if phase == Phase::Teardown {
                // The runtime waits until its helpers are gone.
                self.reap_adopted(Some(child.id()));
            }
            match (child.try_wait().context("cannot wait for the runtime")?, deadline.check()) {
                (Some(status), _) => break status,
                (None, Ok(())) => thread::sleep(Duration::from_millis(1)),
                (None, Err(fault)) => {
                    let _ = child.kill().and_then(|()| child.wait());
                    return Err(fault);
                }
            }
        };
        let mut text = Vec::new();
        let _ = said.rewind().and_then(|()| said.take(8192).read_to_end(&mut text));
        self.process.remember(&String::from_utf8_lossy(&text));
        if status.success() { Ok(()) } else { Err(Fault::Ended(status)) }
    }

    /// Waits for those of our adopted children that have ended. `spare` is a child that is waited for elsewhere.
    pub(super) fn reap_adopted(&self, spare: Option<u32>) {
        let own = self.process.pid().as_raw().cast_unsigned();
        // The container may have left any of the runtime's processes to us, but none of the guest's.
        let is_runtimes =
            |run: &Run, it: &Thread| it.pid != own && !run.traits(it.sandbox, &it.role).untrusted;
        let left = self.session.live().read(|run| {
            BTreeSet::from_iter(
                run.tree.threads().filter(|it| is_runtimes(run, it)).map(|it| it.pid),
            )
        });
        left.union(&self.adopted).filter(|&&pid| Some(pid) != spare).for_each(|&pid| _ = reap(pid));
    }
}
