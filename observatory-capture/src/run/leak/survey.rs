//! Reads back what the agent printed in a sandbox that we did not start.

use std::io::Read;

use anyhow::{Context as _, Result, ensure};
use observatory_common::{
    leaks::{Likeness, PROBES as LEAKS, Reading},
    protocol::{Frame, PROBES},
    survey::SurveyLine,
};
use observatory_core::model::{GuestResult, Leak, LeakVerdict};
use observatory_support::files::input;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Context, judge};

const MAX_BYTES: u64 = 4 << 20;

/// The guest's side only: nothing watched the host.
#[derive(Debug, JsonSchema, Serialize)]
pub struct Survey {
    /// Whether every probe and read has its line.
    pub complete: bool,
    pub primitives: Vec<GuestResult>,
    pub leaks: Vec<Leak>,
}

impl Survey {
    /// Takes the agent's lines from among any others, and compares its readings with this host's.
    pub fn read(source: impl Read, keep_values: bool) -> Result<Self> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than the limit of 4 MiB");
        // A log may hold anything beside our lines.
        let text = input::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let (mut readings, mut results, mut ends) = (Vec::new(), Vec::new(), 0);
        for line in text.lines().filter_map(|line| Some(&line[line.find(SurveyLine::MARKER)?..])) {
            match SurveyLine::decode(line.as_bytes()).and_then(Result::ok) {
                Some(SurveyLine::Leak(reading)) => readings.push(reading),
                Some(SurveyLine::Probe { name, result }) => results.push((name, result)),
                Some(SurveyLine::End) => ends += 1,
                None => {}
            }
        }
        readings
            .first()
            .context("it has no line from the agent; save all that the agent prints")?;
        ensure!(ends <= 1, "it holds the output of {ends} runs of the agent; give one at a time");
        let result_of = |name: &&str| {
            let (_, result) = results.iter().find(|(reported, _)| reported == name)?;
            Some(GuestResult::of(name, result))
        };
        let primitives: Vec<_> = PROBES.iter().filter_map(result_of).collect();
        let has_all_reads =
            LEAKS.iter().all(|probe| readings.iter().any(|it| it.name == probe.name));
        Ok(Self {
            complete: ends == 1 && has_all_reads && primitives.len() == PROBES.len(),
            primitives,
            leaks: judge_afterwards(&readings, keep_values),
        })
    }
}

fn judge_afterwards(readings: &[Reading], keep_values: bool) -> Vec<Leak> {
    let mut leaks = judge(readings, Context { own_kernel: false, keep_values });
    let shares_our_kernel = leaks.iter().any(|leak| {
        matches!(&*leak.name, "boot-id" | "boot-time") && leak.verdict == LeakVerdict::Leaked
    });
    if !shares_our_kernel {
        leaks = judge(readings, Context { own_kernel: true, keep_values });
    }
    for (leak, probe) in leaks.iter_mut().zip(LEAKS) {
        let names_a_path = matches!(probe.likeness, Likeness::HostPath | Likeness::HostCgroup)
            && readings.iter().any(|it| it.name == probe.name && it.values != ["/"]);
        if leak.verdict == LeakVerdict::Synthetic && (probe.volatile || names_a_path) {
            leak.verdict = LeakVerdict::Unknown;
            leak.why = Some("unlike the host's now, but that may have changed since".into());
        }
    }
    leaks
}
