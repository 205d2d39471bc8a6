//! Takes one sandbox from its start to its end, in lock-step with the agent.

mod job;

use std::{
    collections::BTreeSet, os::unix::process::ExitStatusExt, process::ExitStatus, sync::Arc,
    thread, time::Duration,
};

use anyhow::{Context, Result};
use observatory_common::{
    guard::TIME_TO_DIE,
    protocol::{Answer, GREETING_ID, Program, Request, Stream, Task},
};
use observatory_core::{
    files::{Record, Trailer},
    footprint::Run,
    model::{Gap, GapKind, GuestResult, Phase, SandboxId, StepResult, Text},
};
use rustix::rand::{GetRandomFlags, getrandom};

use self::job::Adoption;
use super::{
    Engine, Hooks, Launch, Plan, RunDir,
    guard::Guard,
    oci,
    output::Printable,
    process::{Deadline, Fault, Process},
    task,
};
use crate::{
    gates,
    run::{leak, scenario::Step, sweep},
    session::{Options, Session},
};

/// Our own work between two steps takes moments. If we are held up there for this long, the guard
/// stops the sandbox, in which an earlier step may have left processes.
const TIME_BETWEEN_STEPS: Duration = Duration::from_secs(60);

/// The time-out of a user's own command, and of the sweep, which may well take longer than other steps.
const JOB_PATIENCE: Duration = Duration::from_secs(600);

/// A run that was recorded, whether or not its sandbox did all that it was asked.
pub struct Finished {
    pub run: Run,
    /// Why it did not. The run then has a gap that says the same.
    pub failure: Option<Text>,
    /// Which calls of a sweep were left out, hung or were killed.
    pub warnings: Vec<String>,
    last_output: Vec<Text>,
}

impl Finished {
    /// What a sandbox that failed printed last, if it had run a command. That may hold secrets, so it
    /// is for the terminal, and is not in the run.
    pub fn quote_last_output(&self) -> Option<String> {
        let lines: String = self.last_output.iter().map(|line| format!("\n    {line}")).collect();
        (!lines.is_empty()).then(|| format!("its last output:{lines}"))
    }
}

/// How a sandbox's life ended.
#[derive(Default)]
struct Ending {
    failure: Option<Gap>,
    warnings: Vec<String>,
    last_output: Vec<Text>,
    /// The runtime's exit status.
    status: Option<u8>,
}

/// Makes one run. An error means that no sandbox was started, or that the recorder failed; a
/// sandbox that fails is a [`Finished`] run.
pub fn run(plan: &Plan, mut options: Options, hooks: &mut dyn Hooks) -> Result<Finished> {
    let Plan { runtime, scenario, settings } = plan;
    plan.check()?;
    let driver = runtime.driver();
    let engine = driver.find(settings)?;
    let run_dir = RunDir::new()?;
    let Launch { command, settings: mut shape, transport, patience } =
        driver.prepare(&engine, plan, &run_dir)?;
    if !runtime.is_microvm() {
        oci::edit_spec(&run_dir, |spec| hooks.edit_spec(spec, &run_dir))?;
    }
    let mut command = hooks.wrap(command, &run_dir)?;
    let _adoption =
        plan.own_process().map(|_| Adoption::begin(&mut command, plan, &run_dir)).transpose()?;
    let patience = plan.timeout_or(patience);
    let tasks = task::of_steps(plan, patience)?;
    let guard = Guard::start(&run_dir)?;
    shape.extend(settings.flags.iter().map(|flag| flag.as_str().into()));
    shape.extend(plan.openings().into_iter().map(Text::from));

    let process = &scenario.process;
    shape.extend(process.user.iter().map(|user| format!("user={user}").into()));
    for (key, changed) in [("cap_add", &process.cap_add), ("cap_drop", &process.cap_drop)] {
        shape.extend(changed.iter().map(|it| format!("{key}={}", it.name()).into()));
    }

    options.target = runtime.to_string().into();
    options.scenario = Some(scenario.name.clone());
    let session = Arc::new(Session::start(options)?);
    let sandbox = session.open_sandbox(runtime.into(), engine.version.clone(), shape)?;
    if let Some(image) = &scenario.image {
        session.amend_sandbox(sandbox, |sandbox| sandbox.image = Some(image.as_str().into()));
    }
    hooks.started(&session);
    hooks.progress(Phase::Setup, None);

    let spawn = |command: &mut _| session.spawn_in(sandbox, command);
    let Ending { failure, warnings, last_output, status } =
        match Process::start(command, transport, guard, spawn) {
            Ok(process) => {
                let place = "in set-up".to_owned();
                Lifecycle {
                    plan,
                    session: &session,
                    sandbox,
                    hooks,
                    process,
                    patience,
                    place,
                    has_run_command: false,
                    is_relaying: false,
                    warnings: Vec::new(),
                    adopted: BTreeSet::new(),
                    job_status: None,
                }
                .complete(&engine, &tasks, &run_dir)
            }
            Err(error) => {
                let why = format!("cannot start {}: {error}", engine.program.display());
                Ending { failure: Some(Gap::new(GapKind::Failed, why)), ..Ending::default() }
            }
        };
    failure.iter().cloned().map(Record::Gap).for_each(|gap| session.note(gap));
    let run = session.finish(status).context("the recorder failed")?;
    Ok(Finished { run, failure: failure.map(|gap| gap.why), warnings, last_output })
}

struct Lifecycle<'a> {
    pub plan: &'a Plan,
    pub session: &'a Session,
    pub sandbox: SandboxId,
    pub hooks: &'a mut dyn Hooks,
    pub process: Process,
    pub patience: Duration,
    /// How far the run has come, for a failure's message.
    pub place: String,
    /// The container's own process, until it has been waited for.
    pub adopted: BTreeSet<u32>,
    /// How that process ended.
    pub job_status: Option<ExitStatus>,
    has_run_command: bool,
    is_relaying: bool,
    warnings: Vec<String>,
}

impl Lifecycle<'_> {
    /// No task is left, whether or not the sandbox fails.
    fn complete(mut self, engine: &Engine, tasks: &[Task], run_dir: &RunDir) -> Ending {
        let mut last_output = Vec::new();
        let result = match self.plan.own_process() {
            Some((step, words)) => self.own_process(engine, run_dir, step, &words[0]),
            None => self.all_phases(tasks),
        };
        let failure = result.err().map(|fault| {
            let mut why = format!("{}: {fault}", self.place);
            self.stop(run_dir);
            match self.process.last_words() {
                lines if lines.is_empty() || matches!(fault, Fault::Interrupted(_)) => {}
                // A job's own output was passed on as it came.
                _ if self.is_relaying => {}
                lines if self.has_run_command => last_output = lines,
                lines => {
                    let start = if lines.len() == 1 { ' ' } else { '\n' };
                    let lines: Vec<&str> = lines.iter().map(Text::as_str).collect();
                    why += &format!("; its last output:{start}{}", lines.join("\n"));
                }
            }
            Gap::new(GapKind::Failed, why)
        });
        if failure.is_none() {
            for line in self.process.last_words() {
                log::info!("{} said: {line}", self.plan.runtime);
            }
        }
        self.reap_adopted(None);
        let status = self.job_status.or(self.process.status()).map(Trailer::shell_status);
        Ending { failure, warnings: self.warnings, last_output, status }
    }

    fn all_phases(&mut self, tasks: &[Task]) -> Result<(), Fault> {
        if self.answer_to(GREETING_ID, self.patience)? != Answer::Ready {
            return Err(Fault::OutOfTurn);
        }
        // Checks that requests reach the agent, while a failure still counts as one of set-up.
        self.order(Task::Ping)?;
        // A guest may live for only a few milliseconds once its steps begin.
        gates::wait_for(&self.session.live(), self.sandbox);

        for (index, (step, task)) in self.plan.scenario.steps.iter().zip(tasks).enumerate() {
            self.enter(Phase::Workload, Some(&step.name));
            let result = self.step(index, step, task);
            self.note_step(&step.name, &result);
            result?;
        }
        self.enter(Phase::Workload, None);
        self.hooks.inspect(self.session, None)?;
        self.order(Task::EndDescendants)?;

        self.enter(Phase::Teardown, None);
        self.process.send(&Request { id: fastrand::u64(..), task: Task::Exit });
        let deadline = self.process.allow(self.patience);
        let status = self.process.wait(deadline)?;
        if !status.success() {
            return Err(Fault::Ended(status));
        }
        self.wait_for_last_task(deadline)
    }

    pub(super) fn note_step(&self, name: &Text, result: &Result<(), Fault>) {
        let error = result.as_ref().err().map(|fault| fault.to_string().into());
        self.session.note(Record::Step(StepResult {
            at: self.session.now(),
            name: name.clone(),
            error,
        }));
    }

    pub(super) fn wait_for_last_task(&self, deadline: Deadline) -> Result<(), Fault> {
        while self.session.alive() > 0 {
            deadline.check()?;
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase, step: Option<&str>) {
        self.session.mark(self.sandbox, phase, step);
        self.hooks.progress(phase, step);
        self.place = step.map_or_else(|| format!("in {phase}"), |step| format!("in step {step}"));
    }

    fn step(&mut self, index: usize, step: &Step, task: &Task) -> Result<(), Fault> {
        // A microVM has its tasks on its disk.
        let sent = if self.plan.runtime.is_microvm() { Task::Stored(index) } else { task.clone() };
        match task {
            Task::Run(program) => self.run_program(program, sent),
            Task::Probe { .. } => {
                let Answer::Probe(result) = self.ask(sent)? else { return Err(Fault::OutOfTurn) };
                self.session.note(Record::Probe(GuestResult::of(&step.name, &result)));
                Ok(())
            }
            Task::Leaks => {
                let Answer::Leaks(readings) = self.ask(sent)? else {
                    return Err(Fault::OutOfTurn);
                };
                let context = leak::Context {
                    own_kernel: self.plan.runtime.is_microvm(),
                    keep_values: self.plan.settings.keep_leaked_values,
                };
                for leak in leak::judge(&readings, context) {
                    self.session.note(Record::Leak(leak));
                }
                Ok(())
            }
            Task::Sweep { groups, .. } => {
                // It sets out to be denied, thousands of times.
                self.session.handle().control.ignore_denials(true);
                let answer = self.ask_within(sent, self.plan.timeout_or(JOB_PATIENCE));
                self.session.handle().control.ignore_denials(false);
                let Answer::Swept(lost) = answer? else {
                    return Err(Fault::OutOfTurn);
                };
                self.warnings.extend(sweep::shortfalls(groups, &lost));
                Ok(())
            }
            _ => self.order(sent),
        }
    }

    fn run_program(&mut self, program: &Program, task: Task) -> Result<(), Fault> {
        let (id, name) = (random_id()?, program.words.first().cloned().unwrap_or_default());
        let deadline = self.begin_job();
        self.process.send(&Request { id, task });
        let (mut output, mut errors) = (Printable::default(), Printable::default());
        let status = loop {
            match self.answer_by(id, deadline)? {
                Answer::Output { stream, bytes } => {
                    let text = if stream == Stream::Output { &mut output } else { &mut errors };
                    let text = text.push(bytes.chars().filter_map(|c| u8::try_from(c).ok()));
                    self.show(stream, &text);
                    // `receive` checks the deadline only when no frame is ready, as is rare in a flood.
                    deadline.check()?;
                }
                Answer::Exited(status) => break ExitStatus::from_raw(status),
                _ => return Err(Fault::OutOfTurn),
            }
        };
        self.process.allow(TIME_BETWEEN_STEPS);
        self.show(Stream::Output, &output.finish());
        self.show(Stream::Errors, &errors.finish());
        self.end_job(&name, status)
    }

    /// Starts the time-out of a command.
    pub(super) fn begin_job(&mut self) -> Deadline {
        self.has_run_command = true;
        if !self.plan.scenario.is_job() {
            return self.process.allow(self.patience);
        }
        let patience = self.plan.timeout_or(JOB_PATIENCE);
        self.hooks.job_started(patience);
        self.process.allow(patience)
    }

    pub(super) fn end_job(&mut self, name: &str, status: ExitStatus) -> Result<(), Fault> {
        if self.plan.scenario.is_job() {
            self.hooks.job_ended(status);
        }
        match status.success() {
            true => Ok(()),
            false => Err(Fault::Guest(format!("{name} ended with {status}").into())),
        }
    }

    pub(super) fn show(&mut self, stream: Stream, text: &str) {
        if !text.is_empty() && !self.hooks.output(stream, text) {
            self.process.remember(text);
        }
    }

    fn order(&mut self, task: Task) -> Result<(), Fault> {
        if self.ask(task)? == Answer::Done { Ok(()) } else { Err(Fault::OutOfTurn) }
    }

    fn ask(&mut self, task: Task) -> Result<Answer, Fault> {
        self.ask_within(task, self.patience)
    }

    fn ask_within(&mut self, task: Task, patience: Duration) -> Result<Answer, Fault> {
        let id = random_id()?;
        self.process.send(&Request { id, task });
        self.answer_to(id, patience)
    }

    fn answer_to(&mut self, id: u64, patience: Duration) -> Result<Answer, Fault> {
        let answer = self.answer_by(id, self.process.allow(patience))?;
        self.process.allow(TIME_BETWEEN_STEPS);
        Ok(answer)
    }

    fn answer_by(&mut self, id: u64, deadline: Deadline) -> Result<Answer, Fault> {
        let reply = self.process.receive(deadline)?;
        match reply.answer {
            _ if reply.id != id => Err(Fault::OutOfTurn),
            Answer::Failed(why) => {
                Err(Fault::Guest(why.chars().take(300).collect::<String>().into()))
            }
            answer => Ok(answer),
        }
    }

    fn stop(&self, run_dir: &RunDir) {
        let deadline = Deadline::after(TIME_TO_DIE);
        while self.session.alive() > 0 || self.process.status().is_none() {
            if deadline.has_passed() {
                log::warn!("{} tasks of the sandbox have not ended", self.session.alive());
                return;
            }
            self.process.kill();
            run_dir.ledger().kill_members();
            self.reap_adopted(None);
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// From the kernel: a guest that has seen earlier ids could predict a seeded generator's next.
fn random_id() -> Result<u64> {
    let mut bytes = [0; 8];
    // A read this short is never cut.
    getrandom(&mut bytes, GetRandomFlags::empty()).context("getrandom failed")?;
    Ok(u64::from_ne_bytes(bytes))
}
