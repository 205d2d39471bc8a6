//! Makes up the recording of a busy sandbox, as long as is asked for, through the real writer.

use std::path::Path;

use anyhow::{Context, Result};
use observatory_core::{
    files::{Reader, Record, RowId, Tick, Trailer, Writer},
    model::{Abi, Millis, Row, SandboxId, Surface, TaskChange, TaskEvent},
};

const ROLES: [&str; 5] = ["vmm", "vcpu", "sentry", "gofer", "guest"];
const CALLS_PER_ROLE: usize = 100;
/// Each tick counts one row in this many, chosen at random.
const ONE_IN: u32 = 5;
const TICK_MILLIS: u64 = 250;

/// Returns the sum of all counts.
pub fn write(template: &Path, output: &Path, minutes: u64) -> Result<u64> {
    let mut writer = Writer::create(output)?;
    writer.write(&Reader::open(template)?.next().context("the template is empty")??)?;
    let mut rows = 0;
    for role in ROLES {
        for (_, name) in Abi::X86_64.syscalls().take(CALLS_PER_ROLE) {
            writer.write(&Record::Row(Row::new(role, Surface::Syscall, name)))?;
            rows += 1;
        }
    }
    let (mut random, mut total, end) = (fastrand::Rng::with_seed(1), 0, minutes * 60_000);
    for at in (1..=end / TICK_MILLIS).map(|tick| Millis(tick * TICK_MILLIS)) {
        let mut counts = Vec::new();
        for row in (0..rows).map(RowId) {
            if random.u32(..ONE_IN) == 0 {
                let magnitude = random.u32(..14);
                counts.push((row, random.u64(1..=1 << magnitude)));
            }
        }
        total += counts.iter().map(|(_, count)| count).sum::<u64>();
        if at.0.is_multiple_of(1000) {
            for change in [TaskChange::Born, TaskChange::Exec, TaskChange::Exit] {
                writer.write(&Record::Task(task_event(at, change)))?;
            }
        }
        writer.write(&Record::Tick(Tick { at, counts, ..Tick::default() }))?;
    }
    writer.write(&Record::Trailer(Trailer { at: Millis(end), status: Some(0) }))?;
    writer.finish()?;
    Ok(total)
}

/// Of the process that comes and goes in this second.
fn task_event(at: Millis, change: TaskChange) -> TaskEvent {
    let serial = at.0 / 1000;
    let pid = 1000 + (serial % 30_000) as u32;
    TaskEvent {
        at,
        change,
        serial,
        tid: pid,
        pid,
        parent_pid: 999,
        sandbox: SandboxId::OUTSIDE,
        role: "guest".into(),
        name: "cc".into(),
        command: (change == TaskChange::Exec).then(|| format!("cc -c part{serial}.c").into()),
    }
}
