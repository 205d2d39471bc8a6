//! Chooses sandboxes by what a user calls them, and narrows a run's records to those.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::phrase::{nearest, some_of};

use super::Numbering;
use crate::{
    files::{
        Error,
        recording::{Reader, Record, line},
    },
    model::{Sandbox, SandboxId, Text},
};

/// Container engines print this many characters of an id.
const SHORT_ID: usize = 12;
const LISTED_IN_A_HINT: usize = 8;

/// Sandboxes, each by its number, its name or its container's id. With none, it stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SandboxFilter(Vec<Text>);

/// What one sandbox can be called.
struct Names {
    parent: Option<SandboxId>,
    name: Option<Text>,
    container_id: Option<Text>,
}

impl Names {
    fn of(sandbox: &Sandbox) -> Self {
        Self {
            parent: sandbox.parent,
            name: sandbox.name.clone(),
            container_id: sandbox.container_id.clone(),
        }
    }

    fn include(&self, word: &str) -> bool {
        let is_id = |id: &str| id == word || word.len() >= SHORT_ID && id.starts_with(word);
        self.name.as_deref() == Some(word) || self.container_id.as_deref().is_some_and(is_id)
    }
}

impl SandboxFilter {
    /// Each word is a sandbox's number, its name, or the start of its container's id.
    pub fn new(words: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(words.into_iter().map(|word| word.as_ref().trim().into()).collect())
    }

    /// Whether it keeps every sandbox.
    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the sandbox is chosen by its number.
    pub fn has_number(&self, id: SandboxId) -> bool {
        self.0.iter().any(|word| word.parse() == Ok(id.0))
    }

    /// Whether the sandbox is chosen by its name or its container's id.
    pub fn has_name(&self, sandbox: &Sandbox) -> bool {
        self.0.iter().any(|word| Names::of(sandbox).include(word))
    }

    /// The chosen sandboxes of each run of a file, with those inside them. It takes a pass of its own, since a sandbox may
    /// get its name after its first rows.
    pub(super) fn resolve(&self, mut reader: Reader) -> Result<Vec<BTreeSet<SandboxId>>, Error> {
        let runs = names_by_run(&mut reader)?;
        let mut chosen = vec![BTreeSet::new(); runs.len()];
        for word in &self.0 {
            let number = word.parse().ok().map(SandboxId);
            let number = number.filter(|id| runs.iter().any(|run| run.contains_key(id)));
            let mut is_found = false;
            for (run, chosen) in runs.iter().zip(&mut chosen) {
                for (&id, names) in run {
                    let is_inside = names.parent.is_some_and(|it| chosen.contains(&it));
                    if is_inside {
                        chosen.insert(id);
                    }
                    if number.map_or_else(|| names.include(word), |number| number == id) {
                        chosen.insert(id);
                        is_found = true;
                    }
                }
            }
            if !is_found {
                let (file, wanted) = (reader.origin(), word.clone());
                return Err(Error::NoSuchSandbox { file, wanted, hint: hint(word, &runs) });
            }
        }
        Ok(chosen)
    }
}

fn names_by_run(reader: &mut Reader) -> Result<Vec<BTreeMap<SandboxId, Names>>, Error> {
    let mut runs = Vec::new();
    while reader.advance()? {
        if !matches!(line::kind(reader.line()), None | Some(b"header" | b"sandbox")) {
            continue;
        }
        match (reader.parse()?, runs.last_mut()) {
            (Some(Record::Header(_)), _) => {
                let outside = Names { parent: None, name: None, container_id: None };
                runs.push(BTreeMap::from([(SandboxId::OUTSIDE, outside)]));
            }
            (Some(Record::Sandbox(sandbox)), Some(run)) => {
                run.insert(sandbox.id, Names::of(&sandbox));
            }
            _ => {}
        }
    }
    Ok(runs)
}

fn hint(word: &str, runs: &[BTreeMap<SandboxId, Names>]) -> String {
    let all = || runs.iter().flatten().filter(|(id, _)| **id != SandboxId::OUTSIDE);
    let near = nearest(word, all().filter_map(|(_, names)| names.name.as_deref()));
    if let Some(near) = near.filter(|_| word.parse::<u32>().is_err()) {
        return format!("did you mean {near}?");
    }
    let known: BTreeSet<_> = all().map(|(id, names)| (id, &names.name)).collect();
    let listed = known.iter().map(|(id, name)| match name {
        Some(name) => format!("{id} ({name})"),
        None => id.to_string(),
    });
    if known.is_empty() {
        return "it holds no sandbox at all, so leave out --sandbox".to_owned();
    }
    format!("it has {}", some_of(listed, LISTED_IN_A_HINT))
}

/// Makes one run's records read as if only the chosen sandboxes had been recorded.
pub(super) struct Narrowing {
    chosen: BTreeSet<SandboxId>,
    rows: Numbering,
}

impl Narrowing {
    pub(super) fn new(chosen: BTreeSet<SandboxId>) -> Self {
        Self { chosen, rows: Numbering::default() }
    }

    /// Whether the line is plainly another sandbox's, and need not be parsed.
    pub(crate) fn skips(&mut self, line: &[u8]) -> bool {
        let skips = line::sandbox(line).is_some_and(|id| !self.chosen.contains(&id));
        if skips && line::kind(line) == Some(b"row") {
            self.rows.skip_next();
        }
        skips
    }

    pub(crate) fn narrow(&mut self, mut record: Record) -> Option<Record> {
        let is_kept = record.sandbox().is_none_or(|id| self.chosen.contains(&id));
        match &mut record {
            Record::Row(_) if is_kept => self.rows.keep_next(),
            Record::Row(_) => self.rows.skip_next(),
            Record::Tick(tick) => self.rows.renumber(tick),
            _ => {}
        }
        is_kept.then_some(record)
    }
}
