//! The recorder beside many threads, processes and containers, each at one size and at ten times it.

use std::{collections::BTreeSet, fs, path::Path, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    Bench,
    output::{self, Accuracy, MB},
    tool::{self, GETPPID, RECORDING, Reach, Tool},
    usage,
};
use crate::process::Run;

pub const CALLS_PER_GUEST: u64 = 1000;
/// Long enough for all the containers to be alive together.
const STAY_SECONDS: u64 = 5;
/// Long enough for the recorder to have read all that the work left for it.
pub const SETTLING: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy, PartialEq)]
enum Crowd {
    Threads,
    Processes,
    Containers,
}

/// What the recorder used.
struct Cost {
    cpu_seconds: f64,
    resident_bytes: f64,
    map_bytes: f64,
}

pub fn measure(bench: &Bench) -> Result<()> {
    make_bundle(bench, STAY_SECONDS)?;
    let columns = [
        "watched",
        "work, s",
        "recorder's CPU, s",
        "peak resident, MB",
        "maps, MB",
        "file, MB",
        "count",
    ];
    output::table("Scale", &columns);
    let mut costs = Vec::new();
    for (crowd, size) in
        [(Crowd::Threads, 10_000), (Crowd::Processes, 100_000), (Crowd::Containers, 50)]
    {
        costs.push((crowd, [crowd.record(bench, size / 10)?, crowd.record(bench, size)?]));
    }

    output::targets();
    let most =
        |of: fn(&Cost) -> f64| costs.iter().flat_map(|(_, two)| two).map(of).fold(0.0, f64::max);
    output::at_most("peak resident memory", most(|cost| cost.resident_bytes) / MB, 50.0, " MB");
    output::at_most("kernel maps", most(|cost| cost.map_bytes) / MB, 32.0, " MB");
    for (crowd, [usual, tenfold]) in &costs {
        let what = format!("CPU time for ten times the {}", crowd.name());
        output::at_most(&what, tenfold.cpu_seconds / usual.cpu_seconds, 10.0, "×");
    }
    Ok(())
}

impl Crowd {
    fn name(self) -> &'static str {
        match self {
            Self::Threads => "live threads",
            Self::Processes => "short-lived processes",
            Self::Containers => "runc containers",
        }
    }

    /// The order for the load, and how many calls it makes.
    fn order(self, size: u64) -> (String, u64) {
        match self {
            Self::Threads => (format!("threads {size}"), size),
            Self::Processes => (format!("processes {size}"), size),
            Self::Containers => {
                let each = "runc --root state run bench-$$-$n";
                (
                    format!("shell for n in $(seq {size}); do {each} & done; wait"),
                    size * CALLS_PER_GUEST,
                )
            }
        }
    }

    /// Prints one row of the table.
    fn record(self, bench: &Bench, size: u64) -> Result<Cost> {
        let (order, calls) = self.order(size);
        let mut watched = Tool::Record(&[]).watch(bench, Reach::Load)?;
        let seconds = watched.load.order(&order)?;
        thread::sleep(SETTLING);
        let recorder = watched.load.process.pid();
        let cost = Cost {
            cpu_seconds: usage::cpu_seconds(recorder)?,
            resident_bytes: usage::peak_resident_bytes(recorder)?,
            map_bytes: usage::map_bytes(recorder)?,
        };
        let mut counted = watched.finish(bench, GETPPID)?;
        if self == Self::Containers {
            counted = Some(calls_of_guests(bench, size)?);
        }
        let mut accuracy = Accuracy::default();
        accuracy.add(counted, calls);

        let file_bytes = fs::metadata(bench.path(RECORDING))?.len() as f64;
        let mut figures = vec![format!("{seconds:.1}"), format!("{:.2}", cost.cpu_seconds)];
        let sizes = [cost.resident_bytes, cost.map_bytes, file_bytes];
        figures.extend(sizes.map(|bytes| format!("{:.1}", bytes / MB)));
        figures.push(accuracy.describe());
        output::row(&format!("{} {}", output::number(size), self.name()), &figures);
        Ok(cost)
    }
}

/// runc makes the counted call too. Each guest must be in a sandbox of its own.
fn calls_of_guests(bench: &Bench, containers: u64) -> Result<u64> {
    let mut rows = tool::rows(bench, RECORDING)?;
    rows.retain(|row| row["role"] == "guest");
    let sandboxes: BTreeSet<_> = rows.iter().map(|row| row["sandbox"].as_u64()).collect();
    ensure!(sandboxes.len() as u64 == containers, "{containers} guests are in {sandboxes:?}");
    Ok(tool::total(&rows, GETPPID.0))
}

/// Makes the scratch folder a bundle that runs the helper on the host's libraries.
pub fn make_bundle(bench: &Bench, stay_seconds: u64) -> Result<()> {
    bench.command("runc", &["spec"]).run()?;
    let mut spec: Value = serde_json::from_slice(&fs::read(bench.path("config.json"))?)?;
    spec["process"]["terminal"] = false.into();
    // The load gives runc another group, and from there setting a limit takes CAP_SYS_RESOURCE.
    spec["process"]["rlimits"] = json!([]);
    spec["process"]["args"] =
        json!([bench.helper, "guest", CALLS_PER_GUEST.to_string(), stay_seconds.to_string()]);
    let shared = ["/lib", "/lib64", "/usr"].map(Path::new).into_iter().chain([&*bench.helper]);
    let bind = |path| json!({"source": path, "destination": path, "options": ["rbind", "ro"]});
    let mounts = spec["mounts"].as_array_mut().context("runc's own spec has no mounts")?;
    mounts.extend(shared.filter(|path| path.exists()).map(bind));
    fs::create_dir(bench.path("rootfs"))?;
    Ok(fs::write(bench.path("config.json"), spec.to_string())?)
}
