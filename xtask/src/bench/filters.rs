//! How long the analysis of a hostile seccomp stack takes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Bench, output};
use crate::process::Run;

pub fn measure(bench: &Bench) -> Result<()> {
    let mut best = BTreeMap::new();
    for _ in 0..bench.rounds {
        for line in bench.command(&bench.helper, &["filters"]).text()?.lines() {
            let [name, seconds, undecided] = Vec::from_iter(line.split('\t'))[..] else {
                bail!("the helper printed `{line}`")
            };
            let unmeasured = (f64::INFINITY, undecided.to_owned());
            let (least, _) = best.entry(name.to_owned()).or_insert(unmeasured);
            *least = least.min(seconds.parse()?);
        }
    }
    output::table("Hostile filters", &["stack", "s", "calls undecided"]);
    for (name, (seconds, undecided)) in &best {
        output::row(name, &[format!("{seconds:.2}"), undecided.clone()]);
    }
    output::targets();
    let slowest = best.values().map(|(seconds, _)| *seconds).fold(0.0, f64::max);
    output::at_most("the slowest analysis", slowest, 1.0, " s");
    Ok(())
}
