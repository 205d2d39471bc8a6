//! What the name of a function says about it. The patterns are in rules.toml.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use observatory_core::model::Text;
use observatory_support::files::input;
use serde::Deserialize;

/// Whether a function counts as the task's own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Counted,
    LeftOut,
    LeftOutWithCallees,
}

/// Each value is a list of patterns, with white space between them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    standings: BTreeMap<Standing, String>,
    subsystems: BTreeMap<Text, String>,
}

pub(crate) struct Rules {
    standings: Patterns<Standing>,
    subsystems: Patterns<Text>,
}

impl Rules {
    pub(crate) fn load() -> Result<Self> {
        let file: File = input::parse_toml(include_str!("rules.toml"), "the kfunc rules")?;
        Ok(Self {
            standings: Patterns::new(file.standings)?,
            subsystems: Patterns::new(file.subsystems)?,
        })
    }

    pub(crate) fn standing(&self, function: &str) -> Standing {
        self.standings.find(function).copied().unwrap_or(Standing::Counted)
    }

    pub(crate) fn subsystem(&self, function: &str) -> Option<&Text> {
        self.subsystems.find(function)
    }
}

/// Whole names, and starts of names.
struct Patterns<T> {
    names: HashMap<String, T>,
    /// Each ends in an underscore, so that a name needs only a few look-ups.
    starts: HashMap<String, T>,
}

impl<T: Clone> Patterns<T> {
    fn new(lists: BTreeMap<T, String>) -> Result<Self> {
        let (mut names, mut starts) = (HashMap::new(), HashMap::new());
        for (value, list) in lists {
            for pattern in list.split_whitespace() {
                let table = if pattern.ends_with("_*") { &mut starts } else { &mut names };
                let before = table.insert(pattern.trim_end_matches('*').to_owned(), value.clone());
                ensure!(before.is_none(), "the kfunc rules have the pattern {pattern} twice");
            }
        }
        Ok(Self { names, starts })
    }

    /// The longest match wins.
    fn find(&self, function: &str) -> Option<&T> {
        let name = function
            .trim_start_matches('_')
            .trim_start_matches("x64_")
            .trim_start_matches("arm64_");
        let mut starts = name.rmatch_indices('_').map(|(end, _)| &name[..=end]);
        self.names.get(name).or_else(|| starts.find_map(|start| self.starts.get(start)))
    }
}
