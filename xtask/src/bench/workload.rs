//! How much each tool that counts outcomes slows real work that is nearly all syscalls.

use std::fs;

use anyhow::Result;

use super::{
    Bench,
    output::{self, Accuracy},
    tool::{Call, Reach, Script, Tool},
};
use crate::process::Run;

/// The first is the baseline, the second ours, and the rest are its peers.
const TOOLS: [Tool; 6] = [
    Tool::Nothing,
    Tool::Record(&[]),
    Tool::Bpftrace(Script::Outcomes),
    Tool::Bpftrace(Script::Both),
    Tool::Perf,
    Tool::Strace,
];
const FOLDERS: u64 = 100;
const FILES_PER_FOLDER: u64 = 100;
const WORK: &str = "shell tar -xf tree.tar; find tree -size +1 -newer tree.tar";
/// tar makes this call once for each file and folder.
const UTIMENSAT: Call = Call("utimensat", 280);
/// Runs in each turn. A short run has a better chance of going undisturbed.
const RUNS: u64 = 8;

pub fn measure(bench: &Bench) -> Result<()> {
    make_archive(bench)?;
    let mut results = TOOLS.map(|_| (f64::INFINITY, Accuracy::default()));
    for _ in 0..bench.rounds {
        for (tool, (best, accuracy)) in TOOLS.into_iter().zip(&mut results) {
            let runs = if matches!(tool, Tool::Perf | Tool::Strace) { 1 } else { RUNS };
            let mut watched = tool.watch(bench, Reach::Descendants)?;
            for _ in 0..runs {
                fs::remove_dir_all(bench.path("tree"))?;
                *best = best.min(watched.load.order(WORK)?);
            }
            let entries = 1 + FOLDERS + FOLDERS * FILES_PER_FOLDER;
            accuracy.add(watched.finish(bench, UTIMENSAT)?, runs * entries);
        }
    }

    let slowed = results.map(|(seconds, _)| (seconds / results[0].0 - 1.0) * 100.0);
    output::table("Untar, then find", &["attached", "ms", "slowed by", "count"]);
    for ((tool, (seconds, accuracy)), slowed) in TOOLS.into_iter().zip(results).zip(slowed) {
        let figures =
            [format!("{:.1}", seconds * 1e3), format!("{slowed:.1}%"), accuracy.describe()];
        output::row(&tool.name(), &figures);
    }
    output::targets();
    let best_peer = slowed[2..].iter().copied().fold(f64::INFINITY, f64::min);
    output::added_at_most("our slowdown ÷ the best peer's", slowed[1], best_peer, 1.0);
    Ok(())
}

fn make_archive(bench: &Bench) -> Result<()> {
    for folder in (0..FOLDERS).map(|folder| bench.path(&format!("tree/{folder}"))) {
        fs::create_dir_all(&folder)?;
        for file in 0..FILES_PER_FOLDER {
            fs::write(folder.join(file.to_string()), [b'x'; 1000])?;
        }
    }
    bench.command("tar", &["-cf", "tree.tar", "tree"]).run()
}
