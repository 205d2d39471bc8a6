//! `watch` as a service: many sandboxes at once, and a long run in which they come and go.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    Bench,
    output::{self, MB},
    scale::{self, CALLS_PER_GUEST},
    usage,
};
use crate::process::Run;

const ALIVE_AT_ONCE: u64 = 1_000;
const IDLE: Duration = Duration::from_secs(20);
const SOAK_SECONDS: u64 = 1_200;
const SOAK_SAMPLES: u64 = 10;
const LEARNING_SECONDS: u64 = 5;
const UNCHANGED: usize = 200;
const KILLS: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(1_800);
const RUNC: &str = "runc --root state";

pub fn measure(bench: &Bench) -> Result<()> {
    scale::make_bundle(bench, 0)?;
    let (idle_peak, idle_share) = many_at_once(bench)?;
    let soak = soak(bench)?;
    let lost_seconds = kills(bench)?;
    output::targets();
    output::at_most("peak resident memory, all alive", idle_peak / MB, 100.0, " MB");
    output::at_most("share of a core while they idle", idle_share, 5.0, "%");
    output::at_most("growth of memory in the soak's second half", soak.growth / MB, 2.0, " MB");
    output::at_least(
        "unchanged containers after learning",
        soak.judged as f64,
        UNCHANGED as f64,
        "",
    );
    output::at_most("false alarms among them", soak.alarms as f64, 0.0, "");
    output::at_most("time lost by `kill -9`, worst", lost_seconds, 1.0, " s");
    Ok(())
}

/// `observatory watch` on a shell that runs what it is told to.
struct Watcher<'a> {
    bench: &'a Bench,
    folder: &'a str,
    child: Child,
}

impl<'a> Watcher<'a> {
    fn start(bench: &'a Bench, folder: &'a str, flags: &[&str]) -> Result<Self> {
        let mut watch = bench.command(&bench.observatory, &["watch", "-o", folder]);
        watch.args(flags).args(["--", "sh"]).stdin(Stdio::piped());
        watch.stdout(File::create(bench.path("events"))?).stderr(File::create(bench.path("log"))?);
        let mut watcher = Self { bench, folder, child: watch.spawn()? };
        watcher.run(":")?;
        Ok(watcher)
    }

    fn begin(&mut self, script: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().context("the shell has ended")?, "{script}")?)
    }

    fn run(&mut self, script: &str) -> Result<()> {
        let (done, started) = (self.bench.path("done"), Instant::now());
        self.begin(&format!("{script}; : >done"))?;
        while fs::remove_file(&done).is_err() {
            let is_running = self.child.try_wait()?.is_none() && started.elapsed() < PATIENCE;
            ensure!(
                is_running,
                "`{script}` did not end:\n{}",
                fs::read_to_string(self.bench.path("log"))?
            );
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Returns the events of the containers, by their `event`. It fails if there was a gap.
    fn finish(mut self) -> Result<BTreeMap<String, Vec<Value>>> {
        ensure!(self.child.wait()?.success(), "watch failed");
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for line in fs::read_to_string(self.bench.path("events"))?.lines() {
            let event: Value = serde_json::from_str(line)?;
            // The shell is not unchanged, and has lines left out.
            let is_shells = event["sandbox"]["id"] == 0 && event["event"] != "gap";
            ensure!(event["event"] != "gap" || event["kind"] == "lines_left_out", "{event}");
            if !is_shells {
                events
                    .entry(event["event"].as_str().unwrap_or_default().to_owned())
                    .or_default()
                    .push(event);
            }
        }
        let counted = guests_calls(self.bench, self.folder)?;
        let started = events.get("started").map_or(0, Vec::len);
        ensure!(
            counted.len() == started && counted.values().all(|&calls| calls == CALLS_PER_GUEST),
            "each of {started} guests made {CALLS_PER_GUEST} calls, but the recordings have {counted:?}"
        );
        Ok(events)
    }
}

fn recordings(bench: &Bench, folder: &str) -> Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(bench.path(folder))?.map(|it| Ok(it?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.to_string_lossy().ends_with(".obs.zst"));
    paths.sort();
    Ok(paths)
}

/// The rows of the counted call, in all recordings.
fn rows(bench: &Bench, folder: &str, flags: &[&str]) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for path in recordings(bench, folder)? {
        let mut show = bench.command(&bench.observatory, &["show", "--format=json"]);
        let mut shown: Value = serde_json::from_slice(&show.args(flags).arg(path).read()?)?;
        rows.append(shown["rows"].as_array_mut().context("`show` has no rows")?);
    }
    Ok(rows)
}

/// By sandbox.
fn guests_calls(bench: &Bench, folder: &str) -> Result<BTreeMap<u64, u64>> {
    let mut calls = BTreeMap::new();
    for row in rows(bench, folder, &["--name=getppid"])?.iter().filter(|row| row["role"] == "guest")
    {
        let (sandbox, count) =
            row["sandbox"].as_u64().zip(row["count"].as_u64()).context("a row has changed")?;
        *calls.entry(sandbox).or_default() += count;
    }
    Ok(calls)
}

/// Returns the peak memory, and the percentage of a core that is used while they idle.
fn many_at_once(bench: &Bench) -> Result<(f64, f64)> {
    let size = ALIVE_AT_ONCE * bench.percent / 100;
    let mut spec: Value = serde_json::from_slice(&fs::read(bench.path("config.json"))?)?;
    spec["process"]["args"][3] = PATIENCE.as_secs().to_string().into();
    spec["root"]["path"] = "../rootfs".into();
    fs::create_dir(bench.path("idle"))?;
    fs::write(bench.path("idle/config.json"), spec.to_string())?;

    let mut watcher = Watcher::start(bench, "many", &[])?;
    let each = |command: &str| format!("for n in $(seq {size}); do {command} </dev/null; done");
    let pid = watcher.child.id();
    let mut idle = || {
        watcher.run(&each(&format!("{RUNC} run --detach --bundle idle idle-$$-$n")))?;
        thread::sleep(Duration::from_secs(3));
        let before = usage::cpu_seconds(pid)?;
        thread::sleep(IDLE);
        let share = (usage::cpu_seconds(pid)? - before) / IDLE.as_secs_f64() * 100.0;
        anyhow::Ok((share, usage::peak_resident_bytes(pid)?, usage::map_bytes(pid)?))
    };
    let measured = idle();
    watcher.run(&each(&format!("{RUNC} delete --force idle-$$-$n")))?;
    let (share, peak, maps) = measured?;
    let events = watcher.finish()?;
    ensure!(
        events.get("ended").map_or(0, Vec::len) as u64 == size,
        "not every container was seen to end"
    );

    let columns =
        ["alive at once", "idle, % of a core", "peak resident, MB", "maps, MB", "counted"];
    output::table("`watch` with many sandboxes", &columns);
    let figures = [share, peak / MB, maps / MB].map(|figure| format!("{figure:.1}"));
    output::row(
        &format!("{} runc containers", output::number(size)),
        &[&figures[..], &["exact".into()]].concat(),
    );
    Ok((peak, share))
}

struct Soak {
    /// Of resident memory, in bytes, from the middle to the end.
    growth: f64,
    /// The containers that started after learning, and the `new` events of any.
    judged: usize,
    alarms: usize,
}

fn soak(bench: &Bench) -> Result<Soak> {
    let seconds = (SOAK_SECONDS * bench.percent / 100 / SOAK_SAMPLES).max(1);
    let flags = [format!("--learn={LEARNING_SECONDS}"), format!("--rotate={}", seconds.min(30))];
    let mut watcher = Watcher::start(bench, "soak", &[&flags[0], &flags[1]])?;
    watcher.begin(&format!(
        "n=0; until [ -e stop ]; do n=$((n+1)); {RUNC} run soak-$$-$n </dev/null; done"
    ))?;
    output::table(
        "`watch` while containers start all the time",
        &["after, s", "resident, MB", "CPU, s"],
    );
    let mut resident = Vec::new();
    for sample in 1..=SOAK_SAMPLES {
        thread::sleep(Duration::from_secs(seconds));
        let pid = watcher.child.id();
        let figures = [usage::resident_bytes(pid)? / MB, usage::cpu_seconds(pid)?];
        resident.push(figures[0] * MB);
        output::row(&(sample * seconds).to_string(), &figures.map(|figure| format!("{figure:.1}")));
    }
    fs::write(bench.path("stop"), "")?;
    let mut events = watcher.finish()?;
    let (started, alarms) =
        (events.remove("started").unwrap_or_default(), events.remove("new").unwrap_or_default());
    println!(
        "\n{} containers, each counted exactly, and no gap.",
        output::number(started.len() as u64)
    );
    alarms.iter().take(5).for_each(|alarm| println!("False alarm: {alarm}"));
    Ok(Soak {
        growth: resident[resident.len() - 1] - resident[resident.len() / 2 - 1],
        judged: started.iter().filter(|event| event["learning"] == false).count(),
        alarms: alarms.len(),
    })
}

/// Kills `watch` just as it starts a new file, beside a shell that counts its own steps of 20 ms or more.
/// Returns the most seconds that the recordings lacked.
fn kills(bench: &Bench) -> Result<f64> {
    let mut worst = 0_f64;
    for round in 0..KILLS {
        let folder = format!("killed-{round}");
        let mut watcher = Watcher::start(bench, &folder, &["--rotate=1s", "--surfaces=syscall"])?;
        let _ = fs::remove_file(bench.path("stop"));
        watcher.begin("until [ -e stop ]; do sleep 0.02; date +%s.%N; done >steps")?;
        let (next, started) = (bench.path(&folder).join(".next.zst"), Instant::now());
        // The unfinished file is there for less than a millisecond, so this does not sleep.
        while !(next.exists() && started.elapsed().as_secs() >= 2) {
            ensure!(started.elapsed().as_secs() < 120, "watch was never caught in mid-rotation");
        }
        watcher.child.kill()?;
        let killed = std::time::UNIX_EPOCH.elapsed()?.as_secs_f64();
        fs::write(bench.path("stop"), "")?;
        watcher.child.wait()?;
        thread::sleep(Duration::from_millis(200));
        let rows = rows(bench, &folder, &["--surface=syscall"])?;
        let recorded: u64 = rows
            .iter()
            .filter(|row| row["role"] == "date" && row["name"] == "exit_group")
            .filter_map(|row| row["count"].as_u64())
            .sum();
        let steps = fs::read_to_string(bench.path("steps"))?;
        let last =
            steps.lines().take(recorded.try_into()?).last().context("nothing was recorded")?;
        worst = worst.max(killed - last.parse::<f64>()?);
    }
    Ok(worst)
}
