//! The tables of names behind the kernel programs' numbers, which turn their keys into rows.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use aya::maps::{self, MapData};
use observatory_common::kernel::{
    Event, Key, Name, OutcomeCode, PhaseCode, RefusalReport, RoleId, Shared, SurfaceCode,
};
use observatory_core::model::{
    Abi, Action, Millis, Outcome, Phase, Refusal, Role, Row, SandboxId, Surface, Text,
    names::{self, Detail},
};

use super::names::EventNames;
use crate::{
    arch::{ABIS, ARCH},
    bpf::{Programs, SharedMemory, memory::Pod},
    rules::Rules,
    sync::lock,
};

pub(crate) struct Decoder {
    shared: Arc<SharedMemory>,
    rules: Arc<Rules>,
    pub events: EventNames,
    program_numbers: Mutex<maps::HashMap<MapData, Pod<Name>, u32>>,
    /// Step N is at index N - 1.
    steps: Mutex<Vec<Text>>,
    /// The sandboxes in which the kernel programs take a launcher's helpers for the guest.
    with_helpers: Mutex<HashSet<SandboxId>>,
}

impl Decoder {
    pub(super) fn new(
        programs: &Programs,
        shared: Arc<SharedMemory>,
        rules: Arc<Rules>,
        events: EventNames,
    ) -> Result<Self> {
        let program_numbers = Mutex::new(programs.map("PROGRAMS")?);
        Ok(Self {
            shared,
            rules,
            events,
            program_numbers,
            steps: Mutex::default(),
            with_helpers: Mutex::default(),
        })
    }

    /// Gives a step its number. 0 means no step.
    pub(crate) fn add_step(&self, name: &str) -> u16 {
        let mut steps = lock(&self.steps);
        steps.push(name.into());
        // Scenarios are far shorter than this; past it, a step would only lose its name.
        u16::try_from(steps.len()).unwrap_or(0)
    }

    pub(super) fn step(&self, id: u16) -> Option<Text> {
        let index = usize::from(id).checked_sub(1)?;
        lock(&self.steps).get(index).cloned()
    }

    /// The role of a plain program, allotted as the kernel programs allot it.
    pub(crate) fn program_role(&self, name: Name) -> RoleId {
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

    pub(crate) fn sandbox(&self, slot: u16) -> SandboxId {
        self.shared.sandbox_in(slot)
    }

    pub(super) fn call_guests_helpers(&self, sandbox: SandboxId) {
        lock(&self.with_helpers).insert(sandbox);
    }

    pub(super) fn has_helpers(&self, sandbox: SandboxId) -> bool {
        lock(&self.with_helpers).contains(&sandbox)
    }

    pub(super) fn forget(&self, sandbox: SandboxId) {
        lock(&self.with_helpers).remove(&sandbox);
    }

    pub(crate) fn role_in(&self, slot: u16, id: RoleId) -> Role {
        match self.role(id) {
            role if role.is_guest() && self.has_helpers(self.sandbox(slot)) => "helper".into(),
            role => role,
        }
    }

    fn role(&self, id: RoleId) -> Role {
        if let Some((_, role)) = self.rules.describe(id) {
            return role.clone();
        }
        match id.0.saturating_sub(RoleId::ANY_PROGRAM.0) {
            0 => Row::OTHER.into(),
            number => {
                let name = self.shared.program(number.into()).load();
                Role(Text::from_c_bytes(&name.to_bytes()))
            }
        }
    }

    /// For a key whose number or detail has no name, and of which a sandbox can make up any number:
    /// what it has in common with the others of its kind.
    pub(crate) fn nameless_kind(&self, key: &Key) -> Option<Event> {
        let (surface, number) = (key.event.surface(), key.event.number());
        let is_nameless = match surface {
            SurfaceCode::SYSCALL => {
                let abi = abi(key.event);
                let Some((_, name)) = abi.syscalls().find(|(known, _)| *known == number) else {
                    return Some(Event::new(surface, Event::OTHER_NUMBER));
                };
                Detail::on(abi, name).is_some_and(|it| !it.has_name(&it.split(key.detail)))
            }
            _ => self.events.is_nameless(key),
        };
        is_nameless.then_some(Event::new(surface, number))
    }

    pub(crate) fn row(&self, key: &Key) -> Row {
        let (context, event) = (key.context, key.event);
        let (outcome, action) = outcome(event.outcome());
        let has_errno =
            (outcome == Outcome::Error || action == Some(Action::Errno)) && event.errno() != 0;
        let (surface, name, detail) = self.events.name(key, &self.shared).unwrap_or_else(|| {
            let name = syscall(abi(event), event.number());
            let detail = Detail::on(abi(event), &name).filter(|_| !key.is_coarse());
            (Surface::Syscall, name, detail.and_then(|detail| detail.unpack(key.detail)))
        });
        Row {
            sandbox: self.sandbox(context.sandbox()),
            role: self.role_in(context.sandbox(), context.role()),
            phase: phase(context.epoch().phase()),
            step: self.step(context.epoch().step()),
            surface,
            detail,
            name,
            abi: (surface == Surface::Syscall).then(|| abi(event)),
            outcome,
            errno: has_errno.then(|| names::errno(event.errno())),
            action,
            filtered: context.is_filtered(),
        }
    }

    pub(crate) fn refusal(&self, report: &RefusalReport, at: Millis) -> Option<Refusal> {
        let (row, abi) = (self.row(&report.key), abi(report.key.event));
        Some(Refusal {
            at,
            sandbox: row.sandbox,
            role: row.role,
            tid: report.tid,
            thread: Text::from_c_bytes(&report.name.to_bytes()),
            call: abi.describe_call(&row.name, report.args, &[]),
            syscall: row.name,
            abi,
            detail: row.detail,
            args: report.args,
            action: row.action?,
            errno: row.errno,
        })
    }
}

pub(crate) fn phase(code: PhaseCode) -> Phase {
    match code {
        PhaseCode::SETUP => Phase::Setup,
        PhaseCode::TEARDOWN => Phase::Teardown,
        _ => Phase::Workload,
    }
}

pub(crate) fn abi(event: Event) -> Abi {
    ABIS.iter().find(|(code, _)| *code == event.abi()).map_or(ARCH.native_abi(), |(_, abi)| *abi)
}

fn syscall(abi: Abi, number: u32) -> Text {
    if number == Event::OTHER_NUMBER { Row::OTHER_SYSCALL.into() } else { abi.syscall(number) }
}

pub(crate) fn outcome(code: OutcomeCode) -> (Outcome, Option<Action>) {
    let refused = |action| (Outcome::Refused, Some(action));
    match code {
        OutcomeCode::OK => (Outcome::Ok, None),
        OutcomeCode::ERROR => (Outcome::Error, None),
        OutcomeCode::INTERCEPTED => (Outcome::Intercepted, None),
        OutcomeCode::UNFINISHED => (Outcome::Unfinished, None),
        OutcomeCode::KILL_PROCESS => refused(Action::KillProcess),
        OutcomeCode::KILL_THREAD => refused(Action::KillThread),
        OutcomeCode::TRAP => refused(Action::Trap),
        OutcomeCode::ERRNO => refused(Action::Errno),
        OutcomeCode::NOTIFY => refused(Action::Notify),
        OutcomeCode::TRACE => refused(Action::Trace),
        _ => (Outcome::Entered, None),
    }
}
