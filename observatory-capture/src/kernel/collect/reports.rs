//! Reads the ring buffer, and hands each report to whatever keeps track of its subject.

use std::{
    collections::HashSet,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use observatory_common::kernel::{
    Change, ExecReport, PhaseReport, RefusalReport, ReportKind, RoleId, TaskReport,
};
use observatory_core::{
    files::recording::{PhaseMark, Record},
    model::{Action, Sandbox, SandboxId, text::Text},
};

use super::{
    Clock,
    control::Control,
    decode::{self, Decoder},
    focus::{Focus, Gate},
    losses,
    output::{Allowance, Output},
    programs::Programs,
    sys,
    tap::Tap,
    tasks::Tasks,
};

/// Reports of single refusals. Their rows are counted whether or not they are reported.
const REFUSALS: Allowance = Allowance::new(2048, 0);
/// A flood of reports must not keep the counts from being read.
const MAX_REPORTS_AT_ONCE: usize = 65_536;

pub struct Reports {
    ring: RingBuf<MapData>,
    control: Arc<Control>,
    announced: HashSet<u16>,
    refusals: Allowance,
    /// Apart, so that a flood of other refusals does not crowd out the one that killed a thread.
    kills: Allowance,
    gate: Gate<Vec<u8>>,
    pub clock: Clock,
    pub decoder: Decoder,
    pub tap: Tap,
    pub tasks: Tasks,
    pub out: Output,
}

impl AsFd for Reports {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl Reports {
    pub fn new(programs: &Programs, control: Arc<Control>) -> Result<Self> {
        Ok(Self {
            ring: programs.map("REPORTS")?,
            decoder: Decoder::new(control.clone()),
            control,
            announced: HashSet::from([0]),
            refusals: REFUSALS,
            kills: REFUSALS,
            gate: Gate::default(),
            clock: Clock::start(),
            tap: Tap::default(),
            tasks: Tasks::new(),
            out: Output::default(),
        })
    }

    pub fn read(&mut self) {
        let mut bytes = Vec::new();
        for _ in 0..MAX_REPORTS_AT_ONCE {
            let Some(report) = self.ring.next() else { break };
            report.clone_into(&mut bytes);
            drop(report);
            match (self.control.focus(), sandbox_of(&bytes)) {
                (Focus::Waiting, Some(sandbox)) => self.hold(sandbox, &bytes),
                (focus, Some(sandbox)) if !focus.takes(sandbox) => {}
                _ => drop(self.dispatch(&bytes)),
            }
        }
    }

    /// Keeps a candidate's report. It is the sandbox that we wait for once its command line is one
    /// that starts a sandbox, and a task of its has taken a second role.
    fn hold(&mut self, sandbox: u16, bytes: &[u8]) {
        self.gate.pass(Focus::Waiting, sandbox, bytes.to_vec());
        let is_task = |bytes: &[u8]| sys::read(bytes) == Some(ReportKind::TASK);
        let start = self
            .gate
            .held(sandbox)
            .iter()
            .filter(|held| is_task(held))
            .find_map(|held| sys::read::<ExecReport>(held));
        if let Some((start, now)) =
            start.zip(sys::read::<TaskReport>(bytes).filter(|_| is_task(bytes)))
            && now.identity.role != start.task.identity.role
            && self.control.rules.may_start_sandbox(
                start.task.identity.role,
                &command_line(&start).unwrap_or_default(),
            )
        {
            self.control.choose(SandboxId(sandbox.into()));
            for held in self.gate.release(self.control.focus()).0 {
                self.dispatch(&held);
            }
        }
    }

    pub fn sweep(&mut self) {
        self.gate.sweep(&self.control);
    }

    fn dispatch(&mut self, bytes: &[u8]) -> Option<()> {
        match sys::read(bytes)? {
            ReportKind::TASK => {
                let command = sys::read::<ExecReport>(bytes).and_then(|exec| command_line(&exec));
                self.task(&sys::read(bytes)?, command);
            }
            ReportKind::FILTER => self.tasks.add_filter(&sys::read(bytes)?, &mut self.out),
            ReportKind::REFUSAL => {
                let report: RefusalReport = sys::read(bytes)?;
                let at = self.clock.at(report.time);
                let refusal = self.decoder.refusal(&report, at)?;
                let allowance = if refusal.action <= Action::KillThread {
                    &mut self.kills
                } else {
                    &mut self.refusals
                };
                if allowance.spend(1, at) {
                    self.out.push(Record::Refusal(refusal));
                } else {
                    self.out.lose(losses::unlisted_refusals(), 1);
                }
            }
            ReportKind::PHASE => {
                let PhaseReport { epoch, time, sandbox, .. } = sys::read(bytes)?;
                let (at, phase) = (self.clock.at(time), decode::phase(epoch.phase()));
                self.tap.phase(Some(time), SandboxId(sandbox.into()), phase, None);
                self.out.push(Record::Phase(PhaseMark {
                    at,
                    sandbox: SandboxId(sandbox.into()),
                    phase,
                    step: None,
                }));
            }
            _ => {}
        }
        Some(())
    }

    pub fn task(&mut self, report: &TaskReport, command: Option<Text>) {
        self.announce(report.identity.sandbox, report.identity.role);
        let command = command
            .or_else(|| (report.change == Change::FOUND).then(|| running_command(report.tid))?);
        let (role, at) = (self.decoder.role(report.identity.role), self.clock.at(report.time));
        self.tap.task(report, &role);
        self.tasks.apply(report, role, command, at, &mut self.out);
    }

    /// Writes the record of a sandbox that the rules found, on first sight of it.
    pub fn announce(&mut self, sandbox: u16, role: RoleId) {
        let id = SandboxId(sandbox.into());
        // Whoever opens a sandbox describes it too.
        if self.announced.insert(sandbox)
            && !self.control.has_opened(id)
            && let Some((runtime, _)) = self.control.rules.describe(role)
        {
            self.out.push(Record::Sandbox(Sandbox::inferred(id, runtime.clone(), None)));
        }
    }
}

fn sandbox_of(report: &[u8]) -> Option<u16> {
    match sys::read(report)? {
        ReportKind::TASK => Some(sys::read::<TaskReport>(report)?.identity.sandbox),
        ReportKind::REFUSAL => Some(sys::read::<RefusalReport>(report)?.key.context.sandbox()),
        ReportKind::PHASE => Some(sys::read::<PhaseReport>(report)?.sandbox),
        _ => None,
    }
}

fn command_line(exec: &ExecReport) -> Option<Text> {
    let length = usize::try_from(exec.length).ok()?;
    join_arguments(&exec.command[..length.min(exec.command.len())], length > exec.command.len())
}

fn running_command(tid: u32) -> Option<Text> {
    const KEPT: usize = ExecReport::COMMAND_BYTES;
    let bytes = std::fs::read(format!("/proc/{tid}/cmdline")).ok()?;
    join_arguments(&bytes[..bytes.len().min(KEPT)], bytes.len() > KEPT)
}

fn join_arguments(bytes: &[u8], is_cut: bool) -> Option<Text> {
    let mut line: Vec<u8> = bytes.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    line.extend(if is_cut { "…" } else { "" }.bytes());
    Some(Text::from_bytes(line.trim_ascii_end())).filter(|line| !line.is_empty())
}
