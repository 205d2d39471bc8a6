//! The time and memory that `cves` needs for a whole feed, and whether it finds the right CVEs open.
//!
//! `--expected` is a table with a column of ids, and one for each version: 1 for open, 0 for not,
//! and anything else for either. Without `--feed`, the feed is made up, at the size of the real one.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    Bench,
    output::{self, MB},
    tool::RECORDING,
    usage::Timed,
};
use crate::process::Run;

const RECORDS: u32 = 15_000;
const DESCRIPTION_BYTES: usize = 8_000;
const FOLDERS: [&str; 6] = ["mm", "net/sched", "io_uring", "fs/ext4", "drivers/net", "sound/core"];

pub fn measure(bench: &Bench) -> Result<()> {
    Timed::run(
        bench,
        &bench.command(&bench.observatory, &["run", "light", "--runtime=runc", "-o."]),
    )?;
    fs::rename(bench.path("runc.obs"), bench.path(RECORDING))?;
    let (feed, expected) = match (&bench.feed, &bench.expected) {
        (Some(feed), Some(table)) => (feed.display().to_string(), fs::read_to_string(table)?),
        _ => ("feed".to_owned(), make_up_feed(bench)?),
    };
    let table = Vec::from_iter(expected.lines().map(|line| Vec::from_iter(line.split('\t'))));
    let (versions, rows) = table.split_first().context("the table is empty")?;

    output::table("CVE triage", &["kernel", "open", "wrong", "s", "peak resident, MB"]);
    let (mut seconds, mut peak_bytes, mut wrong_in_all) = (0_f64, 0_f64, 0);
    for (column, version) in versions.iter().enumerate().skip(1) {
        let args =
            ["cves", RECORDING, "--feed", &feed, "--kernel-version", version, "--format=json"];
        let answer: Value =
            serde_json::from_str(&bench.command(&bench.observatory, &args).text()?)?;
        let cves = answer["cves"].as_array().context("the answer has no `cves`")?;
        let open: BTreeSet<&str> = cves.iter().filter_map(|cve| cve["id"].as_str()).collect();
        let with = |test: fn(&str) -> bool| -> BTreeSet<&str> {
            rows.iter()
                .filter(|row| row.get(column).is_some_and(|cell| test(cell)))
                .map(|row| row[0])
                .collect()
        };
        let (required, permitted) = (with(|cell| cell == "1"), with(|cell| cell != "0"));
        let wrong = required.difference(&open).count() + open.difference(&permitted).count();

        let mut best = Timed::WORST;
        for _ in 0..bench.rounds {
            best = best.best(Timed::run(bench, &bench.command(&bench.observatory, &args))?);
        }
        let figures = [format!("{:.2}", best.seconds), format!("{:.1}", best.peak_bytes / MB)];
        output::row(
            version,
            &[[open.len(), wrong].map(|it| output::number(it as u64)), figures].concat(),
        );
        (seconds, peak_bytes) = (seconds.max(best.seconds), peak_bytes.max(best.peak_bytes));
        wrong_in_all += wrong;
    }
    output::targets();
    output::at_most("wrong answers", wrong_in_all as f64, 0.0, "");
    output::at_most("the slowest version", seconds, 5.0, " s");
    output::at_most("peak resident", peak_bytes / MB, 300.0, " MB");
    Ok(())
}

/// Record N is fixed in 6.1.(N % 200 + 1). Returns the table of what is open.
pub fn make_up_feed(bench: &Bench) -> Result<String> {
    fs::create_dir(bench.path("feed"))?;
    let mut table = "id\t6.1.100\t6.1.176\n".to_owned();
    for (number, folder) in (0..RECORDS).zip(FOLDERS.iter().cycle()) {
        let (id, fix) = (format!("CVE-2099-{number:05}"), number % 200 + 1);
        let versions = [
            json!({"version": format!("6.1.{fix}"), "lessThanOrEqual": "6.1.*", "status": "unaffected"}),
        ];
        let files = [format!("{folder}/file{number}.c")];
        let record = json!({"cveMetadata": {"cveId": id}, "containers": {"cna": {
            "title": "A made-up fault",
            "descriptions": [{"value": "x".repeat(DESCRIPTION_BYTES)}],
            "affected": [{"product": "Linux", "defaultStatus": "affected", "programFiles": files, "versions": versions}],
        }}});
        fs::write(bench.path(&format!("feed/{id}.json")), record.to_string())?;
        table += &format!("{id}\t{}\t{}\n", u8::from(fix > 100), u8::from(fix > 176));
    }
    Ok(table)
}
