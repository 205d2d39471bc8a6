//! The whole of `record -- true`, beside the time that bpftrace takes only to start.

use std::{
    thread,
    time::{Duration, Instant},
};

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
    let args = ["record", "-o", RECORDING, "--", "true"];
    let record = bench.command(&bench.observatory, &args);
    let (mut again, mut other_build) = (Timed::WORST, Timed::WORST);
    let bpftrace = bench.command("bpftrace", &["-e", ONE_LINER, "-c", "/bin/true"]);
    let (mut ours, mut theirs, mut attached) = (Timed::WORST, Timed::WORST, f64::INFINITY);
    for _ in 0..bench.rounds {
        bench.settle();
        ours = ours.best(Timed::run(bench, &record)?);
        // By now its links are being closed.
        thread::sleep(Duration::from_millis(500));
        again = again.best(Timed::run(bench, &record)?);
        bench.settle();
        if let Some(other) = &bench.against {
            other_build = other_build.best(Timed::run(bench, &bench.command(other, &args))?);
            bench.settle();
        }
        theirs = theirs.best(Timed::run(bench, &bpftrace)?);

        let script = ONE_LINER.replace("cpid", &std::process::id().to_string());
        let start = Instant::now();
        let _running = tool::bpftrace(bench, &script, &[])?;
        attached = attached.min(start.elapsed().as_secs_f64());
    }

    output::table("Start-up", &["command", "ms", "peak resident, MB"]);
    let millis = |seconds: f64| format!("{:.0}", seconds * 1e3);
    let rows = [
        ("`observatory record -- true`", ours),
        ("the same, half a second after another", again),
        ("the other build's", other_build),
        ("`bpftrace -c true`", theirs),
    ];
    for (name, timed) in rows.into_iter().filter(|(_, timed)| timed.seconds.is_finite()) {
        output::row(name, &[millis(timed.seconds), format!("{:.1}", timed.peak_bytes / MB)]);
    }
    output::row("bpftrace, until it is attached", &[millis(attached), String::new()]);
    output::targets();
    output::at_most("our whole run ÷ bpftrace's start", ours.seconds / attached, 1.0, "×");
    if bench.against.is_some() {
        output::at_most(
            "our whole run ÷ the other build's",
            ours.seconds / other_build.seconds,
            0.6,
            "×",
        );
    }
    Ok(())
}
