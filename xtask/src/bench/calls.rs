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
const SAFE: Tool = Tool::PreemptSafe(&DEFAULT);
const SAFE_FLOOR: Tool = Tool::PreemptSafe(&Tool::Floor("default"));
/// Each of ours, with its like in the build that `--against` names.
const OTHER_BUILD: [(Tool, Tool); 2] =
    [(LEAN, Tool::OtherBuild(&["--lean"])), (DEFAULT, Tool::OtherBuild(&[]))];
const TOOLS: [Tool; 15] = [
    Tool::Nothing,
    Tool::Floor("lean"),
    LEAN,
    Tool::Syscount(&[]),
    Tool::Bpftrace(Script::Calls),
    Tool::Floor("default"),
    DEFAULT,
    SAFE_FLOOR,
    SAFE,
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
    let others = OTHER_BUILD.iter().map(|(_, other)| *other).filter(|_| bench.against.is_some());
    let unmeasured = Best { watched: worst, bystander: worst, accuracy: Accuracy::default() };
    let mut results: Vec<_> =
        TOOLS.into_iter().chain(others).map(|tool| (tool, unmeasured)).collect();
    let mut bystander = Load::alone(bench, "bystander")?;
    for _ in 0..bench.rounds {
        for (tool, best) in &mut results {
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

fn print(results: &[(Tool, Best)]) {
    let find = |tool| results.iter().find(|(listed, _)| *listed == tool).map(|(_, best)| *best);
    let of = |tool| find(tool).expect("it is listed");
    let added = |tool| of(tool).watched - of(Tool::Nothing).watched;
    let columns = ["attached", "watched, ns", "added, ns", "bystander, ns", "count"];
    output::table("One syscall", &columns);
    for &(tool, Best { watched, bystander, accuracy }) in results {
        let [watched, added, bystander] =
            [watched, added(tool), bystander].map(|nanos| format!("{nanos:.1}"));
        output::row(&tool.name(), &[watched, added, bystander, accuracy.describe()]);
    }

    output::targets();
    let compare = |ours: Tool, other: Tool, limit| {
        let what = format!("added by {} ÷ {}", ours.name(), other.name());
        output::added_at_most(&what, added(ours), added(other), limit);
    };
    compare(LEAN, Tool::Syscount(&[]), 0.75);
    compare(DEFAULT, Tool::Bpftrace(Script::Both), 0.5);
    compare(SAFE, Tool::Bpftrace(Script::Both), 0.8);
    compare(LATENCY, Tool::Syscount(&["-L"]), 0.65);
    for (ours, floor) in
        [(LEAN, Tool::Floor("lean")), (DEFAULT, Tool::Floor("default")), (SAFE, SAFE_FLOOR)]
    {
        // 1.3 times the floor, or the floor plus 15 ns if that is more.
        compare(ours, floor, f64::max(1.3, 1.0 + 15.0 / added(floor)));
    }
    for (ours, other) in OTHER_BUILD.into_iter().filter(|&(_, other)| find(other).is_some()) {
        compare(ours, other, 1.0);
    }
}
