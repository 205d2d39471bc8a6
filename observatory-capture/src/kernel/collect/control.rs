//! What the host tells the running kernel programs: whom to follow, and which phase it is.

use std::{
    collections::HashSet,
    io,
    process::{Child, Command},
    sync::{Mutex, MutexGuard, PoisonError, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, RingBuf};
use observatory_common::kernel::{
    AbiCode, Epoch, Identity, Name, PhaseCode, RoleId, SandboxState, Shared,
};
use observatory_core::model::{Abi, Phase, Role, SandboxId, names, text::Text};

use super::{
    Scope,
    attach::Attachment,
    focus::Focus,
    programs::Programs,
    surfaces::Lexicon,
    sys::{Mapping, Pod},
};
use crate::rules::Rules;

pub const ABIS: [(AbiCode, Abi); 3] =
    [(AbiCode::X86_64, Abi::X86_64), (AbiCode::I386, Abi::I386), (AbiCode::X32, Abi::X32)];

/// Shared by the collector's thread and whoever drives the sandbox.
pub struct Control {
    pub(super) shared: Mapping<Shared>,
    pub(super) attachment: Option<Attachment>,
    pub(super) traces: Option<Mutex<RingBuf<MapData>>>,
    pub(super) focus: Mutex<Focus>,
    /// The sandboxes that we opened, as opposed to those that the rules found.
    opened: Mutex<HashSet<SandboxId>>,
    pub rules: Rules,
    programs: Mutex<HashMap<MapData, Pod<Name>, u32>>,
    lexicon: Mutex<Lexicon>,
    /// Step N is at index N - 1.
    steps: Mutex<Vec<Text>>,
    /// Held while a command is being started, since the kernel has room to expect only one.
    spawning: Mutex<()>,
}

/// Where the kernel programs keep a sandbox's state.
pub fn slot(id: SandboxId) -> u16 {
    u16::try_from(id.0 % (1 << 16)).unwrap_or_default()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Control {
    /// Fills in the tables. No program may be attached yet.
    pub(super) fn new(programs: &mut Programs, scope: &Scope, rules: Rules) -> Result<Self> {
        let mapping: Mapping<Shared> = programs.mapping("SHARED", 1)?;
        // SAFETY: the mapping is ours alone until a program is attached, and zeros are a valid value.
        let shared = unsafe { &mut *mapping.as_ptr() };
        shared.rules[..rules.table().len()].copy_from_slice(rules.table());
        for (code, abi) in ABIS {
            for (number, name) in names::syscalls(abi) {
                if let Some(detail) = names::detail::on(abi, name) {
                    shared.details[Shared::detail_index(code, number)] = detail.spec();
                }
            }
        }
        let attachment = scope.attaches.then(|| Attachment::new(programs)).transpose()?;
        let traces = scope.traceable.then(|| programs.map("TRACES").map(Mutex::new)).transpose()?;
        let lexicon = Mutex::new(Lexicon::new(programs.map("STRINGS")?));
        let programs = Mutex::new(programs.map("PROGRAMS")?);
        Ok(Self {
            shared: mapping,
            rules,
            programs,
            lexicon,
            attachment,
            traces,
            focus: Mutex::new(Focus::All),
            opened: Mutex::default(),
            steps: Mutex::default(),
            spawning: Mutex::default(),
        })
    }

    pub(super) fn shared(&self) -> &Shared {
        // SAFETY: the mapping lives as long as `self`, and all that either side now changes is atomic.
        unsafe { &*self.shared.as_ptr() }
    }

    pub(super) fn lexicon(&self) -> MutexGuard<'_, Lexicon> {
        lock(&self.lexicon)
    }

    pub(super) fn sandbox(&self, id: SandboxId) -> &SandboxState {
        &self.shared().sandboxes[usize::from(slot(id))]
    }

    /// How many followed tasks still live.
    pub fn alive(&self) -> u64 {
        match self.focus() {
            Focus::All => self.shared().alive.load(SeqCst),
            Focus::Waiting => 0,
            Focus::On(id) => self.sandbox(id).alive.load(SeqCst).into(),
        }
    }

    /// Whether the rules have seen this sandbox start its guest.
    pub fn has_started_guest(&self, id: SandboxId) -> bool {
        self.sandbox(id).anchor.load(SeqCst) != 0
    }

    /// A new sandbox. If it is `marked`, only [`mark`](Self::mark) changes its phase.
    pub fn open_sandbox(&self, marked: bool) -> Result<SandboxId> {
        let id = u16::try_from(self.shared().last_sandbox.fetch_add(1, SeqCst) + 1);
        let id = SandboxId(id.context("one recording has room for 65,535 sandboxes")?.into());
        self.sandbox(id).host_sets_epoch.store(marked.into(), SeqCst);
        lock(&self.opened).insert(id);
        Ok(id)
    }

    pub(super) fn has_opened(&self, id: SandboxId) -> bool {
        lock(&self.opened).contains(&id)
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
        self.sandbox(sandbox).epoch.store(Epoch::new(phase, step).0, SeqCst);
    }

    pub(super) fn step(&self, id: u16) -> Option<Text> {
        lock(&self.steps).get(usize::from(id).checked_sub(1)?).cloned()
    }

    /// The role of a plain program, allotted as the kernel programs allot it.
    pub fn program_role(&self, name: Name) -> RoleId {
        const UNLESS_PRESENT: u64 = 1;
        let mut programs = lock(&self.programs);
        if programs.get(&Pod(name), 0).is_err() {
            let number = self.shared().last_program.fetch_add(1, SeqCst) + 1;
            if number <= Shared::MAX_PROGRAMS {
                let _ = programs.insert(Pod(name), number, UNLESS_PRESENT);
            }
        }
        programs.get(&Pod(name), 0).map_or(RoleId::ANY_PROGRAM, RoleId::of_program)
    }

    /// Every plain program seen so far.
    pub(super) fn program_names(&self) -> Vec<(RoleId, Role)> {
        let name = |(name, number): (Pod<Name>, u32)| {
            (RoleId::of_program(number), Role(Text::from_c_bytes(&name.0.to_bytes())))
        };
        lock(&self.programs).iter().flatten().map(name).collect()
    }

    /// Starts a command. The kernel enrols it as it is created, and counts from its `execve` on.
    pub fn spawn(&self, identity: Identity, command: &mut Command) -> io::Result<Child> {
        let _one_at_a_time = lock(&self.spawning);
        // SAFETY: the programs read this field only while `spawner` is set, and we hold the lock.
        unsafe { (&raw mut (*self.shared.as_ptr()).spawned).write_volatile(identity) };
        self.shared().spawner.store(nix::unistd::gettid().as_raw().cast_unsigned(), SeqCst);
        let child = command.spawn();
        self.shared().spawner.store(0, SeqCst);
        child
    }
}
