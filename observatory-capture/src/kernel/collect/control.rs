//! What the host tells the running kernel programs: whom to follow, and which phase it is.

use std::{
    io,
    os::fd::OwnedFd,
    path::Path,
    process::{Child, Command},
    sync::{
        Mutex, MutexGuard, OnceLock,
        atomic::Ordering::SeqCst,
        mpsc::{self, Receiver, SyncSender},
    },
};

use anyhow::{Context, Result};
use aya::maps::{self, MapData, RingBuf};
use observatory_common::kernel::{
    Discovery, Epoch, Found, Identity, Name, PhaseCode, RoleId, Shared, StateFolder, WordHash,
    container_key,
};
use observatory_core::{
    files::recording::Record,
    model::{Phase, Sandbox, SandboxId, text::Text},
};

use super::{
    clock::Clock,
    descriptions::Descriptions,
    focus::Focus,
    launch::Launch,
    load::{bpf::KprobeSource, memory::Pod, programs::Programs},
    names::EventNames,
    running::RunningTasks,
    scope::Scope,
    shared::SharedMemory,
};
use crate::{
    rules::{self, Rules},
    sync::lock,
};

/// A sandbox's anchor is the pid of the process that started its guest. This value says that the
/// guest has started, but that we do not know its process.
const UNKNOWN_ANCHOR: u32 = u32::MAX;
/// Past this many, a sandbox keeps only the name that its command line gives it.
const QUEUED_LAUNCHES: usize = 4096;

/// Shared by the collector's thread and whoever drives the sandbox.
pub struct Control {
    pub rules: Rules,
    pub(crate) descriptions: Descriptions,
    pub(super) shared: SharedMemory,
    pub(super) names: EventNames,
    pub(super) clock: Clock,
    pub(super) traces: Option<Mutex<RingBuf<MapData>>>,
    /// What a stream attaches to the kernel functions that it names.
    pub(super) function_program: Option<OwnedFd>,
    running: Option<Mutex<RunningTasks>>,
    /// Under `--next`, the sandbox that turned out to be the awaited one.
    chosen: OnceLock<SandboxId>,
    launches: OnceLock<SyncSender<Launch>>,
    program_numbers: Mutex<maps::HashMap<MapData, Pod<Name>, u32>>,
    /// Step N is at index N - 1.
    steps: Mutex<Vec<Text>>,
    /// Held while a command is being started, since the kernel has room to expect only one.
    spawning: Mutex<()>,
}

impl Control {
    /// No program may be attached yet.
    pub(super) fn new(
        programs: &mut Programs,
        scope: &Scope,
        rules: Rules,
        names: EventNames,
    ) -> Result<Self> {
        if scope.joins_commands {
            let mut words: maps::HashMap<MapData, u64, u32> = programs.map("WORDS")?;
            for (word, meaning) in rules::words() {
                words.insert(WordHash::of(word.as_bytes()).0, meaning.0, 0)?;
            }
        }
        Ok(Self {
            launches: OnceLock::new(),
            shared: SharedMemory::new(programs, &rules)?,
            rules,
            names,
            clock: Clock::start(),
            traces: scope.traceable.then(|| programs.map("TRACES").map(Mutex::new)).transpose()?,
            running: scope
                .attaches
                .then(|| RunningTasks::new(programs).map(Mutex::new))
                .transpose()?,
            function_program: (scope.traceable && KprobeSource::find().is_some())
                .then(|| programs.kprobe("function_entry"))
                .transpose()?,
            chosen: OnceLock::new(),
            descriptions: Descriptions::default(),
            program_numbers: Mutex::new(programs.map("PROGRAMS")?),
            steps: Mutex::default(),
            spawning: Mutex::default(),
        })
    }

    /// How many followed tasks still live.
    pub fn alive(&self) -> u64 {
        match self.focus() {
            Focus::All => self.shared.sandboxes().map(|(_, state)| u64::from(state.alive())).sum(),
            Focus::Waiting => 0,
            Focus::On(id) => self.shared.state(id).alive().into(),
        }
    }

    /// Whether this sandbox, which must not have ended, has started its guest.
    pub fn has_started_guest(&self, id: SandboxId) -> bool {
        self.shared.state(id).anchor.load(SeqCst) != 0
    }

    /// Whether any sandbox of the recording has started its guest.
    pub(crate) fn has_started_any_guest(&self) -> bool {
        match self.focus() {
            Focus::On(id) => self.has_started_guest(id),
            _ => self.shared.has_started_guest.load(SeqCst) != 0,
        }
    }

    /// Says that a sandbox which was found running has started its guest.
    pub fn set_guest_started(&self, sandbox: SandboxId) {
        let anchor = &self.shared.state(sandbox).anchor;
        let _ = anchor.compare_exchange(0, UNKNOWN_ANCHOR, SeqCst, SeqCst);
        self.shared.has_started_guest.store(1, SeqCst);
    }

    /// A new sandbox, which lasts as long as the run unless it is [released](Self::release_sandbox).
    /// If it is `marked`, only [`mark`](Self::mark) changes its phase.
    pub fn open_sandbox(&self, marked: bool) -> Result<SandboxId> {
        let slots = Shared::SANDBOX_SLOTS;
        let id = (0..slots).find_map(|_| self.shared.try_open_sandbox(Clock::kernel_time()));
        let id = SandboxId(id.with_context(|| {
            format!("one recorder can follow {} sandboxes at a time; watch fewer", slots - 1)
        })?);
        self.shared.state(id).host_sets_epoch.store(marked.into(), SeqCst);
        self.shared.state(id).kept_open.store(1, SeqCst);
        Ok(id)
    }

    /// We will put no more tasks in this sandbox, so it may end with the last that it has.
    pub(crate) fn release_sandbox(&self, id: SandboxId) {
        self.shared.state(id).kept_open.store(0, SeqCst);
    }

    /// Completes a new sandbox's description, and returns the record that says it.
    pub(crate) fn describe(&self, sandbox: Sandbox) -> Record {
        let opened_at = self.shared.state(sandbox.id).opened_at.load(SeqCst);
        let (roles, started) = (self.rules.traits(&sandbox.runtime), self.clock.at(opened_at));
        let sandbox = Sandbox { roles: Some(roles), started: Some(started), ..sandbox };
        self.descriptions.insert(sandbox.clone());
        Record::Sandbox(sandbox)
    }

    /// As [`describe`](Self::describe), for a sandbox that may turn out to have no tasks.
    pub(crate) fn describe_later(&self, sandbox: Sandbox) {
        self.descriptions.withhold(sandbox.id);
        self.describe(sandbox);
    }

    /// Every launch from now on. Call it once.
    pub(crate) fn launches(&self) -> Receiver<Launch> {
        let (sender, receiver) = mpsc::sync_channel(QUEUED_LAUNCHES);
        let _ = self.launches.set(sender);
        receiver
    }

    pub(super) fn pass_on(&self, launch: Launch) {
        let _ = self.launches.get().map(|sender| sender.try_send(launch));
    }

    /// Follows runtimes that no followed task has started. The scope must have `joins_commands`.
    pub(crate) fn discover(&self, discovery: Discovery) {
        self.shared.discovery.store(discovery.0, SeqCst);
    }

    /// Lets the commands that this user gives for a running container find its sandbox.
    pub(crate) fn set_container(
        &self,
        sandbox: SandboxId,
        runtime: &str,
        id: &str,
        folder: StateFolder,
        owner: u32,
    ) {
        let (Some(start), state) = (self.rules.start(runtime, 0), self.shared.state(sandbox))
        else {
            return;
        };
        state.owner.store(owner, SeqCst);
        state.state_folder.store(folder.0, SeqCst);
        state.container.store(container_key(WordHash::of(id.as_bytes()), start.role), SeqCst);
    }

    /// Takes back a sandbox that we opened, if no task has ever joined it. Returns whether it did.
    pub(crate) fn discard_if_unused(&self, id: SandboxId) -> bool {
        let is_unused = self.shared.state(id).joined.load(SeqCst) == 0;
        if is_unused {
            self.descriptions.take_withheld(id);
            self.descriptions.forget(id);
            self.shared.free(id);
        }
        is_unused
    }

    /// Every call that enters after this returns is counted under the new phase and step.
    pub fn mark(&self, sandbox: SandboxId, phase: Phase, step: Option<&str>) {
        let phase = match phase {
            Phase::Setup => PhaseCode::SETUP,
            Phase::Workload => PhaseCode::WORKLOAD,
            Phase::Teardown => PhaseCode::TEARDOWN,
        };
        let step = step.map_or(0, |name| {
            let mut steps = lock(&self.steps);
            steps.push(name.into());
            // Scenarios are far shorter than this; past it, a step would only lose its name.
            u16::try_from(steps.len()).unwrap_or(0)
        });
        self.shared.state(sandbox).epoch.store(Epoch::new(phase, step).0, SeqCst);
    }

    pub(super) fn step(&self, id: u16) -> Option<Text> {
        let index = usize::from(id).checked_sub(1)?;
        lock(&self.steps).get(index).cloned()
    }

    /// The role of a plain program, allotted as the kernel programs allot it.
    pub fn program_role(&self, name: Name) -> RoleId {
        const UNLESS_PRESENT: u64 = 1;
        let mut numbers = lock(&self.program_numbers);
        // Looked for in our own memory, since a map operation can make the kernel skip our programs.
        let given = self.shared.last_program.load(SeqCst).min(Shared::MAX_PROGRAMS);
        if let Some(number) = (1..=given).find(|&number| self.shared.program(number).load() == name)
        {
            return RoleId::of_program(number);
        }
        let number = self.shared.last_program.fetch_add(1, SeqCst) + 1;
        if number <= Shared::MAX_PROGRAMS {
            self.shared.program(number).store(&name);
            let _ = numbers.insert(Pod(name), number, UNLESS_PRESENT);
        }
        numbers.get(&Pod(name), 0).map_or(RoleId::ANY_PROGRAM, RoleId::of_program)
    }

    /// Starts a command. The kernel enrols it as it is created, and counts from its `execve` on.
    pub fn spawn(&self, identity: Identity, command: &mut Command) -> io::Result<Child> {
        let _one_at_a_time = lock(&self.spawning);
        self.shared.spawned.store(identity);
        self.shared.spawner.store(nix::unistd::gettid().as_raw().cast_unsigned(), SeqCst);
        let child = command.spawn();
        self.shared.spawner.store(0, SeqCst);
        child
    }

    fn running(&self) -> Result<MutexGuard<'_, RunningTasks>> {
        self.running.as_ref().map(lock).context("this session was not started for a running target")
    }

    /// Follows these threads and all their descendants from now on, even those that are born
    /// meanwhile. Returns how many tasks were new to us, or have had their role corrected.
    pub fn enrol(&self, threads: &[(u32, Found)]) -> Result<usize> {
        self.running()?.enrol(&self.shared, threads)
    }

    /// Follows every task in this cgroup, or that joins it, from its next syscall on. A later call
    /// replaces the cgroup.
    pub fn adopt(&self, cgroup: &Path, identity: Identity) -> Result<()> {
        self.running()?.adopt(&self.shared, cgroup, identity)
    }

    /// Records the next sandbox that a program of this name starts. Call it once.
    pub fn await_program(&self, name: Name) {
        self.shared.awaited.store(&name);
        self.shared.awaiting.store(1, SeqCst);
    }

    pub fn focus(&self) -> Focus {
        // Read before `chosen`, since `choose` sets `chosen` first and clears `awaiting` after.
        let is_waiting = self.shared.awaiting.load(SeqCst) != 0;
        match self.chosen.get() {
            Some(&id) => Focus::On(id),
            None if is_waiting => Focus::Waiting,
            None => Focus::All,
        }
    }

    pub(super) fn choose(&self, sandbox: SandboxId) {
        self.shared.state(sandbox).kept_open.store(1, SeqCst);
        let _ = self.chosen.set(sandbox);
        self.shared.awaiting.store(0, SeqCst);
    }
}
