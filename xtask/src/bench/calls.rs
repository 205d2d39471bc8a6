//! The time that each tool adds to one syscall, of the watched process and of a bystander.

use anyhow::Result;

use super::{
    Bench,
    load::Load,
    output::{self, Accuracy},
    tool::{GETPPID, Reach, Script, Tool},
};

const LEAN: Tool = Tool::Record(&["--lean"]);
const DEFAULT: Tool = Tool::Record(&[]);
const LATENCY: Tool = Tool::Record(&["--latency"]);
const TOOLS: [Tool; 13] = [
    Tool::Nothing,
    Tool::Floor("lean"),
    LEAN,
    Tool::Syscount(&[]),
    Tool::Bpftrace(Script::Calls),
    Tool::Floor("default"),
    DEFAULT,
    Tool::Bpftrace(Script::Outcomes),
    Tool::Bpftrace(Script::Both),
    LATENCY,
    Tool::Syscount(&["-L"]),
    Tool::Perf,
    Tool::Strace,
];
const BATCHES: u64 = 100;
const BATCH: u64 = 10_000;
/// For the two tools that are some hundred times slower than the rest.
const SLOW_BATCH: u64 = 500;

/// Nanoseconds a call, in the best batch so far.
#[derive(Clone, Copy)]
struct Best {
    watched: f64,
    bystander: f64,
    accuracy: Accuracy,
}

pub fn measure(bench: &Bench) -> Result<()> {
    let worst = f64::INFINITY;
    let mut results =
        TOOLS.map(|_| Best { watched: worst, bystander: worst, accuracy: Accuracy::default() });
    let mut bystander = Load::alone(bench, "bystander")?;
    for _ in 0..bench.rounds {
        for (tool, best) in TOOLS.into_iter().zip(&mut results) {
            let batch = if matches!(tool, Tool::Perf | Tool::Strace) { SLOW_BATCH } else { BATCH };
            let mut watched = tool.watch(bench, Reach::Load)?;
            best.watched =
                best.watched.min(watched.load.order(&format!("calls {BATCHES} {batch}"))?);
            best.bystander =
                best.bystander.min(bystander.order(&format!("calls {BATCHES} {BATCH}"))?);
            best.accuracy.add(watched.finish(bench, GETPPID)?, BATCHES * batch);
        }
    }
    print(&results);
    Ok(())
}

fn print(results: &[Best; TOOLS.len()]) {
    let of = |tool| results[TOOLS.iter().position(|&listed| listed == tool).expect("it is listed")];
    let added = |tool| of(tool).watched - of(Tool::Nothing).watched;
    let columns = ["attached", "watched, ns", "added, ns", "bystander, ns", "count"];
    output::table("One syscall", &columns);
    for tool in TOOLS {
        let Best { watched, bystander, accuracy } = of(tool);
        let [watched, added, bystander] =
            [watched, added(tool), bystander].map(|nanos| format!("{nanos:.1}"));
        output::row(&tool.name(), &[watched, added, bystander, accuracy.describe()]);
    }

    output::targets();
    let compare = |ours: Tool, other: Tool, limit| {
        let what = format!("added by {} ÷ {}", ours.name(), other.name());
        output::at_most(&what, added(ours) / added(other), limit, "×");
    };
    compare(LEAN, Tool::Syscount(&[]), 0.75);
    compare(DEFAULT, Tool::Bpftrace(Script::Both), 0.5);
    compare(LATENCY, Tool::Syscount(&["-L"]), 0.65);
    for (ours, floor) in [(LEAN, Tool::Floor("lean")), (DEFAULT, Tool::Floor("default"))] {
        // 1.3 times the floor, or the floor plus 15 ns if that is more.
        compare(ours, floor, f64::max(1.3, 1.0 + 15.0 / added(floor)));
    }
}
