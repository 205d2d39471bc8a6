//! The baselines that `--baseline` names.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, ensure};
use observatory_core::{
    analysis::compare::{AcceptedUses, Baseline},
    model::Header,
};
use observatory_support::files::printable;

use crate::service::kind::EXTENSION;

/// The files as they were read, before there is a run to judge.
#[derive(Default)]
pub(crate) struct ReviewedFiles {
    path: Option<PathBuf>,
    files: Vec<(Option<String>, Baseline)>,
}

impl ReviewedFiles {
    pub(crate) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = |(name, file): (_, PathBuf)| Ok((name, load(&file)?));
        let files = list(path)?.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Self { path: Some(path.to_owned()), files })
    }
}

pub(crate) struct Reviewed {
    path: Option<PathBuf>,
    /// By file name. `None` is the one file that holds for every kind.
    uses: HashMap<Option<String>, AcceptedUses>,
}

impl Reviewed {
    pub(crate) fn new(read: ReviewedFiles, header: &Header) -> Self {
        let accept = |(name, baseline)| (name, AcceptedUses::of(&baseline, header));
        Self { path: read.path, uses: read.files.into_iter().map(accept).collect() }
    }

    /// `file` is `None` for a sandbox whose kind is unknown.
    pub(crate) fn get(&self, file: Option<&str>) -> Option<&AcceptedUses> {
        self.uses.get(&None).or_else(|| self.uses.get(&file.map(str::to_owned)))
    }

    /// Whether a file has this very name.
    pub(crate) fn has(&self, file: &str) -> bool {
        self.uses.contains_key(&Some(file.to_owned()))
    }

    /// In the order of the alphabet.
    pub(crate) fn names(&self) -> BTreeSet<&String> {
        self.uses.keys().flatten().collect()
    }

    /// Reads every file again. Where one is broken, what it said before stays in force.
    pub(crate) fn reload(&mut self, header: &Header) -> Vec<Error> {
        let files = match self.path.as_deref().map(list) {
            Some(Ok(files)) => files,
            Some(Err(error)) => return vec![error],
            None => return Vec::new(),
        };
        let (mut old, mut errors) = (std::mem::take(&mut self.uses), Vec::new());
        for (name, file) in files {
            let new = load(&file).map(|baseline| AcceptedUses::of(&baseline, header));
            let kept = new.map_err(|error| errors.push(error)).ok().or_else(|| old.remove(&name));
            self.uses.extend(kept.map(|uses| (name, uses)));
        }
        errors
    }
}

fn list(path: &Path) -> Result<Vec<(Option<String>, PathBuf)>> {
    if !path.is_dir() {
        return Ok(vec![(None, path.to_owned())]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", printable(path)))?;
    let is_baseline =
        |file: &PathBuf| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(EXTENSION));
    let named = |file: PathBuf| {
        let name = file.with_extension(EXTENSION).file_name()?.to_str()?.to_owned();
        Some((Some(name), file))
    };
    Ok(entries.flatten().map(|entry| entry.path()).filter(is_baseline).filter_map(named).collect())
}

fn load(path: &Path) -> Result<Baseline> {
    let baseline = Baseline::open(path)?;
    ensure!(!baseline.is_blank(), "{} is empty; `check --update` fills it", printable(path));
    Ok(baseline)
}
