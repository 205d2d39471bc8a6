//! What watching LSM hooks adds. It runs in the emulated lab, so only its ratios mean anything.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{
    Bench, output,
    tool::{self, GETPPID, RECORDING, Reach, Tool},
};

/// The first is the baseline. The slowest to detach comes last, so that it disturbs no other.
const SETTINGS: [(&str, &[&str]); 3] = [
    ("off (`--surfaces syscall`)", &["--surfaces=syscall"]),
    ("the default set", &[]),
    ("`--all-hooks`", &["--all-hooks"]),
];
const BATCHES: u64 = 100;
const BATCH: u64 = 200;

pub fn measure(bench: &Bench) -> Result<()> {
    // The first start also reads the binaries from the host.
    turn(bench, SETTINGS[0].1)?;
    let mut baseline = None;
    let columns = ["LSM hooks", "start", "start and end", "`getppid`", "`open` and `close`"];
    output::table("LSM hooks", &columns);
    for (name, flags) in SETTINGS {
        let times = turn(bench, flags)?;
        let opens = tool::total(&tool::rows(bench, RECORDING)?, "file_open");
        ensure!(baseline.is_none() || opens >= BATCHES * BATCH, "{name} saw only {opens} opens");
        let ratios = times.into_iter().zip(*baseline.get_or_insert(times));
        output::row(
            name,
            &ratios.map(|(time, off)| format!("{:.2}×", time / off)).collect::<Vec<_>>(),
        );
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
