//! Turns the kernel's keys into rows.

use std::sync::Arc;

use observatory_common::kernel::{
    Event, Key, OutcomeCode, PhaseCode, RefusalReport, RoleId, SurfaceCode,
};
use observatory_core::model::{
    Abi, Action, Millis, Outcome, Phase, Refusal, Role, Row, SandboxId, Surface, names, text::Text,
};

use super::{control::Control, shared::ABIS};

pub struct Decoder {
    control: Arc<Control>,
}

impl Decoder {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control }
    }

    pub fn sandbox(&self, slot: u16) -> SandboxId {
        self.control.shared.sandbox_in(slot)
    }

    pub fn role(&self, id: RoleId) -> Role {
        if let Some((_, role)) = self.control.rules.describe(id) {
            return role.clone();
        }
        match id.0.saturating_sub(RoleId::ANY_PROGRAM.0) {
            0 => Row::OTHER.into(),
            number => {
                let name = self.control.shared.program(number.into()).load();
                Role(Text::from_c_bytes(&name.to_bytes()))
            }
        }
    }

    /// For a key whose number or detail has no name, and of which a sandbox can make up any number:
    /// what it has in common with the others of its kind.
    pub fn nameless_kind(&self, key: &Key) -> Option<Event> {
        let (surface, number) = (key.event.surface(), key.event.number());
        let is_nameless = match surface {
            SurfaceCode::SYSCALL => {
                let abi = abi(key.event);
                let Some((_, name)) = names::syscalls(abi).find(|(known, _)| *known == number)
                else {
                    return Some(Event::new(surface, Event::OTHER_NUMBER));
                };
                names::detail::on(abi, name).is_some_and(|it| !it.has_name(&it.split(key.detail)))
            }
            _ => self.control.names.is_nameless(key),
        };
        is_nameless.then_some(Event::new(surface, number))
    }

    pub fn row(&self, key: &Key) -> Row {
        let (context, event) = (key.context, key.event);
        let (outcome, action) = outcome(event.outcome());
        let has_errno =
            (outcome == Outcome::Error || action == Some(Action::Errno)) && event.errno() != 0;
        let (surface, name, detail) =
            self.control.names.name(key, &self.control.shared).unwrap_or_else(|| {
                let name = syscall(abi(event), event.number());
                let detail = names::detail::on(abi(event), &name).filter(|_| !key.is_coarse());
                (Surface::Syscall, name, detail.and_then(|detail| detail.unpack(key.detail)))
            });
        Row {
            sandbox: self.sandbox(context.sandbox()),
            role: self.role(context.role()),
            phase: phase(context.epoch().phase()),
            step: self.control.step(context.epoch().step()),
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

    pub fn refusal(&self, report: &RefusalReport, at: Millis) -> Option<Refusal> {
        let (row, abi) = (self.row(&report.key), abi(report.key.event));
        Some(Refusal {
            at,
            sandbox: row.sandbox,
            role: row.role,
            tid: report.tid,
            thread: Text::from_c_bytes(&report.name.to_bytes()),
            call: names::call(abi, &row.name, report.args, &[]),
            syscall: row.name,
            abi,
            detail: row.detail,
            args: report.args,
            action: row.action?,
            errno: row.errno,
        })
    }
}

pub fn phase(code: PhaseCode) -> Phase {
    match code {
        PhaseCode::SETUP => Phase::Setup,
        PhaseCode::TEARDOWN => Phase::Teardown,
        _ => Phase::Workload,
    }
}

pub fn abi(event: Event) -> Abi {
    ABIS.iter().find(|(code, _)| *code == event.abi()).map_or(Abi::X86_64, |(_, abi)| *abi)
}

fn syscall(abi: Abi, number: u32) -> Text {
    if number == Event::OTHER_NUMBER {
        Row::OTHER_SYSCALL.into()
    } else {
        names::syscall(abi, number)
    }
}

pub fn outcome(code: OutcomeCode) -> (Outcome, Option<Action>) {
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
