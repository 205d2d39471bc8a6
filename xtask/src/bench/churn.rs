//! One recording of thousands of sandboxes that start and end one after another.

use std::{collections::BTreeSet, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    Bench,
    output::{self, MB},
    queries,
    scale::{self, CALLS_PER_GUEST, SETTLING},
    screen,
    tool::{RECORDING, Reach, Tool},
    usage::{self, Timed},
};
use crate::process::Run;

const CONTAINERS_RECORDING: &str = "containers.obs";
const CONTAINERS: u64 = 5_000;
const REPLAYED_CONTAINERS: u64 = 1_000;
const FILTERED_SANDBOXES: u64 = 5_000;
/// More than a 16-bit id can number.
const LIGHT_SANDBOXES: u64 = 66_000;
/// The lightest runtime: a copy of `env`, whose command is its guest.
const TOY_RULES: &str = r#"
runtime = "toy"
start = "runtime"

[[rule]]
on = "exec"
names = ["toy"]
to = "runtime"

[[rule]]
from = ["runtime"]
on = "exec"
to = "guest"
starts_guest = true
"#;

pub fn measure(bench: &Bench) -> Result<()> {
    scale::make_bundle(bench, 0)?;
    prepare(bench, "Sandboxes that come and go")?;
    let containers = Load {
        name: "runc containers",
        size: CONTAINERS * bench.percent / 100,
        command: "runc --root state run bench-$$-$n",
        calls: CALLS_PER_GUEST,
    };
    let (containers_peak, census) = containers.record(bench)?;
    let name = census["last_name"].as_str().context("the last container has no name")?;
    let show = bench.command(&bench.observatory, &["show", RECORDING, "--sandbox", name]);
    let mut shown = Timed::WORST;
    for _ in 0..bench.rounds {
        shown = shown.best(Timed::run(bench, &show)?);
    }
    fs::rename(bench.path(RECORDING), bench.path(CONTAINERS_RECORDING))?;
    Load { size: REPLAYED_CONTAINERS * bench.percent / 100, ..containers }.record(bench)?;
    let whole = Timed::run(bench, &bench.command(&bench.observatory, &["show", RECORDING]))?;
    let (jump_seconds, replay_peak) = screen::jump_to_the_end(bench)?;
    let light = Load {
        name: "light sandboxes",
        size: LIGHT_SANDBOXES * bench.percent / 100,
        command: "./toy /usr/bin/true",
        calls: 0,
    };
    let (light_peak, _) = light.record(bench)?;

    output::targets();
    output::at_most("peak resident memory, containers", containers_peak / MB, 60.0, " MB");
    output::at_most("peak resident memory, light sandboxes", light_peak / MB, 60.0, " MB");
    output::at_most("`show --sandbox NAME` of the containers", shown.seconds, 3.0, " s");
    output::at_most("its peak resident memory", shown.peak_bytes / MB, 100.0, " MB");
    output::at_most("End, in a replay of the fewer containers", jump_seconds, 0.2, " s");
    output::at_most(
        "its peak resident memory ÷ that of `show`",
        replay_peak / whole.peak_bytes,
        2.0,
        "×",
    );
    fs::rename(bench.path(CONTAINERS_RECORDING), bench.path(RECORDING))?;
    queries::measure(bench)
}

/// Sandboxes that each load 128 kB of filters that no other has.
pub fn measure_own_filters(bench: &Bench) -> Result<()> {
    prepare(bench, "Sandboxes with large filters of their own")?;
    fs::copy(&bench.helper, bench.path("helper"))?;
    let load = Load {
        name: "sandboxes",
        size: FILTERED_SANDBOXES * bench.percent / 100,
        command: "./toy ./helper own-filters $n",
        calls: 0,
    };
    let (peak, _) = load.record(bench)?;
    output::targets();
    output::at_most("peak resident memory", peak / MB, 80.0, " MB");
    Ok(())
}

/// Sets up the toy runtime, and starts the table.
fn prepare(bench: &Bench, title: &str) -> Result<()> {
    fs::create_dir(bench.path("rules"))?;
    fs::write(bench.path("rules/toy.toml"), TOY_RULES)?;
    fs::copy("/usr/bin/env", bench.path("toy"))?;
    let columns =
        ["one after another", "work, s", "recorder's CPU, s", "peak resident, MB", "file, MB"];
    output::table(title, &columns);
    Ok(())
}

struct Load {
    name: &'static str,
    size: u64,
    /// Starts sandbox `$n`, and waits for it.
    command: &'static str,
    /// How often each guest makes the counted call.
    calls: u64,
}

impl Load {
    /// Prints one row of the table, and returns the recorder's peak memory and the file's census.
    fn record(&self, bench: &Bench) -> Result<(f64, Value)> {
        let Self { name, size, command, .. } = *self;
        let mut watched = Tool::Record(&["--rules", "rules"]).watch(bench, Reach::Load)?;
        let seconds =
            watched.load.order(&format!("shell for n in $(seq {size}); do {command}; done"))?;
        thread::sleep(SETTLING);
        let recorder = watched.load.process.pid();
        let (cpu, peak) = (usage::cpu_seconds(recorder)?, usage::peak_resident_bytes(recorder)?);
        watched.end()?;

        let census = bench.command(&bench.helper, &["census", RECORDING]).read()?;
        let census = serde_json::from_slice(&census)?;
        let file = fs::metadata(bench.path(RECORDING))?.len() as f64;
        let figures = [seconds, cpu, peak / MB, file / MB].map(|figure| format!("{figure:.1}"));
        output::row(&format!("{} {name}", output::number(size)), &figures);
        self.check(&census)?;
        Ok((peak, census))
    }

    /// The guests all do the same, so one that differs from the rest has lost detail.
    fn check(&self, census: &Value) -> Result<()> {
        let Self { name, size, calls, .. } = *self;
        ensure!(census["gaps"] == Value::Array(Vec::new()), "there are gaps: {}", census["gaps"]);
        for state in ["ended", "confined"] {
            ensure!(census[state] == size, "{} of {size} {name} are {state}", census[state]);
        }
        let guests: Vec<(u64, u64)> = serde_json::from_value(census["guests"].clone())?;
        ensure!(guests.len() as u64 == size, "{} of {size} {name} have a guest", guests.len());
        let kinds = BTreeSet::from_iter(guests);
        ensure!(
            kinds.len() == 1 && kinds.iter().all(|(counted, _)| *counted == calls),
            "each guest should have {calls} calls and as many items as the rest, but they have {kinds:?}"
        );
        Ok(())
    }
}
