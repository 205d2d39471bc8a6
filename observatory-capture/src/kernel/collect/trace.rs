//! Streams single events from the kernel, beside the counting.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result};
use observatory_common::kernel::{
    Event, Key, LongTraceReport, Name, OutcomeCode, RoleId, SurfaceCode, TraceReport, TraceTable,
};
use observatory_core::model::{Occurrence, Outcome, Role, Row, Surface, names, text::Text};

use super::{
    clock::Clock,
    control::{Control, lock},
    decode::{self, Decoder},
    focus::{Focus, HeldBack},
    load::bpf,
    shared::ABIS,
};
use crate::kernel::kallsyms::Kallsyms;

/// Numbers from this one up share an entry in the kernel's table.
const LAST_ENTRY: u32 = 1023;
const MAX_CACHED: usize = 4096;

/// Which events to stream. An empty set means any.
#[derive(Clone, Debug, Default)]
pub struct TraceFilter {
    /// Surfaces, each with the names wanted on it. Unlike the rest, this must not be empty.
    pub surfaces: Vec<(Surface, BTreeSet<Text>)>,
    pub roles: BTreeSet<Role>,
    pub outcomes: BTreeSet<Outcome>,
    pub detail: Option<Text>,
    pub with_stacks: bool,
}

impl TraceFilter {
    /// The events that count towards rows like this one, with their stacks.
    pub fn like(row: &Row) -> Self {
        Self {
            surfaces: vec![(row.surface, BTreeSet::from([row.name.clone()]))],
            roles: BTreeSet::from([row.role.clone()]),
            outcomes: BTreeSet::new(),
            detail: row.detail.clone(),
            with_stacks: true,
        }
    }

    /// A `name` of `None` is one that only the host can tell.
    fn wants(&self, surface: Surface, name: Option<&str>) -> bool {
        let is_named = |names: &BTreeSet<Text>| {
            names.is_empty() || name.is_none_or(|name| names.contains(name))
        };
        self.surfaces.iter().any(|(wanted, names)| *wanted == surface && is_named(names))
    }

    fn admits(&self, row: &Row) -> bool {
        self.wants(row.surface, Some(&row.name))
            && (self.detail.is_none() || self.detail == row.detail)
    }
}

/// The arguments of a call, as they were read.
#[derive(Clone)]
struct Arguments {
    registers: [u64; 6],
    paths: Vec<(usize, Text)>,
}

/// A stream of events. There is one at a time in a session, and it stops when dropped.
pub struct Tracer {
    control: Arc<Control>,
    clock: Clock,
    filter: TraceFilter,
    decoder: Decoder,
    /// `None` for a key that the filter leaves out.
    rows: HashMap<Key, Option<Row>>,
    symbols: Option<Kallsyms>,
    /// By task: the arguments of the exec that it is in.
    execs: HashMap<u64, Arguments>,
    held: HeldBack<Vec<u8>>,
    released: VecDeque<Vec<u8>>,
    overflowed: u64,
    /// Which stream of the session this is.
    number: u32,
}

impl Tracer {
    pub fn start(control: Arc<Control>, clock: Clock, filter: TraceFilter) -> Result<Self> {
        let symbols = filter.with_stacks.then(Kallsyms::read).transpose()?;
        let shared = &control.shared;
        let number = shared.tracing.swap(0, SeqCst) + 1;
        let mut ring = lock(control.traces.as_ref().context("this session cannot stream events")?);
        while ring.next().is_some() {}
        drop(ring);
        fill(&shared.trace, &filter, &control);
        shared.lost_traces.store(0, SeqCst);
        shared.tracing.store(number, SeqCst);
        let (rows, execs, held, released) = Default::default();
        let decoder = Decoder::new(control.clone());
        Ok(Self {
            control,
            clock,
            filter,
            decoder,
            rows,
            symbols,
            execs,
            held,
            released,
            overflowed: 0,
            number,
        })
    }

    /// How many wanted events there was no room for.
    pub fn lost(&self) -> u64 {
        self.control.shared.lost_traces.load(SeqCst) + self.overflowed
    }

    /// The next event, if one is waiting. It never blocks.
    pub fn next_event(&mut self) -> Option<Occurrence> {
        loop {
            let bytes = self.next_report()?;
            if let Some(event) = self.decode(&bytes) {
                return Some(event);
            }
        }
    }

    fn next_report(&mut self) -> Option<Vec<u8>> {
        let focus = self.control.focus();
        let (held, overflowed) = self.held.release(focus);
        self.released.extend(held);
        self.overflowed += overflowed;
        if let Some(held) = self.released.pop_front() {
            return Some(held);
        }
        let mut ring = lock(self.control.traces.as_ref()?);
        while let Some(bytes) = ring.next() {
            let sandbox = bpf::read::<TraceReport>(&bytes)?.key.context.sandbox();
            if let Some(bytes) = self.held.pass(focus, sandbox, bytes.to_vec()) {
                return Some(bytes);
            }
        }
        if focus == Focus::Waiting {
            self.held.sweep(&self.control.shared);
        }
        None
    }

    fn decode(&mut self, bytes: &[u8]) -> Option<Occurrence> {
        let (report, long) =
            (bpf::read::<TraceReport>(bytes)?, bpf::read::<LongTraceReport>(bytes));
        let (abi, key) =
            (decode::abi(report.call), Key { event: report.key.event.untimed(), ..report.key });
        let syscall =
            (report.call != Event::NONE).then(|| names::syscall(abi, report.call.number()));
        let paths =
            long.iter().zip(&syscall).flat_map(|(long, syscall)| paths(long, syscall)).collect();
        let mut arguments = Arguments { registers: report.args, paths };
        if key.event == Event::NONE {
            self.execs.insert(report.serial, arguments);
            return None;
        }
        if syscall.as_ref().is_some_and(|name| name.starts_with("execve"))
            && key.event == report.call.untimed()
        {
            arguments = self.execs.remove(&report.serial).unwrap_or(arguments);
        }
        if self.rows.len().max(self.execs.len()) >= MAX_CACHED {
            (self.rows, self.execs) = Default::default();
        }
        let row = || Some(self.decoder.row(&key)).filter(|row| self.filter.admits(row));
        let row = self.rows.entry(key).or_insert_with(row).clone()?;
        let returned =
            row.surface == Surface::Syscall && matches!(row.outcome, Outcome::Ok | Outcome::Error);
        Some(Occurrence {
            at_ns: self.clock.nanos(report.time),
            pid: report.pid,
            tid: report.tid,
            thread: Text::from_c_bytes(&report.name.to_bytes()),
            row,
            call: syscall
                .as_ref()
                .map(|name| names::call(abi, name, arguments.registers, &arguments.paths)),
            args: syscall.map(|_| arguments.registers),
            paths: arguments.paths.into_iter().map(|(_, path)| path).collect(),
            result: returned.then_some(report.result),
            duration_ns: report.key.event.nanos(),
            stack: long.map(|long| self.stack(&long)).unwrap_or_default(),
        })
    }

    /// Innermost first, without the frames of our own program.
    fn stack(&self, long: &LongTraceReport) -> Vec<Text> {
        let Some(symbols) = &self.symbols else { return Vec::new() };
        let frames = long.stack.iter().take(usize::try_from(long.frames).unwrap_or(0));
        let frames: Vec<Text> = frames.map(|&address| symbols.frame(address)).collect();
        let is_ours = |frame: &Text| {
            ["bpf_prog_", "bpf_trampoline", "bpf_trace_run", "__bpf_trace_", "trace_call_bpf"]
                .iter()
                .any(|ours| frame.starts_with(ours))
        };
        let first = frames.iter().rposition(is_ours).map_or(0, |last| last + 1);
        frames[first..].to_vec()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // A newer stream may have taken over already.
        let _ = self.control.shared.tracing.compare_exchange(self.number, 0, SeqCst, SeqCst);
    }
}

fn paths(long: &LongTraceReport, syscall: &str) -> Vec<(usize, Text)> {
    let read = names::path_arguments(syscall).iter().zip(long.paths.iter().zip(long.lengths));
    let text =
        |(&position, (bytes, length)): (&usize, (&[u8; LongTraceReport::PATH_BYTES], u32))| {
            let path = Text::from_bytes(bytes.get(..(length as usize).checked_sub(1)?)?);
            Some((
                position,
                if length as usize == bytes.len() { format!("{path}…").into() } else { path },
            ))
        };
    read.filter_map(text).collect()
}

/// Writes the filter into the kernel's table.
fn fill(table: &TraceTable, filter: &TraceFilter, control: &Control) {
    let flag = |wanted: bool| if wanted { TraceTable::WANTED } else { 0 };
    for number in 0..=LAST_ENTRY {
        let is_shared = number == LAST_ENTRY;
        for (code, abi) in ABIS {
            let name = names::syscall(abi, number);
            let paths =
                names::path_arguments(&name).iter().fold(0, |bits, position| bits | 1 << position);
            let wanted = filter.wants(Surface::Syscall, (!is_shared).then_some(&name));
            table.event(Event::syscall(code, number)).store(flag(wanted) | paths, SeqCst);
        }
        for (code, surface, is_named_by_number) in [
            (SurfaceCode::LSM, Surface::Lsm, true),
            (SurfaceCode::CAPABILITY, Surface::Capability, true),
            (SurfaceCode::IO_URING, Surface::IoUring, true),
            (SurfaceCode::KVM_EXIT, Surface::KvmExit, false),
            (SurfaceCode::PATH, Surface::Path, false),
            (SurfaceCode::NETLINK, Surface::Netlink, false),
            (SurfaceCode::KVM_REQUEST, Surface::KvmRequest, false),
        ] {
            let key = Key { event: Event::new(code, number), ..Key::NONE };
            let name = is_named_by_number
                .then(|| control.names.name(&key, &control.shared))
                .flatten()
                .map(|(_, name, _)| name);
            table.event(key.event).store(flag(filter.wants(surface, name.as_deref())), SeqCst);
        }
    }
    table.all_roles().iter().for_each(|entry| entry.store(filter.roles.is_empty().into(), SeqCst));
    for role in &filter.roles {
        let has_name =
            |&id: &RoleId| control.rules.describe(id).is_some_and(|(_, known)| known == role);
        let of_rules = (1..RoleId::ANY_PROGRAM.0).map(RoleId).filter(has_name);
        for id in of_rules.chain([control.program_role(Name::new(role.as_bytes()))]) {
            table.role(id).store(1, SeqCst);
        }
    }
    let is_wanted = |&code: &u8| {
        filter.outcomes.is_empty()
            || filter.outcomes.contains(&decode::outcome(OutcomeCode(code)).0)
    };
    table.outcomes.store((0..16).filter(is_wanted).fold(0, |bits, code| bits | 1 << code), SeqCst);
    table.with_stacks.store(filter.with_stacks.into(), SeqCst);
}
