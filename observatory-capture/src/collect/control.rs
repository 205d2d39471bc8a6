//! What the host tells the running kernel programs: whom to follow, and which phase it is.

use std::{
    io,
    path::Path,
    process::{Child, Command},
    sync::{Arc, Mutex, MutexGuard, OnceLock, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result};
use aya::maps::{self, MapData};
use observatory_common::kernel::{
    Discovery, Epoch, Found, Identity, Name, PhaseCode, RoleId, Shared, StateFolder, WordHash,
    container_key,
};
use observatory_core::model::{Phase, SandboxId};

use super::{focus::Focus, running::RunningTasks};
use crate::{
    bpf::{Clock, Programs, Scope, SharedMemory, slot},
    rules,
    sync::lock,
};

/// A sandbox's anchor is the pid of the process that started its guest. This value says that the
/// guest has started, but that we do not know its process.
const UNKNOWN_ANCHOR: u32 = u32::MAX;

/// Steers the kernel programs. Any thread may use it.
pub(crate) struct Control {
    shared: Arc<SharedMemory>,
    running: Option<Mutex<RunningTasks>>,
    /// Under `--next`, the sandbox that turned out to be the awaited one.
    chosen: OnceLock<SandboxId>,
    /// Held while a command is being started, since the kernel has room to expect only one.
    spawning: Mutex<()>,
}

impl Control {
    /// No program may be attached yet.
    pub(super) fn new(
        programs: &mut Programs,
        scope: &Scope,
        shared: Arc<SharedMemory>,
    ) -> Result<Self> {
        if scope.joins_commands {
            let mut words: maps::HashMap<MapData, u64, u32> = programs.map("WORDS")?;
            for (word, meaning) in rules::words() {
                words.insert(WordHash::of(word.as_bytes()).0, meaning.0, 0)?;
            }
        }
        let running = scope.attaches.then(|| RunningTasks::new(programs)).transpose()?;
        let running = running.map(Mutex::new);
        Ok(Self { shared, running, chosen: OnceLock::new(), spawning: Mutex::default() })
    }

    /// How many followed tasks still live.
    pub(crate) fn alive(&self) -> u64 {
        match self.focus() {
            Focus::All => self.shared.sandboxes().map(|(_, state)| u64::from(state.alive())).sum(),
            Focus::Waiting => 0,
            Focus::On(id) => self.shared.state(id).alive().into(),
        }
    }

    /// Whether this sandbox, which must not have ended, has started its guest.
    pub(crate) fn has_started_guest(&self, id: SandboxId) -> bool {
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
    pub(crate) fn set_guest_started(&self, sandbox: SandboxId) {
        let anchor = &self.shared.state(sandbox).anchor;
        let _ = anchor.compare_exchange(0, UNKNOWN_ANCHOR, SeqCst, SeqCst);
        self.shared.has_started_guest.store(1, SeqCst);
    }

    /// A new sandbox, which lasts as long as the run unless it is [released](Self::release_sandbox).
    /// If it is `marked`, only [`mark`](Self::mark) changes its phase.
    pub(crate) fn open_sandbox(&self, marked: bool) -> Result<SandboxId> {
        let slots = Shared::SANDBOX_SLOTS;
        let id = (0..slots).find_map(|_| self.shared.try_open_sandbox(Clock::kernel_time()));
        let id = SandboxId(id.with_context(|| {
            format!("one recorder can follow {} sandboxes at a time; watch fewer", slots - 1)
        })?);
        self.shared.state(id).host_sets_epoch.store(marked.into(), SeqCst);
        self.shared.state(id).kept_open.store(1, SeqCst);
        Ok(id)
    }

    /// Says where a sandbox that was found running is. `is_plain` is whether no runtime made it.
    pub(crate) fn nest(&self, id: SandboxId, parent: Option<SandboxId>, is_plain: bool) {
        self.shared.nest(slot(id), parent.map_or(0, slot), is_plain);
    }

    pub(crate) fn ignore_denials(&self, ignores: bool) {
        self.shared.ignores_denials.store(ignores.into(), SeqCst);
    }

    /// We will put no more tasks in this sandbox, so it may end with the last that it has.
    pub(crate) fn release_sandbox(&self, id: SandboxId) {
        self.shared.state(id).kept_open.store(0, SeqCst);
    }

    /// Follows runtimes that no followed task has started. The scope must have `joins_commands`.
    pub(crate) fn discover(&self, discovery: Discovery) {
        self.shared.discovery.store(discovery.0, SeqCst);
    }

    /// Lets the commands that this user gives for a running container find its sandbox.
    /// `start` is the role in which those commands start.
    pub(crate) fn set_container(
        &self,
        sandbox: SandboxId,
        start: RoleId,
        id: &str,
        folder: StateFolder,
        owner: u32,
    ) {
        let state = self.shared.state(sandbox);
        state.owner.store(owner, SeqCst);
        state.state_folder.store(folder.0, SeqCst);
        state.container.store(container_key(WordHash::of(id.as_bytes()), start), SeqCst);
    }

    /// Takes back a sandbox that we opened, if no task has ever joined it. Returns whether it did.
    pub(crate) fn discard_if_unused(&self, id: SandboxId) -> bool {
        let is_unused = self.shared.state(id).joined.load(SeqCst) == 0;
        if is_unused {
            self.shared.free(id);
        }
        is_unused
    }

    /// Every call that enters after this returns is counted under the new phase and step.
    pub(crate) fn mark(&self, sandbox: SandboxId, phase: Phase, step: u16) {
        let phase = match phase {
            Phase::Setup => PhaseCode::SETUP,
            Phase::Workload => PhaseCode::WORKLOAD,
            Phase::Teardown => PhaseCode::TEARDOWN,
        };
        self.shared.state(sandbox).epoch.store(Epoch::new(phase, step).0, SeqCst);
    }

    /// The workload of a marked sandbox now begins and ends as its rules say, and is this step.
    pub(crate) fn leave_phases_to_rules(&self, sandbox: SandboxId, step: u16) {
        self.shared.state(sandbox).workload_step.store(step.into(), SeqCst);
        self.shared.state(sandbox).host_sets_epoch.store(0, SeqCst);
    }

    /// Starts a command. The kernel enrols it as it is created, and counts from its `execve` on.
    pub(crate) fn spawn(&self, identity: Identity, command: &mut Command) -> io::Result<Child> {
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
    pub(crate) fn enrol(&self, threads: &[(u32, Found)]) -> Result<usize> {
        self.running()?.enrol(&self.shared, threads)
    }

    /// Follows every task in this cgroup, or that joins it, from its next syscall on. A later call
    /// replaces the cgroup.
    pub(crate) fn adopt(&self, cgroup: &Path, identity: Identity) -> Result<()> {
        self.running()?.adopt(&self.shared, cgroup, identity)
    }

    /// Records the next sandbox that a program of this name starts. Call it once.
    pub(crate) fn await_program(&self, name: Name) {
        self.shared.awaited.store(&name);
        self.shared.awaiting.store(1, SeqCst);
    }

    pub(crate) fn focus(&self) -> Focus {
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
