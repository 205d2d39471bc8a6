//! Streams single events from the kernel, beside the counting.

mod extras;
mod filter;
mod functions;
mod kernel_stacks;
mod symbols;

use std::{
    collections::{HashMap, VecDeque},
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use observatory_common::kernel::{
    Event, Key, OutcomeCode, Resource, SurfaceCode, TraceHeader, TraceKind, TraceReport,
};
use observatory_core::model::{Occurrence, Outcome, Row, Surface, Text, names::Signature};

use self::{extras::Extras, kernel_stacks::KernelStacks, symbols::Symboliser};
use crate::{
    bpf::memory,
    collect::{Focus, Handle, HeldBack, decode},
    sync::lock,
};

pub use self::filter::TraceFilter;

const MAX_CACHED: usize = 4096;

/// No two streams share a number, so dropping an old one never stops a newer one.
static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);

/// The arguments of a call, as they were read.
struct Arguments {
    call: Event,
    registers: [u64; 6],
    pointees: Vec<(usize, Text)>,
}

/// A stream of events. There is one at a time in a session, and it stops when dropped.
pub struct Tracer {
    handle: Arc<Handle>,
    filter: TraceFilter,
    /// `None` for a key that the filter leaves out.
    rows: HashMap<Key, Option<Row>>,
    kernel_stacks: Option<KernelStacks>,
    symboliser: Symboliser,
    /// By task: what has come ahead of its next event.
    extras: HashMap<u64, Extras>,
    /// By task: the arguments of the call that it is in, if the call destroys them, as `execve` does.
    entries: HashMap<u64, Arguments>,
    held: HeldBack<Vec<u8>>,
    released: VecDeque<Vec<u8>>,
    overflowed: u64,
    number: u32,
    _kprobes: Vec<OwnedFd>,
}

impl Tracer {
    pub(crate) fn start(handle: Arc<Handle>, filter: TraceFilter) -> Result<Self> {
        let shared = &handle.shared;
        let mut ring = lock(handle.traces.as_ref().context("this session cannot stream events")?);
        let kprobes =
            functions::attach(handle.function_program.as_ref(), filter.kernel_functions())?;
        let kernel_stacks = filter.with_stacks.then(KernelStacks::read).transpose()?;
        let number = NEXT_NUMBER.fetch_add(1, SeqCst);
        shared.tracing.store(0, SeqCst);
        while next_in(&mut ring, &handle).is_some() {}
        drop(ring);
        filter.install(&handle);
        shared.lost_traces.store(0, SeqCst);
        shared.tracing.store(number, SeqCst);
        Ok(Self {
            handle,
            filter,
            rows: HashMap::new(),
            kernel_stacks,
            symboliser: Symboliser::default(),
            extras: HashMap::new(),
            entries: HashMap::new(),
            held: HeldBack::default(),
            released: VecDeque::new(),
            overflowed: 0,
            number,
            _kprobes: kprobes,
        })
    }

    /// How many wanted events there was no room for.
    pub fn lost(&self) -> u64 {
        self.handle.shared.lost_traces.load(SeqCst) + self.overflowed
    }

    /// The next event, if one is waiting. It never blocks.
    pub fn next_event(&mut self) -> Option<Occurrence> {
        loop {
            let bytes = self.next_report()?;
            if let Some(event) = self.take_in(&bytes) {
                return Some(event);
            }
        }
    }

    fn next_report(&mut self) -> Option<Vec<u8>> {
        let focus = self.handle.control.focus();
        let (held, overflowed) = self.held.release(focus);
        self.released.extend(held);
        self.overflowed += overflowed;
        if let Some(held) = self.released.pop_front() {
            return Some(held);
        }
        let mut ring = lock(self.handle.traces.as_ref()?);
        while let Some((slot, bytes)) = next_in(&mut ring, &self.handle) {
            if let Some(bytes) = self.held.pass(focus, slot, bytes) {
                return Some(bytes);
            }
        }
        if focus == Focus::Waiting {
            self.held.sweep(&self.handle.shared);
        }
        None
    }

    /// Returns the event that this report completes, if it does.
    fn take_in(&mut self, bytes: &[u8]) -> Option<Occurrence> {
        if self.rows.len().max(self.entries.len()).max(self.extras.len()) >= MAX_CACHED {
            (self.rows, self.entries, self.extras) = Default::default();
        }
        let header: TraceHeader = memory::read(bytes)?;
        if header.kind != TraceKind::EVENT && header.kind != TraceKind::ENTRY {
            self.extras.entry(header.serial).or_default().add(&header, bytes);
            return None;
        }
        let report: TraceReport = memory::read(bytes)?;
        let extras = self.extras.remove(&header.serial);
        let mut extras = extras.filter(|it| it.time == header.time).unwrap_or_default();
        let pointees = std::mem::take(&mut extras.pointees);
        let mut arguments = Arguments { call: report.call, registers: report.args, pointees };
        if header.kind == TraceKind::ENTRY {
            self.entries.insert(header.serial, arguments);
            return None;
        }
        // A refused call never entered, so an entry is then that of an earlier one.
        if report.key.event.surface() == SurfaceCode::SYSCALL
            && !report.key.event.outcome().is_refusal()
        {
            let is_this_call = |entry: &Arguments| entry.call.number() == report.call.number();
            if let Some(mut entry) = self.entries.remove(&header.serial).filter(is_this_call) {
                // A call that failed has destroyed nothing, and may have brought its arguments into memory.
                if report.key.event.outcome() == OutcomeCode::ERROR {
                    let is_read_again =
                        |at: &usize| arguments.pointees.iter().any(|it| it.0 == *at);
                    entry.pointees.retain(|(at, _)| !is_read_again(at));
                    entry.pointees.append(&mut arguments.pointees);
                }
                arguments = entry;
            }
        }
        self.decode(&report, arguments, extras)
    }

    fn decode(
        &mut self,
        report: &TraceReport,
        arguments: Arguments,
        extras: Extras,
    ) -> Option<Occurrence> {
        let row = self.row(Key { event: report.key.event.untimed(), ..report.key })?;
        let abi = decode::abi(report.call);
        let syscall = (report.call != Event::NONE).then(|| abi.syscall(report.call.number()));
        let Arguments { registers, pointees, .. } = arguments;
        let paths = syscall
            .as_deref()
            .filter(|_| !pointees.is_empty())
            .map_or(&[][..], Signature::path_arguments);
        let returned =
            row.surface == Surface::Syscall && matches!(row.outcome, Outcome::Ok | Outcome::Error);
        let caller = Some(report.result.cast_unsigned())
            .filter(|&it| row.surface == Surface::Kfunc && it != 0);
        let stack = self.kernel_stacks.as_mut().map(|it| it.frames(&extras.kernel_stack, caller));
        Some(Occurrence {
            at_ns: self.handle.clock.nanos(report.header.time),
            pid: report.pid,
            tid: report.tid,
            thread: Text::from_c_bytes(&report.name.to_bytes()),
            row,
            call: syscall.as_ref().map(|name| abi.describe_call(name, registers, &pointees)),
            args: syscall.map(|_| registers),
            paths: pointees
                .into_iter()
                .filter(|(at, _)| paths.contains(at))
                .map(|(_, path)| path)
                .collect(),
            result: returned.then_some(report.result),
            duration_ns: report.key.event.nanos(),
            stack: stack.unwrap_or_default(),
            user_stack: extras.user_frames(report.pid, &mut self.symboliser),
            returned_file: extras.returned_file,
        })
    }

    /// `None` if the filter leaves it out.
    fn row(&mut self, key: Key) -> Option<Row> {
        let decode = || {
            let mut row = self.handle.decoder.row(&key);
            if key.event.surface() == SurfaceCode::FUNCTION {
                let name = self.filter.kernel_functions().nth(key.event.number() as usize)?.clone();
                row = Row { surface: Surface::Kfunc, name, abi: None, detail: None, ..row };
            }
            Some(row).filter(|row| self.filter.admits(row))
        };
        let mut row = self.rows.entry(key).or_insert_with(decode).clone()?;
        // A key holds a slot, which may have gone to another sandbox since the row was decoded.
        row.sandbox = self.handle.decoder.sandbox(key.context.sandbox());
        Some(row)
    }
}

/// Takes the next report out of the ring, with the slot of its sandbox.
fn next_in(ring: &mut RingBuf<MapData>, handle: &Handle) -> Option<(u16, Vec<u8>)> {
    let bytes = ring.next()?.to_vec();
    let slot = memory::read::<TraceHeader>(&bytes)?.sandbox;
    handle.shared.has_read(slot, Resource::TRACES, &bytes);
    Some((slot, bytes))
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // A newer stream may have taken over already.
        let _ = self.handle.shared.tracing.compare_exchange(self.number, 0, SeqCst, SeqCst);
    }
}
