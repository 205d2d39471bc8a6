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
const WITHOUT_SYSCALLS: Tool = Tool::PreemptSafe(&Tool::WithoutSyscalls);
const LEAN_FLOOR: Tool = Tool::Floor("lean");
const FLOOR: Tool = Tool::Floor("default");
/// Ours in the fast mode, its peer, and the limits in that mode and in the preempt-safe one.
const PEERS: [(&Tool, Tool, [f64; 2]); 3] = [
    (&LEAN, Tool::Syscount(&[]), [0.75, 0.95]),
    (&DEFAULT, Tool::Bpftrace(Script::Both), [0.4, 0.55]),
    (&LATENCY, Tool::Syscount(&["-L"]), [0.6, 0.85]),
];
/// Each of ours, with its like in the build that `--against` names.
const OTHER_BUILD: [(Tool, Tool); 2] =
    [(LEAN, Tool::OtherBuild(&["--lean"])), (DEFAULT, Tool::OtherBuild(&[]))];
const TOOLS: [Tool; 19] = [
    Tool::Nothing,
    WITHOUT_SYSCALLS,
    LEAN_FLOOR,
    LEAN,
    Tool::PreemptSafe(&LEAN_FLOOR),
    Tool::PreemptSafe(&LEAN),
    Tool::Syscount(&[]),
    Tool::Bpftrace(Script::Calls),
    FLOOR,
    DEFAULT,
    Tool::PreemptSafe(&FLOOR),
    Tool::PreemptSafe(&DEFAULT),
    Tool::Bpftrace(Script::Outcomes),
    Tool::Bpftrace(Script::Both),
    LATENCY,
    Tool::PreemptSafe(&LATENCY),
    Tool::Syscount(&["-L"]),
    Tool::Perf,
    Tool::Strace,
];
const BATCHES: u64 = 300;
const BATCH: u64 = 4_000;
/// For the two tools that are some hundred times slower than the rest.
const SLOW_BATCH: u64 = 100;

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
    for (ours, peer, [fast, safe]) in PEERS {
        compare(*ours, peer, fast);
        compare(Tool::PreemptSafe(ours), peer, safe);
    }
    let added_beside = |tool| of(tool).bystander - of(Tool::Nothing).bystander;
    for (ours, floor) in [(&LEAN, &LEAN_FLOOR), (&DEFAULT, &FLOOR)] {
        for (ours, floor) in [(*ours, *floor), (Tool::PreemptSafe(ours), Tool::PreemptSafe(floor))]
        {
            compare(ours, floor, 1.25);
            output::added_at_most(
                "the same for a bystander",
                added_beside(ours),
                added_beside(floor),
                1.1,
            );
        }
    }
    let slowest = of(WITHOUT_SYSCALLS).watched.max(of(WITHOUT_SYSCALLS).bystander);
    let bare = of(Tool::Nothing).watched.min(of(Tool::Nothing).bystander);
    output::at_most("a call under `--without-syscalls` ÷ with nothing", slowest / bare, 1.02, "×");
    for (ours, other) in OTHER_BUILD.into_iter().filter(|&(_, other)| find(other).is_some()) {
        compare(ours, other, 1.0);
    }
}
