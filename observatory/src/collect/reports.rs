//! Reads the ring buffer, and hands each report to whatever keeps track of its subject.

use std::{
    collections::HashSet,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use nix::time::{ClockId, clock_gettime};
use observatory_common::kernel::{
    Change, ExecReport, PhaseReport, RefusalReport, ReportKind, RoleId, TaskReport,
};

use super::{
    control::Control,
    decode::{self, Decoder},
    output::{Allowance, Output},
    programs::Programs,
    sys,
    tap::Tap,
    tasks::Tasks,
};
use crate::{
    model::{Millis, PhaseSource, Sandbox, SandboxId},
    recording::{PhaseMark, Record},
    text::Text,
};

/// Reports of single refusals. Their rows are counted whether or not they are reported.
const REFUSALS: Allowance = Allowance::new(2048, 0);
/// A flood of reports must not keep the counts from being read.
const MAX_REPORTS_AT_ONCE: usize = 65_536;

/// Time since the run began, on the clock that the kernel programs use.
#[derive(Clone, Copy)]
pub struct Clock {
    start: u64,
}

impl Clock {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub fn kernel_time() -> u64 {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
        u64::try_from(now.as_nanos()).unwrap_or(u64::MAX)
    }

    pub(super) fn at(self, kernel_time: u64) -> Millis {
        Duration::from_nanos(kernel_time.saturating_sub(self.start)).into()
    }

    pub fn now(self) -> Millis {
        self.at(Self::kernel_time())
    }
}

pub struct Reports {
    ring: RingBuf<MapData>,
    control: Arc<Control>,
    announced: HashSet<u16>,
    refusals: Allowance,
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
            announced: HashSet::from([SandboxId::OUTSIDE.0]),
            refusals: REFUSALS,
            clock: Clock { start: Clock::kernel_time() },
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
            self.dispatch(&bytes);
        }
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
                if self.refusals.spend(1, at) {
                    self.out.push(Record::Refusal(self.decoder.refusal(&report, at)?));
                }
            }
            ReportKind::PHASE => {
                let PhaseReport { epoch, time, sandbox, .. } = sys::read(bytes)?;
                let (at, phase) = (self.clock.at(time), decode::phase(epoch.phase()));
                self.tap.phase(Some(time), SandboxId(sandbox), phase, None);
                self.out.push(Record::Phase(PhaseMark {
                    at,
                    sandbox: SandboxId(sandbox),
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
        let id = SandboxId(sandbox);
        // Whoever marks a sandbox's phases describes it too.
        if self.announced.insert(sandbox)
            && self.control.sandbox(id).host_sets_epoch.load(SeqCst) == 0
            && let Some((runtime, _)) = self.control.rules.describe(role)
        {
            self.out.push(Record::Sandbox(Sandbox {
                id,
                runtime: runtime.clone(),
                version: None,
                settings: Vec::new(),
                phases: PhaseSource::Inferred,
                roles_inferred: false,
            }));
        }
    }
}

fn command_line(exec: &ExecReport) -> Option<Text> {
    let length = usize::try_from(exec.length).ok()?;
    join_arguments(&exec.command[..length.min(exec.command.len())], length > exec.command.len())
}

fn running_command(tid: u32) -> Option<Text> {
    const KEPT: usize = 256;
    let bytes = std::fs::read(format!("/proc/{tid}/cmdline")).ok()?;
    join_arguments(&bytes[..bytes.len().min(KEPT)], bytes.len() > KEPT)
}

fn join_arguments(bytes: &[u8], is_cut: bool) -> Option<Text> {
    let mut line: Vec<u8> = bytes.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    line.extend(if is_cut { "…" } else { "" }.bytes());
    Some(Text::from_bytes(line.trim_ascii_end())).filter(|line| !line.is_empty())
}
