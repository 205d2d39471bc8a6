//! What `top` costs in a real terminal, while it watches a million calls a second.

use std::{fs, time::Instant};

use anyhow::{Context, Result, ensure};

use super::{
    Bench,
    load::Load,
    output::{self, Accuracy},
    tool::{self, GETPPID, RECORDING},
    usage,
};

const RATE: u32 = 1_000_000;
const SECONDS: u32 = 10;
const LOG: &str = "top.log";

pub fn measure(bench: &Bench) -> Result<()> {
    let top = format!(
        r#"stty cols 120 rows 40; exec "$OBSERVATORY" top -v -o {RECORDING} -- "$HELPER" load watched 2>{LOG}"#
    );
    let mut terminal = bench.command("script", &["--quiet", "--return", "-c", &top, "/dev/null"]);
    terminal.env("OBSERVATORY", &bench.observatory).env("HELPER", &bench.helper);
    terminal.env("SHELL", "/bin/sh").env("TERM", "xterm-256color");
    let mut load = Load::start(bench, "watched", terminal)?;
    let top = usage::parent(load.pid)?;
    // The view of syscalls.
    load.process.press("2")?;

    let (start, cpu_before) = (Instant::now(), usage::cpu_seconds(top)?);
    let rate = load.order(&format!("pace {RATE} {SECONDS}"))?;
    let share = (usage::cpu_seconds(top)? - cpu_before) / start.elapsed().as_secs_f64() * 100.0;
    ensure!(rate > 0.98 * f64::from(RATE), "the load reached only {rate:.0} calls a second");
    let mut terminal = load.dismiss();
    // `top` stays open after its command has ended, and writes the trailer at once.
    terminal.poll(|| fs::read_to_string(bench.path(RECORDING)).ok()?.find("{\"trailer\""))?;
    terminal.press("q")?;
    terminal.finish()?;

    let mut accuracy = Accuracy::default();
    let counted = tool::total(&tool::rows(bench, RECORDING)?, GETPPID.0);
    accuracy.add(Some(counted), (RATE * SECONDS).into());
    let log = fs::read_to_string(bench.path(LOG))?;
    let [median, worst] = ["median ", "worst "].map(|label| frame_millis(&log, label));
    let (median, worst) =
        median.zip(worst).with_context(|| format!("no frame times in:\n{log}"))?;

    let columns = ["watched", "of a core", "median frame, ms", "worst frame, ms", "count"];
    output::table("The TUI", &columns);
    let figures = [
        format!("{share:.1}%"),
        format!("{median:.2}"),
        format!("{worst:.2}"),
        accuracy.describe(),
    ];
    output::row(&format!("{} calls a second", output::number(RATE)), &figures);
    output::targets();
    output::at_most("share of a core", share, 3.0, "%");
    output::at_most("the worst frame", worst, 5.0, " ms");
    Ok(())
}

/// Reads `LABEL 123 us`.
fn frame_millis(log: &str, label: &str) -> Option<f64> {
    Some(log.split_once(label)?.1.split(' ').next()?.parse::<f64>().ok()? / 1e3)
}
