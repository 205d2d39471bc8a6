//! What watching LSM hooks adds. It runs in the emulated lab, so only its ratios mean anything.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    Bench, output,
    tool::{self, GETPPID, RECORDING, Reach, Tool},
};

/// The first is the baseline.
const SETTINGS: [(&str, &[&str]); 3] = [
    ("off (`--surfaces syscall`)", &["--surfaces=syscall"]),
    ("the default set", &[]),
    ("`--all-hooks`", &["--all-hooks"]),
];
const HOOKED_FUNCTIONS: &str = "/sys/kernel/tracing/enabled_functions";
const BATCHES: u64 = 100;
const BATCH: u64 = 200;

pub fn measure(bench: &Bench) -> Result<()> {
    // The first start also reads the binaries from the host.
    turn(bench, SETTINGS[0].1)?;
    let mut results = SETTINGS.map(|_| [f64::INFINITY; 4]);
    for _ in 0..bench.rounds {
        for (index, ((name, flags), best)) in SETTINGS.into_iter().zip(&mut results).enumerate() {
            wait_for_detaching()?;
            for (best, time) in best.iter_mut().zip(turn(bench, flags)?) {
                *best = best.min(time);
            }
            let opens = tool::total(&tool::rows(bench, RECORDING)?, "file_open");
            ensure!(index == 0 || opens >= BATCHES * BATCH, "{name} saw only {opens} opens");
        }
    }

    let columns = ["LSM hooks", "start", "start and end", "`getppid`", "`open` and `close`"];
    output::table("LSM hooks", &columns);
    for ((name, _), times) in SETTINGS.into_iter().zip(results) {
        let ratio = |(time, off): (f64, f64)| format!("{:.2}×", time / off);
        output::row(name, &times.into_iter().zip(results[0]).map(ratio).collect::<Vec<_>>());
    }
    Ok(())
}

/// A recorder's hooks come off in the background after its end, which would slow the next turn.
fn wait_for_detaching() -> Result<()> {
    let start = Instant::now();
    while fs::read_to_string(HOOKED_FUNCTIONS)?.contains("security_") {
        ensure!(start.elapsed() < Duration::from_secs(300), "the hooks never came off");
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// The times of the table's columns.
fn turn(bench: &Bench, flags: &'static [&'static str]) -> Result<[f64; 4]> {
    let began = Instant::now();
    let mut watched = Tool::Record(flags).watch(bench, Reach::Load)?;
    let start = began.elapsed().as_secs_f64();
    let call = watched.load.order(&format!("calls {BATCHES} {BATCH}"))?;
    let open = watched.load.order(&format!("opens {BATCHES} {BATCH}"))?;
    let began = Instant::now();
    watched.load.dismiss().finish()?;
    let end = began.elapsed().as_secs_f64();
    let counted = tool::total(&tool::rows(bench, RECORDING)?, GETPPID.0);
    ensure!(counted == BATCHES * BATCH, "{counted} calls were counted, of {}", BATCHES * BATCH);
    Ok([start, start + end, call, open])
}
