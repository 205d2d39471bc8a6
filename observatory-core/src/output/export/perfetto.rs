//! A recording as a timeline, in the Trace Event JSON format that Perfetto opens.
//!
//! Each sandbox of each run is a process, with tracks for its phases, its steps and each role's
//! events, and a counter of each role's calls a second. Ticks are streamed, not kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use serde_json::{Value, json};

use crate::{
    files::recording::{PhaseMark, Record, Tick},
    footprint::{Run, Runs},
    model::{Millis, Outcome, Phase, Role, Row, SandboxId, Surface, TaskChange, names::call},
    output::ReportError,
};

type Result<T> = std::result::Result<T, ReportError>;

impl Runs {
    /// Writes the runs as a timeline that Perfetto opens.
    pub fn write_perfetto(mut self, out: &mut dyn Write) -> Result<()> {
        let mut trace =
            Trace { out, events: 0, tracks: BTreeMap::new(), processes: BTreeMap::new() };
        for index in 0.. {
            let mut timeline =
                Timeline { index, drawn_to: BTreeMap::new(), marks: BTreeMap::new() };
            let run = self.next_run_with(|run, _, record| {
                record.map_or(Ok(()), |record| timeline.draw(run, record, &mut trace))
            })?;
            let Some(run) = run else { break };
            timeline.finish(&run, &mut trace)?;
        }
        Ok(trace.out.write_all(b"\n]}\n")?)
    }
}

/// A run's place in the file, and a sandbox in it.
type Process = (usize, SandboxId);

struct Trace<'a> {
    out: &'a mut dyn Write,
    events: u64,
    processes: BTreeMap<Process, usize>,
    tracks: BTreeMap<(Process, String), usize>,
}

impl Trace<'_> {
    fn emit(&mut self, process: Process, mut event: Value) -> Result<()> {
        let next = self.processes.len() + 1;
        event["pid"] = json!(self.processes.entry(process).or_insert(next));
        let opening = r#"{"displayTimeUnit": "ms", "traceEvents": ["#;
        write!(self.out, "{}\n{event}", if self.events == 0 { opening } else { "," })?;
        self.events += 1;
        Ok(())
    }

    fn emit_on(&mut self, process: Process, track: &str, mut event: Value) -> Result<()> {
        // Far from the process ids, since a thread whose id is its process's would stand for it.
        let next = self.tracks.len() + 1_000_000;
        let tid = *self.tracks.entry((process, track.to_owned())).or_insert(next);
        if tid == next {
            let name =
                json!({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": track}});
            self.emit(process, name)?;
        }
        event["tid"] = json!(tid);
        self.emit(process, event)
    }
}

fn micros(time: Millis) -> u64 {
    time.0.saturating_mul(1000)
}

fn instant(at: Millis, name: &str, args: Value) -> Value {
    json!({"ph": "i", "s": "t", "ts": micros(at), "name": name, "args": args})
}

fn rate(at: Millis, role: &Role, calls_a_second: u64) -> Value {
    json!({"ph": "C", "ts": micros(at), "name": role, "args": {"calls/s": calls_a_second}})
}

struct Timeline {
    index: usize,
    marks: BTreeMap<SandboxId, Vec<PhaseMark>>,
    /// Up to when each role's counter is drawn. It still has to fall to zero there.
    drawn_to: BTreeMap<(SandboxId, Role), Millis>,
}

impl Timeline {
    fn marks_of(&self, sandbox: SandboxId) -> &[PhaseMark] {
        self.marks.get(&sandbox).map_or(&[], Vec::as_slice)
    }

    fn draw(&mut self, run: &Run, record: &Record, trace: &mut Trace) -> Result<()> {
        let (sandbox, track, event) = match record {
            Record::Tick(tick) => return self.draw_rates(run, tick, trace),
            Record::Phase(mark) => {
                self.marks.entry(mark.sandbox).or_default().push(mark.clone());
                return Ok(());
            }
            Record::Task(task) if !matches!(task.change, TaskChange::Born | TaskChange::Exit) => {
                let args = json!({"tid": task.tid, "pid": task.pid, "command": task.command});
                let name = format!("{} {}", task.change, task.name);
                (task.sandbox, format!("role {}", task.role), instant(task.at, &name, args))
            }
            Record::Refusal(refusal) => {
                let name = format!("refused {}", call(&refusal.syscall, Some(refusal.abi), None));
                let args = json!({"what": refusal.describe()});
                (
                    refusal.sandbox,
                    format!("role {}", refusal.role),
                    instant(refusal.at, &name, args),
                )
            }
            _ => return Ok(()),
        };
        trace.emit_on((self.index, sandbox), &track, event)
    }

    /// Spreads each count over the part of the tick in which its phase and step held, since a whole
    /// run may be shorter than a tick.
    fn draw_rates(&mut self, run: &Run, tick: &Tick, trace: &mut Trace) -> Result<()> {
        let mut calls = BTreeMap::<_, u64>::new();
        for (id, count) in &tick.counts {
            let row = run.row(*id).map(|seen| &seen.row);
            let on_host = row.filter(|row| row.outcome != Outcome::Intercepted);
            if let Some(row) = on_host.filter(|row| row.surface == Surface::Syscall) {
                let key = (
                    row.sandbox,
                    &row.role,
                    window(self.marks_of(row.sandbox), row, run.elapsed, tick.at),
                );
                let total = calls.entry(key).or_default();
                *total = total.saturating_add(*count);
            }
        }
        for ((sandbox, role, (from, to)), count) in calls {
            let (process, counter) = ((self.index, sandbox), (sandbox, role.clone()));
            let drawn_to = self.drawn_to.get(&counter).copied();
            if let Some(paused) = drawn_to.filter(|&drawn_to| drawn_to < from) {
                trace.emit(process, rate(paused, role, 0))?;
            }
            let from = from.max(drawn_to.unwrap_or_default());
            let millis = to.0.saturating_sub(from.0).max(1);
            trace.emit(process, rate(from, role, count.saturating_mul(1000) / millis))?;
            self.drawn_to.insert(counter, Millis(from.0.saturating_add(millis)));
        }
        Ok(())
    }

    fn finish(self, run: &Run, trace: &mut Trace) -> Result<()> {
        for ((sandbox, role), &drawn_to) in &self.drawn_to {
            trace.emit((self.index, *sandbox), rate(drawn_to, role, 0))?;
        }
        let end = run.elapsed;
        let mut sandboxes: BTreeSet<_> = run.rows().map(|(row, _)| row.sandbox).collect();
        sandboxes.extend(run.sandboxes.keys());
        if sandboxes.is_empty() {
            sandboxes.insert(SandboxId::OUTSIDE);
        }
        for id in sandboxes {
            let process = (self.index, id);
            let subject = run.sandboxes.get(&id).map(|sandbox| match &sandbox.name {
                Some(name) => format!("{} {id} ({name})", sandbox.runtime),
                None => format!("{} {id}", sandbox.runtime),
            });
            let subject = subject.unwrap_or_else(|| run.header.target.to_string());
            let name = format!("{subject}, run {}", run.header.run);
            trace.emit(
                process,
                json!({"ph": "M", "name": "process_name", "args": {"name": name}}),
            )?;
            let life = run.sandboxes.get(&id).map(|sandbox| (sandbox.started, sandbox.ended));
            let (started, ended) = life.unwrap_or_default();
            for (track, event) in
                spans(self.marks_of(id), started.unwrap_or_default(), ended.unwrap_or(end))
            {
                trace.emit_on(process, track, event)?;
            }
            for gap in run.gaps().filter(|gap| gap.sandbox.is_none_or(|sandbox| sandbox == id)) {
                let event = span(&format!("INCOMPLETE: {gap}"), Millis(0), end);
                trace.emit_on(process, "gaps", event)?;
            }
        }
        Ok(())
    }
}

/// When, between the `last_tick` and `now`, the row's sandbox was in its phase and step.
fn window(marks: &[PhaseMark], row: &Row, last_tick: Millis, now: Millis) -> (Millis, Millis) {
    let mut to = now;
    for mark in marks.iter().rev() {
        if (mark.phase, &mark.step) == (row.phase, &row.step) {
            return (mark.at.max(last_tick), to);
        }
        to = mark.at.min(now);
    }
    (last_tick, to)
}

fn span(name: &str, from: Millis, to: Millis) -> Value {
    json!({"ph": "X", "name": name, "ts": micros(from), "dur": micros(to).saturating_sub(micros(from))})
}

/// The phases and steps of one sandbox, each with its track.
fn spans(marks: &[PhaseMark], start: Millis, end: Millis) -> Vec<(&'static str, Value)> {
    let Some(first) = marks.first() else {
        return vec![("phases", span(Phase::Workload.into(), start, end))];
    };
    let mut phases: Vec<_> = marks.iter().map(|mark| (mark.at, mark.phase)).collect();
    if first.phase != Phase::Setup {
        phases.insert(0, (start, Phase::Setup));
    }
    phases.dedup_by_key(|(_, phase)| *phase);
    let mut spans = Vec::new();
    for (index, &(at, phase)) in phases.iter().enumerate() {
        let until = phases.get(index + 1).map_or(end, |(next, _)| *next);
        spans.push(("phases", span(phase.into(), at, until)));
    }
    for (index, mark) in marks.iter().enumerate() {
        let until = marks.get(index + 1).map_or(end, |next| next.at);
        spans.extend(mark.step.as_ref().map(|step| ("steps", span(step, mark.at, until))));
    }
    spans
}
