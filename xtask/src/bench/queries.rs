//! The commands that answer from a recording, on one of thousands of like containers.

use anyhow::Result;

use super::{
    Bench, cves,
    output::{self, MB},
    tool::RECORDING,
    usage::Timed,
};
use crate::process::Run;

pub fn measure(bench: &Bench) -> Result<()> {
    cves::make_up_feed(bench)?;
    let ours = |words: &str| bench.command(&bench.observatory, &Vec::from_iter(words.split(' ')));
    ours(&format!("check {RECORDING} --baseline like.baseline --update")).read()?;
    let best = |command| {
        (0..bench.rounds)
            .try_fold(Timed::WORST, |best, _| anyhow::Ok(best.best(Timed::run(bench, &command)?)))
    };
    let read = best(bench.command(&bench.helper, &["read", RECORDING]))?;
    output::table(
        "Answers about thousands of like containers",
        &["command", "s", "÷ reading", "peak resident, MB"],
    );
    let print = |name: &str, timed: Timed| {
        let figures = [timed.seconds, timed.seconds / read.seconds, timed.peak_bytes / MB];
        output::row(name, &figures.map(|figure| format!("{figure:.1}")));
    };
    print("only reading the file", read);
    let mut worst = (0_f64, 0_f64);
    for (command, flags, formats) in [
        ("show", "", &["text", "json", "csv"][..]),
        ("exposure --from", "", &["text", "json", "markdown", "html"]),
        ("check", " --baseline like.baseline", &["text", "json", "markdown", "html"]),
        (
            "cves",
            " --feed feed --kernel-version 6.1.176",
            &["text", "markdown", "html", "openvex", "json"],
        ),
    ] {
        for format in formats {
            let timed = best(ours(&format!("{command} {RECORDING}{flags} --format {format}")))?;
            print(&format!("`{}`, {format}", command.trim_end_matches(" --from")), timed);
            worst = (worst.0.max(timed.seconds), worst.1.max(timed.peak_bytes));
        }
    }
    output::targets();
    output::at_most("the slowest answer ÷ reading the file", worst.0 / read.seconds, 3.0, "×");
    output::at_most("the largest peak resident memory", worst.1 / MB, 300.0, " MB");
    Ok(())
}
