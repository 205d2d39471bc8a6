//! Reads the ring buffer, and hands each report to whatever keeps track of its subject.

use std::{
    collections::{HashMap, HashSet},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use observatory_common::kernel::{
    Change, DenialReport, ExecReport, FilterReport, Key, LandlockReport, LaunchReport, PhaseReport,
    RefusalReport, ReportKind, Resource, RoleId, TaskReport, Traits,
};
use observatory_core::{
    files::{PhaseMark, Record},
    model::{Gap, GapKind, Millis, Phase, PhaseSource, Sandbox, SandboxId, Text},
};

use super::{
    denials::{self, Denials},
    history::History,
    losses,
    output::{Allowance, Output},
    tasks::Tasks,
};
use crate::{
    bpf::{Programs, memory},
    collect::{Focus, Handle, HeldBack, Launch, Privacy, decode},
    host::process,
    rules::sandbox_runtime,
};

/// Listed refusals of one sandbox. Their rows are counted whether or not they are listed.
const REFUSALS: Allowance = Allowance::new(4096, 10);
/// Past this many listed kinds of refusal in one sandbox, an old one may be listed again.
const MAX_REMEMBERED: usize = 16_384;
/// A flood of reports must not keep the counts from being read.
const MAX_REPORTS_AT_ONCE: usize = 65_536;

/// The refusals of one sandbox that are in the recording.
struct ListedRefusals {
    /// The kernel reports each kind again in every tick that has it.
    kinds: HashSet<Key>,
    others: Allowance,
    /// Apart, so that a flood of other refusals does not crowd out the one that killed a thread.
    kills: Allowance,
}

pub(crate) struct Reports {
    ring: RingBuf<MapData>,
    handle: Arc<Handle>,
    announced: HashSet<SandboxId>,
    /// The sandboxes whose guest has run a program.
    entered: HashSet<SandboxId>,
    refusals: HashMap<SandboxId, ListedRefusals>,
    denials: Denials,
    /// Whether a process has made a VM since this was last cleared, and so may have threads to bring in.
    pub has_new_monitor: bool,
    held: HeldBack<Vec<u8>>,
    history: History,
}

impl AsFd for Reports {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl Reports {
    pub(crate) fn new(programs: &Programs, handle: Arc<Handle>, history: History) -> Result<Self> {
        Ok(Self {
            ring: programs.map("REPORTS")?,
            handle,
            announced: HashSet::from([SandboxId::OUTSIDE]),
            entered: HashSet::new(),
            refusals: HashMap::new(),
            denials: Denials::default(),
            has_new_monitor: false,
            held: HeldBack::default(),
            history,
        })
    }

    pub(crate) fn read(&mut self, tasks: &mut Tasks, out: &mut Output) {
        let mut bytes = Vec::new();
        for _ in 0..MAX_REPORTS_AT_ONCE {
            let Some(report) = self.ring.next() else { break };
            report.clone_into(&mut bytes);
            drop(report);
            let Some(slot) = slot_of(&bytes) else { continue };
            self.handle.shared.has_read(slot, Resource::REPORTS, &bytes);
            match self.handle.control.focus() {
                Focus::Waiting => self.hold(slot, &bytes, tasks, out),
                focus if focus.takes(slot) => drop(self.dispatch(&bytes, tasks, out)),
                _ => {}
            }
        }
        self.handle.descriptions.take_revised().into_iter().for_each(|record| out.push(record));
    }

    /// Keeps a candidate's report. It is the sandbox that we wait for once its command line is one
    /// that starts a sandbox, and a task of its has taken a second role.
    fn hold(&mut self, sandbox: u16, bytes: &[u8], tasks: &mut Tasks, out: &mut Output) {
        self.held.pass(Focus::Waiting, sandbox, bytes.to_vec());
        let is_task = |bytes: &[u8]| memory::read(bytes) == Some(ReportKind::TASK);
        let mut of_tasks = self.held.held(sandbox).iter().filter(|held| is_task(held));
        let start = of_tasks.find_map(|held| memory::read::<ExecReport>(held));
        if let Some((start, now)) =
            start.zip(memory::read::<TaskReport>(bytes).filter(|_| is_task(bytes)))
            && now.identity.role != start.task.identity.role
            && self.handle.rules.may_start_sandbox(
                start.task.identity.role,
                &command_line(&start, &Privacy { keep_arguments: true, ..Privacy::default() })
                    .unwrap_or_default(),
            )
        {
            self.handle.control.choose(self.handle.decoder.sandbox(sandbox));
            for held in self.held.release(self.handle.control.focus()).0 {
                self.dispatch(&held, tasks, out);
            }
        }
    }

    pub(crate) fn count_denials(
        &mut self,
        ended: &[SandboxId],
        is_last: bool,
        at: Millis,
        out: &mut Output,
    ) {
        self.denials.tick(&self.handle.shared, ended, is_last, at, out);
    }

    /// Frees all that is kept for these sandboxes.
    pub(crate) fn forget(&mut self, ended: &[SandboxId]) {
        for sandbox in ended {
            self.announced.remove(sandbox);
            self.entered.remove(sandbox);
            self.handle.decoder.forget(*sandbox);
            self.refusals.remove(sandbox);
        }
        self.held.sweep(&self.handle.shared);
    }

    fn dispatch(&mut self, bytes: &[u8], tasks: &mut Tasks, out: &mut Output) -> Option<()> {
        match memory::read(bytes)? {
            ReportKind::TASK => {
                self.task(&memory::read(bytes)?, memory::read(bytes).as_ref(), tasks, out)
            }
            ReportKind::FILTER => {
                let piece: FilterReport = memory::read(bytes)?;
                tasks.add_filter(self.handle.decoder.sandbox(piece.sandbox), &piece);
            }
            ReportKind::REFUSAL => self.refusal(&memory::read(bytes)?, out)?,
            ReportKind::LAUNCH => self.launch(&memory::read(bytes)?, out)?,
            ReportKind::DENIAL => {
                let (report, handle): (DenialReport, _) = (memory::read(bytes)?, &self.handle);
                let denial = denials::decode(
                    &handle.shared,
                    &report,
                    handle.decoder.row(&report.key),
                    tasks.caller(&report),
                );
                self.denials.add(&report, denial, handle.clock.now(), out);
            }
            ReportKind::LANDLOCK => {
                let report: LandlockReport = memory::read(bytes)?;
                tasks.add_landlock(self.handle.decoder.sandbox(report.sandbox), &report);
            }
            ReportKind::PHASE => {
                let PhaseReport { epoch, time, sandbox, .. } = memory::read(bytes)?;
                let (at, phase) = (self.handle.clock.at(time), decode::phase(epoch.phase()));
                let sandbox = self.handle.decoder.sandbox(sandbox);
                let step = self.handle.decoder.step(epoch.step());
                self.history.phase(Some(time), sandbox, phase, step.as_deref());
                out.push(Record::Phase(PhaseMark { at, sandbox, phase, step }));
            }
            _ => {}
        }
        Some(())
    }

    fn launch(&mut self, report: &LaunchReport, out: &mut Output) -> Option<()> {
        let (slot, role) = (report.identity.sandbox, report.identity.role);
        self.announce(slot, role, None, out);
        let (sandbox, runtime) =
            (self.handle.decoder.sandbox(slot), self.handle.rules.describe(role)?.0.clone());
        if runtime == Sandbox::KVM {
            self.has_new_monitor = true;
            // Any other was followed already, and its start-up counts for what it is in.
            let shared = &self.handle.shared;
            if shared.follows_whole_host() && shared.parent(sandbox).is_none() {
                let why = "it was found as it made its VM, so its start-up was not seen";
                out.push(Record::Gap(Gap {
                    sandbox: Some(sandbox),
                    phase: Some(Phase::Setup),
                    ..Gap::new(GapKind::LateAttach, why)
                }));
            }
        } else if runtime == "bubblewrap" {
            self.name_helpers(sandbox, report, out);
        }
        let arguments = whole_arguments(&report.command, report.length);
        self.handle.descriptions.pass_on(Launch::Runtime {
            sandbox,
            runtime,
            pid: report.pid,
            arguments: arguments.map(|words| words.into_iter().map(Vec::from).collect()),
        });
        Some(())
    }

    /// It is done here, and not where sandboxes are named, since it decides the role of the next rows.
    fn name_helpers(&mut self, id: SandboxId, report: &LaunchReport, out: &mut Output) {
        if !sandbox_runtime::has_started(&Vec::from_iter(report.command.split(|&byte| byte == 0))) {
            return;
        }
        if process::arguments(report.pid)
            .last()
            .is_some_and(|it| sandbox_runtime::confines_the_command(it))
        {
            self.handle.decoder.call_guests_helpers(id);
            self.entered.insert(id);
        }
        let name = |it: &mut Sandbox| {
            it.launcher = Some(sandbox_runtime::NAME.into());
            if self.entered.contains(&id) {
                (it.name, it.program) = (it.launcher.clone(), it.launcher.clone());
            }
        };
        self.handle.descriptions.amend(id, name).into_iter().for_each(|it| out.push(it));
    }

    /// Passes on the first program that a guest runs.
    fn enter(&mut self, sandbox: SandboxId, report: &TaskReport) {
        if report.identity.traits.has(Traits::UNTRUSTED)
            && let Some((runtime, _)) = self.handle.rules.describe(report.identity.role)
            && self.entered.insert(sandbox)
        {
            let (runtime, program) = (runtime.clone(), Text::from_c_bytes(&report.name.to_bytes()));
            self.handle.descriptions.pass_on(Launch::Guest {
                sandbox,
                runtime,
                pid: report.pid,
                program,
            });
        }
    }

    fn refusal(&mut self, report: &RefusalReport, out: &mut Output) -> Option<()> {
        let at = self.handle.clock.at(report.time);
        let refusal = self.handle.decoder.refusal(report, at)?;
        let listed = self.refusals.entry(refusal.sandbox).or_insert_with(|| ListedRefusals {
            kinds: HashSet::new(),
            others: REFUSALS,
            kills: REFUSALS,
        });
        let is_kill = refusal.action.kills();
        if !is_kill && listed.kinds.contains(&report.key) {
            return None;
        }
        let allowance = if is_kill { &mut listed.kills } else { &mut listed.others };
        if allowance.spend(1, at) {
            if listed.kinds.len() == MAX_REMEMBERED {
                listed.kinds.clear();
            }
            listed.kinds.insert(report.key);
            out.push(Record::Refusal(refusal));
        } else {
            out.lose(Gap { sandbox: Some(refusal.sandbox), ..losses::unlisted_refusals() }, 1);
        }
        Some(())
    }

    pub(crate) fn task(
        &mut self,
        report: &TaskReport,
        exec: Option<&ExecReport>,
        tasks: &mut Tasks,
        out: &mut Output,
    ) {
        let (slot, role) = (report.identity.sandbox, report.identity.role);
        self.announce(slot, role, exec, out);
        let privacy = &self.handle.privacy;
        let command = match exec {
            Some(exec) => command_line(exec, privacy),
            None if report.change == Change::FOUND => running_command(report.tid, privacy),
            None => None,
        };
        let (sandbox, role) =
            (self.handle.decoder.sandbox(slot), self.handle.decoder.role_in(slot, role));
        if exec.is_some() {
            self.enter(sandbox, report);
        }
        self.history.task(report, sandbox, &role);
        let at = self.handle.clock.at(report.time);
        tasks.apply(report, sandbox, role, command, at, out);
    }

    /// Writes the record of a sandbox that the rules found, on first sight of it. The command that
    /// starts a container also names it.
    pub(crate) fn announce(
        &mut self,
        slot: u16,
        role: RoleId,
        exec: Option<&ExecReport>,
        out: &mut Output,
    ) {
        let (id, rules) = (self.handle.decoder.sandbox(slot), &self.handle.rules);
        let arguments = exec.and_then(|exec| whole_arguments(&exec.command, exec.length));
        let container = arguments.and_then(|words| rules.container_id(role, &words));
        let name = |sandbox: &mut Sandbox| {
            // `run` makes up a new id each time, which is no name to anybody.
            if sandbox.container_id.is_none() && sandbox.phases != PhaseSource::Marked {
                sandbox.container_id.clone_from(&container);
                sandbox.name = sandbox.name.take().or_else(|| container.clone());
            }
        };
        let runtime = rules.describe(role).filter(|_| self.announced.insert(id));
        if let Some(record) = runtime.and_then(|_| self.handle.descriptions.take_withheld(id)) {
            out.push(record);
        }
        let record = match runtime {
            Some((runtime, _)) if !self.handle.descriptions.contains(id) => {
                let mut sandbox = Sandbox::inferred(id, runtime.clone(), None);
                // Helpers hold the sandbox in which their launcher's command runs.
                let holder =
                    self.handle.shared.parent(id).filter(|&it| self.handle.decoder.has_helpers(it));
                sandbox.launcher =
                    rules.launcher(role).cloned().or(holder.map(|_| sandbox_runtime::NAME.into()));
                name(&mut sandbox);
                Some(self.handle.descriptions.describe(sandbox))
            }
            _ if container.is_some() => self.handle.descriptions.amend(id, name),
            _ => None,
        };
        record.into_iter().for_each(|record| out.push(record));
    }
}

/// `None` if the command line was too long to keep whole.
fn whole_arguments(command: &[u8], length: u64) -> Option<Vec<&[u8]>> {
    let line = command.get(..usize::try_from(length).ok()?)?;
    Some(line.strip_suffix(&[0])?.split(|&byte| byte == 0).collect())
}

/// The slot of the sandbox that a report is about, whose budget has paid for it.
fn slot_of(report: &[u8]) -> Option<u16> {
    match memory::read(report)? {
        ReportKind::TASK => Some(memory::read::<TaskReport>(report)?.identity.sandbox),
        ReportKind::FILTER => Some(memory::read::<FilterReport>(report)?.sandbox),
        ReportKind::REFUSAL => Some(memory::read::<RefusalReport>(report)?.key.context.sandbox()),
        ReportKind::LAUNCH => Some(memory::read::<LaunchReport>(report)?.identity.sandbox),
        ReportKind::DENIAL => Some(memory::read::<DenialReport>(report)?.key.context.sandbox()),
        ReportKind::LANDLOCK => Some(memory::read::<LandlockReport>(report)?.sandbox),
        ReportKind::PHASE => Some(memory::read::<PhaseReport>(report)?.sandbox),
        _ => None,
    }
}

fn command_line(exec: &ExecReport, privacy: &Privacy) -> Option<Text> {
    let length = usize::try_from(exec.length).ok()?;
    join_arguments(&exec.command[..length.min(exec.command.len())], length, privacy)
}

fn running_command(tid: u32, privacy: &Privacy) -> Option<Text> {
    let bytes = process::command_line(tid);
    join_arguments(&bytes[..bytes.len().min(ExecReport::COMMAND_BYTES)], bytes.len(), privacy)
}

/// `start` is the start of a command line that has `length` bytes in all.
fn join_arguments(start: &[u8], length: usize, privacy: &Privacy) -> Option<Text> {
    let kept = privacy.of_command_line(start);
    let mut line: Vec<u8> = kept.iter().map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    if kept.len() == start.len() && length > start.len() {
        line.extend("…".bytes());
    }
    Some(Text::from_bytes(line.trim_ascii_end())).filter(|line| !line.is_empty())
}
