//! One step of a scenario, and the table that spells it.

use std::{num::NonZeroU32, path::Path};

use observatory_common::protocol::{PROBES, Work, sweep};
use observatory_core::model::Text;
use serde::{Deserialize, Deserializer, de::Error};

use super::unknown;

const MAX_NAME_CHARS: usize = 40;

const WORKS: [(&str, Work); 11] = [
    ("wait", Work::Wait),
    ("files", Work::Files),
    ("memory", Work::Memory),
    ("processes", Work::Processes),
    ("threads", Work::Threads),
    ("signals", Work::Signals),
    ("pipes", Work::Pipes),
    ("sockets", Work::Sockets),
    ("mapping", Work::Mapping),
    ("disk", Work::Disk),
    ("timers", Work::Timers),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Unique in its scenario. A probe's step has the probe's name.
    pub name: Text,
    pub activity: Activity,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Work { work: Work, rounds: u32 },
    Command(Vec<String>),
    Probe,
    Leaks,
    Sweep,
}

impl Step {
    /// Named after its program. `None` if there are no words.
    pub(super) fn of_command(words: Vec<String>) -> Option<Self> {
        let program = Path::new(words.first()?).file_name().and_then(|name| name.to_str());
        let program = program.filter(|&name| name != sweep::STEP);
        let name: String = program.unwrap_or("command").chars().take(MAX_NAME_CHARS).collect();
        Some(Self { name: name.into(), activity: Activity::Command(words) })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StepTable {
    name: Option<Text>,
    #[serde(default, deserialize_with = "work")]
    work: Option<usize>,
    rounds: Option<NonZeroU32>,
    command: Option<Vec<String>>,
    #[serde(default, deserialize_with = "probe")]
    probe: Option<usize>,
    #[serde(default)]
    leaks: bool,
    #[serde(default)]
    sweep: bool,
}

/// The index of the choice that the next string spells, in any letter case.
fn choice<'de, D: Deserializer<'de>>(from: D, kind: &str, of: &[&str]) -> Result<usize, D::Error> {
    let word = String::deserialize(from)?;
    let found = of.iter().position(|choice| word.trim().eq_ignore_ascii_case(choice));
    found.ok_or_else(|| D::Error::custom(unknown(kind, &word, of)))
}

fn work<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    choice(from, "work", &WORKS.map(|(name, _)| name)).map(Some)
}

fn probe<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    choice(from, "probe", &PROBES).map(Some)
}

impl TryFrom<StepTable> for Step {
    type Error = String;

    fn try_from(table: StepTable) -> Result<Self, String> {
        if table.rounds.is_some() && table.work.is_none() {
            return Err("`rounds` goes only with `work`".into());
        }
        let work = table.work.map(|index| WORKS[index]);
        let probe = table.probe.map(|index| PROBES[index]);
        let (usual_name, activity) = match (work, table.command, probe, (table.leaks, table.sweep))
        {
            (Some((name, work)), None, None, (false, false)) => {
                let rounds = table.rounds.map_or(1, NonZeroU32::get);
                (name.into(), Activity::Work { work, rounds })
            }
            (None, Some(words), None, (false, false)) => {
                let program = words.first().and_then(|path| Path::new(path).file_name()?.to_str());
                let program =
                    program.ok_or("`command` needs a program, as in [\"/bin/ls\", \"-l\"]")?;
                (program.into(), Activity::Command(words))
            }
            (None, None, Some(_), (false, false)) if table.name.is_some() => {
                return Err("a probe's step has the probe's name; remove `name`".into());
            }
            (None, None, Some(name), (false, false)) => (name.into(), Activity::Probe),
            (None, None, None, (true, false)) => ("leaks".into(), Activity::Leaks),
            (None, None, None, (false, true)) => (sweep::STEP.into(), Activity::Sweep),
            _ => {
                return Err(
                    "a step needs exactly one of `work`, `command`, `probe`, `leaks` and `sweep`"
                        .into(),
                );
            }
        };
        let name: Text = table.name.unwrap_or(usual_name);
        if activity == Activity::Sweep && name != sweep::STEP {
            return Err("the sweep's step is always named `sweep`; remove `name`".into());
        }
        if activity != Activity::Sweep && name == sweep::STEP {
            return Err(
                "only the sweep's step is named `sweep`; give this one another `name`".into()
            );
        }
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
            return Err(format!("a step needs a `name` of 1 to {MAX_NAME_CHARS} characters"));
        }
        Ok(Self { name, activity })
    }
}
