//! One run, from the first program loaded to the trailer: a collector, a live footprint and a file.

mod file;
mod pump;
mod sink;
mod subscription;

use std::{
    collections::HashMap,
    io::{self, PipeWriter, Write},
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use observatory_common::kernel::{Identity, Traits};
use observatory_core::{
    files::{PhaseMark, Record, Trailer},
    footprint::{Live, Run},
    model::{
        Gap, GapKind, Header, Millis, Mode, Phase, PhaseSource, RunId, Sandbox, SandboxId, Text,
    },
};

use self::sink::Sink;
use crate::{
    bpf::{Btf, Scope, slot},
    collect::{Collector, Handle, History},
    gates,
    host::kernel::{self, describe_host},
    kfunc::{self, Enroller},
    rules::Rules,
    sync::{in_parallel, lock},
    trace::{TraceFilter, Tracer},
};

pub use self::{
    pump::SNAPSHOT_INTERVAL,
    subscription::{FellBehind, Subscription},
};
pub use crate::collect::{Caller, Callers, Privacy, Process};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mode: Mode,
    pub scope: Scope,
    /// Trace the kernel's functions too.
    pub kfuncs: bool,
    /// A folder of role rules to use before the built-in ones.
    pub rules: Option<PathBuf>,
    pub privacy: Privacy,
    pub output: Option<PathBuf>,
    /// Add this run to `output`, rather than replace what it holds.
    pub append: bool,
    /// Keep only sandboxes, tasks and gaps in the live run, for a caller that subscribes at the start
    /// and keeps what it needs. Rows are most of a run's memory.
    pub streams_only: bool,
    pub target: Text,
    pub scenario: Option<Text>,
}

/// Dropping it without [`finish`](Self::finish) leaves a recording that is marked as cut.
pub struct Session {
    handle: Arc<Handle>,
    enroller: Option<Enroller>,
    history: History,
    live: Live,
    sink: Arc<Sink>,
    pump: Mutex<Option<(PipeWriter, JoinHandle<()>)>>,
    /// The identity of the commands that start each marked sandbox.
    starters: Mutex<HashMap<SandboxId, Identity>>,
}

impl Session {
    pub fn start(options: Options) -> Result<Self> {
        Self::start_with(Rules::load(options.rules.as_deref())?, options)
    }

    /// For a caller that has already loaded the rules that `options` names.
    pub(crate) fn start_with(rules: Rules, options: Options) -> Result<Self> {
        let raw_btf = kernel::check()?;
        let btf = Btf::parse(&raw_btf)?;
        let (started, build) = in_parallel(
            || Collector::start(&btf, options.mode, &options.scope, rules, options.privacy),
            || gates::Build::read(&btf),
        );
        let (mut collector, mut observed) = started?;
        drop(btf);
        drop(raw_btf);
        let handle = collector.handle();
        let tracer = kfunc::Tracer::start(options.kfuncs, &collector, &mut observed);
        let (enroller, history) =
            (tracer.as_ref().map(kfunc::Tracer::enroller), collector.history());
        let live = Live::new(Run::new(Header {
            format: Header::FORMAT,
            run: RunId::random(),
            tool: env!("CARGO_PKG_VERSION").into(),
            // Times count from the clock's start, which was before the probes were attached.
            started: jiff::Timestamp::now() - Duration::from(handle.clock.now()),
            host: describe_host(),
            mode: options.mode,
            target: options.target,
            scenario: options.scenario,
            observed: observed.observed,
            unobserved: observed.unobserved,
            hooks: observed.hooks,
            attach_mode: observed.attach_mode,
        }));
        // Only now, so that a failure to start does not cost the user an earlier recording.
        let sink = Sink::start(live.clone())?;
        if options.streams_only {
            sink.leave_out_counts();
        }
        if let Some(path) = &options.output {
            sink.open(path, options.append)?;
        }

        let sink = Arc::new(sink);
        let (stop_reader, stop_writer) = io::pipe()?;
        let thread = thread::Builder::new().name("collector".into()).spawn({
            let sink = sink.clone();
            let gates = gates::Recorder::start(build, live.clone(), {
                let sink = sink.clone();
                move |record| sink.take(vec![record])
            });
            move || {
                if tracer.is_some() {
                    kfunc::Tracer::hurry();
                }
                let deliver = |records: Vec<Record>| {
                    gates.notice(&records);
                    sink.take(records);
                };
                let release = |stacks| sink.release_stacks(stacks);
                if let Err(error) =
                    pump::run(&mut collector, tracer, &stop_reader, deliver, release)
                {
                    let gap =
                        Gap::new(GapKind::LostCounts, format!("the collector failed: {error:#}"));
                    sink.take(vec![Record::Gap(gap)]);
                    sink.fail(error);
                }
            }
        })?;
        Ok(Self {
            handle,
            enroller,
            history,
            live,
            sink,
            pump: Mutex::new(Some((stop_writer, thread))),
            starters: Mutex::default(),
        })
    }

    pub(crate) fn handle(&self) -> &Arc<Handle> {
        &self.handle
    }

    /// It stays empty unless the scope names callers.
    pub fn callers(&self) -> Callers {
        self.handle.callers.clone()
    }

    pub fn now(&self) -> Millis {
        self.handle.clock.now()
    }

    pub fn live(&self) -> Live {
        self.live.clone()
    }

    /// How many followed tasks still live. Once the collector has failed, none is followed.
    pub(crate) fn alive(&self) -> u64 {
        if self.has_failed() { 0 } else { self.handle.control.alive() }
    }

    /// Whether the collector has ended unasked. [`finish`](Self::finish) says why.
    pub(crate) fn has_failed(&self) -> bool {
        lock(&self.pump).as_ref().is_some_and(|(_, thread)| thread.is_finished())
    }

    /// A sandbox whose phases the caller will [`mark`](Self::mark). It starts in set-up.
    pub(crate) fn open_sandbox(
        &self,
        runtime: &str,
        version: Option<Text>,
        settings: Vec<Text>,
    ) -> Result<SandboxId> {
        let id = self.describe_sandbox(Sandbox {
            settings,
            phases: PhaseSource::Marked,
            ..Sandbox::inferred(SandboxId::OUTSIDE, runtime.into(), version)
        })?;
        let starter = self.handle.rules.start(runtime, slot(id));
        lock(&self.starters)
            .insert(id, starter.with_context(|| format!("there are no role rules for {runtime}"))?);
        Ok(id)
    }

    /// Opens a sandbox, in set-up, as described but for its id.
    pub(crate) fn describe_sandbox(&self, sandbox: Sandbox) -> Result<SandboxId> {
        let id = self.handle.control.open_sandbox(sandbox.phases == PhaseSource::Marked)?;
        self.note(self.handle.descriptions.describe(Sandbox { id, ..sandbox }));
        self.mark(id, Phase::Setup, None);
        Ok(id)
    }

    /// Adds to what the recording says of a sandbox, unless that has ended.
    pub(crate) fn amend_sandbox(&self, id: SandboxId, change: impl FnOnce(&mut Sandbox)) {
        if let Some(record) = self.handle.descriptions.amend(id, change) {
            self.note(record);
        }
    }

    /// Streams single events. The session's scope must be `traceable`.
    pub fn trace(&self, filter: TraceFilter) -> Result<Tracer> {
        Tracer::start(self.handle.clone(), filter)
    }

    /// Starts a command of the sandbox's runtime, and follows it from its `execve` on.
    pub(crate) fn spawn_in(&self, sandbox: SandboxId, command: &mut Command) -> io::Result<Child> {
        self.spawn(self.starter(sandbox)?, command)
    }

    pub(crate) fn spawn(&self, identity: Identity, command: &mut Command) -> io::Result<Child> {
        if let Some(enroller) = &self.enroller {
            enroller.admit(command);
        }
        self.handle.control.spawn(identity, command)
    }

    /// Every call that enters after this returns is counted under the new phase and step.
    pub(crate) fn mark(&self, sandbox: SandboxId, phase: Phase, step: Option<&str>) {
        self.enter_phase(sandbox, phase, step);
        self.note(Record::Phase(PhaseMark {
            at: self.now(),
            sandbox,
            phase,
            step: step.map(Text::from),
        }));
    }

    /// From now on the runtime's rules move the sandbox on: into this step when its guest starts.
    pub(crate) fn await_guest(&self, sandbox: SandboxId, step: &str) {
        self.handle.control.leave_phases_to_rules(sandbox, self.handle.decoder.add_step(step));
    }

    /// As [`spawn_in`](Self::spawn_in), for a command all of whose calls are set-up.
    pub(crate) fn spawn_to_set_up(
        &self,
        sandbox: SandboxId,
        command: &mut Command,
    ) -> io::Result<Child> {
        self.spawn(Identity { traits: Traits::SETS_UP, ..self.starter(sandbox)? }, command)
    }

    fn starter(&self, sandbox: SandboxId) -> io::Result<Identity> {
        lock(&self.starters)
            .get(&sandbox)
            .copied()
            .ok_or_else(|| io::Error::other("the sandbox was never opened"))
    }

    /// As [`mark`](Self::mark), for a caller that writes the record itself.
    pub(crate) fn enter_phase(&self, sandbox: SandboxId, phase: Phase, step: Option<&str>) {
        let number = step.map_or(0, |name| self.handle.decoder.add_step(name));
        self.handle.control.mark(sandbox, phase, number);
        self.history.phase(None, sandbox, phase, step);
    }

    /// Adds something that the kernel cannot know, such as what the guest said.
    pub(crate) fn note(&self, record: Record) {
        self.sink.take(vec![record]);
        self.sink.settle();
    }

    /// The run so far, and then its records as they come.
    pub fn subscribe(&self) -> Result<Subscription> {
        self.sink.subscribe()
    }

    /// Starts a file that holds the run so far, and goes on with it.
    pub fn start_recording(&self, path: &Path) -> Result<()> {
        self.sink.open(path, false)
    }

    /// Whether a file is being written. A full disk ends that.
    pub fn is_recording(&self) -> bool {
        self.sink.is_recording()
    }

    pub fn stop_recording(&self) -> Result<()> {
        self.sink.close_early(self.now())
    }

    /// Stops counting, takes the last tick and detaches. Records may still be noted.
    pub(crate) fn stop(&self) {
        let Some((mut stop, thread)) = lock(&self.pump).take() else { return };
        // Closing the pipe would not do: a child between fork and exec may hold it open.
        let _ = stop.write_all(&[0]);
        if thread.join().is_err() {
            self.note(Record::Gap(Gap::new(GapKind::LostCounts, "the collector crashed")));
            self.sink.fail(anyhow!("the collector crashed; please report the message above"));
        }
        self.sink.settle();
    }

    /// Ends the run. `status` is that of the command or runtime, as a shell gives it.
    pub fn finish(&self, status: Option<u8>) -> Result<Run> {
        self.stop();
        let is_said = self.live.read(|run| run.gaps().any(|gap| gap.kind == GapKind::Interrupted));
        if self.alive() > 0 && !is_said {
            let why = "the recording ended while watched tasks still ran";
            self.note(Record::Gap(Gap {
                count: Some(self.alive()),
                ..Gap::new(GapKind::Interrupted, why)
            }));
        }
        self.sink.finish(Trailer { at: self.now(), status })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop();
    }
}
