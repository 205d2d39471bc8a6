//! What `top` costs in a real terminal, while it watches a million calls a second.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    Bench,
    load::{Load, Process},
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

/// Replays the recording and presses End. Returns the worst frame in seconds, and the peak memory.
pub fn jump_to_the_end(bench: &Bench) -> Result<(f64, f64)> {
    const ALTERNATE_SCREEN: &str = "\x1b[?1049h";
    const END_KEY: &str = "\x1b[F";
    let top = format!(
        r#"stty cols 120 rows 40; echo $$ >top.pid; exec "$OBSERVATORY" top -v {RECORDING} 2>{LOG}"#
    );
    let mut script = bench.command("script", &["--quiet", "--return", "-c", &top, "/dev/null"]);
    script.env("OBSERVATORY", &bench.observatory);
    script.env("SHELL", "/bin/sh").env("TERM", "xterm-256color");
    let mut terminal = Process::start(bench, "replay", &mut script)?;
    terminal.wait_for(ALTERNATE_SCREEN)?;
    terminal.press(END_KEY)?;
    // Far longer than the target, so that the frame has been drawn.
    thread::sleep(Duration::from_secs(5));
    let peak =
        usage::peak_resident_bytes(fs::read_to_string(bench.path("top.pid"))?.trim().parse()?)?;
    terminal.press("q")?;
    terminal.finish()?;
    let log = fs::read_to_string(bench.path(LOG))?;
    let worst =
        frame_millis(&log, "worst ").with_context(|| format!("no frame times in:\n{log}"))?;
    Ok((worst / 1e3, peak))
}

/// Reads `LABEL 123 us`.
fn frame_millis(log: &str, label: &str) -> Option<f64> {
    Some(log.split_once(label)?.1.split(' ').next()?.parse::<f64>().ok()? / 1e3)
}
