//! The throughput that Redis keeps under each tool, watched and as a bystander.

use std::net::TcpListener;

use anyhow::{Context, Result};

use super::{
    Bench,
    load::Process,
    output,
    tool::{Reach, Script, Tool},
};
use crate::process::Run;

const WITHOUT_SYSCALLS: Tool = Tool::PreemptSafe(&Tool::WithoutSyscalls);
/// The first shows the noise.
const TOOLS: [Tool; 6] = [
    Tool::Nothing,
    WITHOUT_SYSCALLS,
    Tool::Record(&[]),
    Tool::PreemptSafe(&Tool::Record(&[])),
    Tool::Syscount(&[]),
    Tool::Bpftrace(Script::Both),
];
const BURSTS: usize = 4;
const REQUESTS: &str = "10000";
/// The target for `--without-syscalls`, and so the difference that the rounds must tell apart.
const MARGIN: f64 = 0.02;

struct Server {
    process: Process,
    port: String,
}

impl Server {
    fn start(bench: &Bench, name: &str) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let args =
            ["-c", "0", "redis-server", "--bind", "127.0.0.1", "--port", &port, "--save", ""];
        let mut process = Process::start(bench, name, &mut bench.command("taskset", &args))?;
        process.wait_for("Ready to accept")?;
        Ok(Self { process, port })
    }

    /// Requests a second, in the best burst. The client shares the server's CPU, so all that either
    /// pays counts, and neither waits for another CPU to wake.
    fn throughput(&self, bench: &Bench) -> Result<f64> {
        let args =
            ["-c", "0", "redis-benchmark", "-p", &self.port, "-t", "get", "-n", REQUESTS, "--csv"];
        let burst = |_| {
            let table = bench.command("taskset", &args).text()?;
            let rate = table.lines().last().and_then(|line| line.split('"').nth(3)?.parse().ok());
            rate.with_context(|| format!("redis-benchmark printed {table}"))
        };
        (0..BURSTS).map(burst).try_fold(0.0, |best, rate: Result<f64>| Ok(rate?.max(best)))
    }
}

/// A mean, and the distance to the ends of its 95% confidence interval.
fn estimate(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let variance = samples.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, 2.0 * (variance / count).sqrt())
}

pub fn measure(bench: &Bench) -> Result<()> {
    let servers = [Server::start(bench, "watched")?, Server::start(bench, "bystander")?];
    let both = || anyhow::Ok([servers[0].throughput(bench)?, servers[1].throughput(bench)?]);
    let mut kept = TOOLS.map(|tool| (tool, [Vec::new(), Vec::new()]));
    let mut before = both()?;
    for _ in 0..bench.rounds * 2 {
        for (tool, samples) in &mut kept {
            let attached = tool.attach(bench, servers[0].process.pid(), Reach::Load)?;
            let during = both()?;
            attached.map(Process::interrupt).transpose()?;
            bench.settle();
            let after = both()?;
            for (side, samples) in samples.iter_mut().enumerate() {
                samples.push(during[side] / f64::midpoint(before[side], after[side]));
            }
            before = after;
        }
    }

    output::table(
        "Redis on loopback: the share of its throughput that is kept",
        &["attached", "watched", "bystander"],
    );
    for (tool, samples) in &kept {
        let cells = samples
            .each_ref()
            .map(|it| estimate(it))
            .map(|(mean, spread)| format!("{mean:.3} ± {spread:.3}"));
        output::row(&tool.name(), &cells);
    }
    output::targets();
    let (_, samples) =
        kept.iter().find(|(tool, _)| *tool == WITHOUT_SYSCALLS).expect("it is listed");
    for (side, (mean, spread)) in
        ["watched", "a bystander"].into_iter().zip(samples.iter().map(|it| estimate(it)))
    {
        let what = format!("kept under `--without-syscalls`, {side}");
        match spread < MARGIN {
            true => output::at_least(&what, mean, 1.0 - MARGIN, "×"),
            false => output::too_noisy(&what),
        }
    }
    Ok(())
}
