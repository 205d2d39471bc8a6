//! The highest rate of events that `trace` prints without loss, beside bpftrace's.

use anyhow::Result;

use super::{
    Bench,
    load::Load,
    output,
    tool::{self, GETPPID},
};

/// Events a second, each about 1.4 times the last.
const RATES: [u32; 14] = [
    25_000, 35_000, 50_000, 70_000, 100_000, 140_000, 200_000, 280_000, 400_000, 560_000, 800_000,
    1_100_000, 1_600_000, 2_200_000,
];
/// Long enough that no buffer can hide a reader that is too slow.
const SECONDS: u32 = 2;
/// 4 MiB for each CPU, in place of bpftrace's default of 256 KiB, which any hiccup overflows.
const BUFFER: (&str, &str) = ("BPFTRACE_PERF_RB_PAGES", "1024");

/// Prints the events of a load that is given this order. Returns them, and the rate that it reached.
type Printer = fn(&Bench, &str) -> Result<(String, f64)>;

pub fn measure(bench: &Bench) -> Result<()> {
    let (ours, theirs) = (highest_rate(bench, trace)?, highest_rate(bench, bpftrace)?);
    output::table("Single events", &["tool", "events a second, none lost"]);
    output::row("`observatory trace`", &[output::number(ours)]);
    output::row("bpftrace", &[output::number(theirs)]);
    output::targets();
    output::at_least("our rate ÷ bpftrace's", f64::from(ours) / f64::from(theirs), 1.0, "×");
    Ok(())
}

/// Halves the list of rates. Each rate gets a second chance, since noise can only lower the result.
fn highest_rate(bench: &Bench, printer: Printer) -> Result<u32> {
    let carries = |rate: u32| -> Result<bool> {
        let (text, reached) = printer(bench, &format!("pace {rate} {SECONDS}"))?;
        let printed = text.lines().filter(|line| line.contains(GETPPID.0)).count();
        Ok(printed == (rate * SECONDS) as usize && reached > 0.95 * f64::from(rate))
    };
    let (mut best, mut untried) = (0, &RATES[..]);
    while let (lower, [rate, higher @ ..]) = untried.split_at(untried.len() / 2) {
        (best, untried) =
            if carries(*rate)? || carries(*rate)? { (*rate, higher) } else { (best, lower) };
    }
    Ok(best)
}

fn trace(bench: &Bench, order: &str) -> Result<(String, f64)> {
    let command = bench.command(&bench.observatory, &["trace", "--syscall", GETPPID.0, "--"]);
    let mut load = Load::under(bench, command)?;
    let reached = load.order(order)?;
    Ok((load.dismiss().finish()?, reached))
}

fn bpftrace(bench: &Bench, order: &str) -> Result<(String, f64)> {
    let mut load = Load::alone(bench, "watched")?;
    let script = format!(
        r#"tracepoint:syscalls:sys_exit_getppid /pid == {}/
           {{ printf("%llu %s %d getppid() = %d\n", elapsed, comm, tid, args->ret); }}"#,
        load.pid
    );
    let tool = tool::bpftrace(bench, &script, &[BUFFER])?;
    let reached = load.order(order)?;
    Ok((tool.interrupt()?, reached))
}
