//! Turns the kernel's keys into rows.

use std::{collections::HashMap, sync::Arc};

use observatory_common::kernel::{Event, Key, OutcomeCode, PhaseCode, RefusalReport, RoleId};
use observatory_core::model::{
    Abi, Action, Millis, Outcome, Phase, Refusal, Role, Row, SandboxId, Surface, names, text::Text,
};

use super::control::{ABIS, Control};

/// The role of programs whose names there was no room for.
const OTHER_PROGRAMS: &str = "(other)";

pub struct Decoder {
    control: Arc<Control>,
    programs: HashMap<RoleId, Role>,
}

impl Decoder {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, programs: HashMap::from([(RoleId::ANY_PROGRAM, OTHER_PROGRAMS.into())]) }
    }

    pub fn role(&mut self, id: RoleId) -> Role {
        if let Some((_, role)) = self.control.rules.describe(id) {
            return role.clone();
        }
        if !self.programs.contains_key(&id) {
            self.programs.extend(self.control.program_names());
        }
        self.programs.entry(id).or_insert_with(|| OTHER_PROGRAMS.into()).clone()
    }

    pub fn row(&mut self, key: &Key) -> Row {
        let (context, event) = (key.context, key.event);
        let (outcome, action) = outcome(event.outcome());
        let has_errno =
            (outcome == Outcome::Error || action == Some(Action::Errno)) && event.errno() != 0;
        let (surface, name, detail) = self.control.lexicon().name(key).unwrap_or_else(|| {
            let name = syscall(abi(event), event.number());
            let detail = names::detail::on(abi(event), &name).filter(|_| !key.is_coarse());
            (Surface::Syscall, name, detail.and_then(|detail| detail.unpack(key.detail)))
        });
        Row {
            sandbox: SandboxId(context.sandbox().into()),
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

    pub fn refusal(&mut self, report: &RefusalReport, at: Millis) -> Option<Refusal> {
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
    if number == Event::OTHER_NUMBER { "syscall_other".into() } else { names::syscall(abi, number) }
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
