//! The size of long recordings, and the time and memory that `show` needs for them.

use std::fs;

use anyhow::Result;

use super::{
    Bench,
    output::{self, Accuracy, MB},
    tool::{self, RECORDING},
    usage::Timed,
};
use crate::process::Run;

pub fn measure(bench: &Bench) -> Result<()> {
    Timed::run(
        bench,
        &bench.command(&bench.observatory, &["record", "-o", RECORDING, "--", "true"]),
    )?;
    let columns = ["recording", "file, MB", "`show`, s", "peak resident, MB", "count"];
    output::table("Long recordings", &columns);
    let (_, plain) = show(bench, "an hour", "hour.obs", 60)?;
    let (hour_bytes, hour) = show(bench, "an hour, compressed", "hour.obs.zst", 60)?;
    let (_, day) = show(bench, "a day, compressed", "day.obs.zst", 24 * 60)?;

    output::targets();
    output::at_most("`show` of an hour", plain.seconds.max(hour.seconds), 1.0, " s");
    output::at_most("an hour, compressed", hour_bytes / MB, 10.0, " MB");
    output::at_most("`show` of a day ÷ an hour", day.seconds / hour.seconds, 24.0, "×");
    Ok(())
}

/// Prints one row of the table, and returns the file's size and the best `show`.
fn show(bench: &Bench, name: &str, file: &str, minutes: u32) -> Result<(f64, Timed)> {
    let mut synthesise = bench.command(&bench.helper, &["synthesise", RECORDING, file]);
    let written = synthesise.arg(minutes.to_string()).text()?.trim().parse()?;
    let mut accuracy = Accuracy::default();
    let read = tool::rows(bench, file)?.iter().filter_map(|row| row["count"].as_u64()).sum();
    accuracy.add(Some(read), written);

    let (show, mut best) = (bench.command(&bench.observatory, &["show", file]), Timed::WORST);
    for _ in 0..bench.rounds {
        best = best.best(Timed::run(bench, &show)?);
    }
    let bytes = fs::metadata(bench.path(file))?.len() as f64;
    let [size, peak] = [bytes, best.peak_bytes].map(|bytes| format!("{:.1}", bytes / MB));
    output::row(name, &[size, format!("{:.2}", best.seconds), peak, accuracy.describe()]);
    Ok((bytes, best))
}
