//! The whole of `record -- true`, beside the time that bpftrace takes only to start.

use std::time::Instant;

use anyhow::Result;

use super::{
    Bench,
    output::{self, MB},
    tool::{self, RECORDING},
    usage::Timed,
};

const ONE_LINER: &str =
    "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @[args->id] = count(); }";

pub fn measure(bench: &Bench) -> Result<()> {
    let record = bench.command(&bench.observatory, &["record", "-o", RECORDING, "--", "true"]);
    let bpftrace = bench.command("bpftrace", &["-e", ONE_LINER, "-c", "/bin/true"]);
    let (mut ours, mut theirs, mut attached) = (Timed::WORST, Timed::WORST, f64::INFINITY);
    for _ in 0..bench.rounds {
        ours = ours.best(Timed::run(bench, &record)?);
        theirs = theirs.best(Timed::run(bench, &bpftrace)?);

        let script = ONE_LINER.replace("cpid", &std::process::id().to_string());
        let start = Instant::now();
        let _running = tool::bpftrace(bench, &script, &[])?;
        attached = attached.min(start.elapsed().as_secs_f64());
    }

    output::table("Start-up", &["command", "ms", "peak resident, MB"]);
    let millis = |seconds: f64| format!("{:.0}", seconds * 1e3);
    for (name, timed) in [("`observatory record -- true`", ours), ("`bpftrace -c true`", theirs)] {
        output::row(name, &[millis(timed.seconds), format!("{:.1}", timed.peak_bytes / MB)]);
    }
    output::row("bpftrace, until it is attached", &[millis(attached), String::new()]);
    output::targets();
    output::at_most("our whole run ÷ bpftrace's start", ours.seconds / attached, 1.0, "×");
    Ok(())
}
