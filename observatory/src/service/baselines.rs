//! The baseline of each kind of sandbox: one that was reviewed, or else one that is learnt.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use observatory_core::{
    analysis::compare::{AcceptedUses, Baseline},
    files::{input, printable},
    model::{Header, Row, Sandbox},
};

use super::{
    folder::Folder,
    kind::{EXTENSION, Kind},
};

/// Starts the line of a learnt baseline that says when learning ends, so that a restart keeps to it.
const LEARNING_UNTIL: &str = "# learning until ";
/// Learning stops at this size, so that a sandbox cannot fill the memory.
/// A file of up to twice this size is still read.
const MAX_LEARNT_BYTES: usize = 4 << 20;
/// Past this many, kinds that no sandbox has now are dropped from memory.
const MAX_KINDS: usize = 1000;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// The baselines that `--baseline` names, as they were read.
#[derive(Default)]
pub struct Reviewed {
    path: Option<PathBuf>,
    /// By file name. `None` is the one file that holds for every kind.
    files: Vec<(Option<String>, Baseline)>,
}

impl Reviewed {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let read = |(name, file): (_, PathBuf)| Ok((name, load(&file)?));
        let files = list(path)?.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Self { path: Some(path.to_owned()), files })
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
    let baseline = Baseline::load(path)?;
    ensure!(!baseline.is_blank(), "{} is empty; `check --update` fills it", printable(path));
    Ok(baseline)
}

struct Learnt {
    uses: AcceptedUses,
    /// The whole file. New lines go at its end, so that a person's edits stay as they are.
    text: String,
    until: Timestamp,
    is_unsaved: bool,
    /// Its file could not be read, and must not be written over.
    is_broken: bool,
}

impl Learnt {
    fn read(path: &Path, header: &Header) -> Result<Self> {
        let text = input::read_text(path, 2 * MAX_LEARNT_BYTES as u64)?;
        let baseline = Baseline::from_text(&text, &printable(path))?;
        ensure!(!baseline.is_blank(), "{} is empty; delete it to learn again", printable(path));
        let until =
            text.lines().find_map(|line| line.strip_prefix(LEARNING_UNTIL)?.trim().parse().ok());
        Ok(Self {
            uses: AcceptedUses::of(&baseline, header),
            text: text.trim_end().to_owned() + "\n",
            until: until.unwrap_or(Timestamp::MIN),
            is_unsaved: false,
            is_broken: false,
        })
    }

    fn is_learning(&self) -> bool {
        Timestamp::now() < self.until && self.text.len() < MAX_LEARNT_BYTES
    }
}

pub struct Baselines {
    header: Header,
    reviewed_path: Option<PathBuf>,
    reviewed: HashMap<Option<String>, AcceptedUses>,
    /// Where learnt baselines are kept, if anywhere.
    folder: Option<PathBuf>,
    learnt: HashMap<String, Learnt>,
    learn: Duration,
    saved: Instant,
    /// Why files could not be read, since [`Self::take_errors`] was last called.
    errors: Vec<anyhow::Error>,
}

impl Baselines {
    pub fn new(
        header: Header,
        reviewed: Reviewed,
        folder: Option<PathBuf>,
        learn: Duration,
    ) -> Self {
        let accept = |(name, baseline)| (name, AcceptedUses::of(&baseline, &header));
        Self {
            reviewed: reviewed.files.into_iter().map(accept).collect(),
            reviewed_path: reviewed.path,
            header,
            folder,
            learnt: HashMap::new(),
            learn,
            saved: Instant::now(),
            errors: Vec::new(),
        }
    }

    /// Whether the kind with this file name is being learnt. The first call starts that.
    pub fn is_learning(&mut self, file: &str, kind: &Kind, sandbox: Option<&Sandbox>) -> bool {
        self.reviewed(file).is_none() && self.learnt(file, kind, sandbox).is_learning()
    }

    /// Whether the row goes beyond its baseline. While that is being learnt, it takes the row in.
    pub fn is_new(
        &mut self,
        file: &str,
        kind: &Kind,
        row: &Row,
        sandbox: Option<&Sandbox>,
    ) -> bool {
        if let Some(reviewed) = self.reviewed(file) {
            return reviewed.is_new(row, sandbox);
        }
        let learnt = self.learnt(file, kind, sandbox);
        if !learnt.is_learning() {
            return learnt.uses.is_new(row, sandbox);
        }
        if let Some(line) = learnt.uses.learn(row, sandbox) {
            learnt.text += &(line + "\n");
            learnt.is_unsaved = true;
        }
        false
    }

    /// How many kinds are being learnt.
    pub fn learning(&self) -> usize {
        self.learnt.values().filter(|learnt| learnt.is_learning()).count()
    }

    /// Reads every file again. Where one is broken, what it said before stays in force.
    pub fn reload(&mut self) {
        match self.reviewed_path.as_deref().map(list) {
            Some(Ok(files)) => self.reload_reviewed(files),
            Some(Err(error)) => self.errors.push(error),
            None => {}
        }
        let Some(folder) = &self.folder else { return };
        self.learnt.retain(|name, learnt| {
            let path = folder.join(name);
            if learnt.is_unsaved && !learnt.is_broken {
                return true;
            }
            // A file that was deleted is learnt again.
            let is_there = path.exists();
            match is_there.then(|| Learnt::read(&path, &self.header)) {
                Some(Ok(new)) => *learnt = new,
                Some(Err(error)) => {
                    learnt.is_broken = true;
                    self.errors.push(error);
                }
                None => {}
            }
            is_there
        });
    }

    fn reload_reviewed(&mut self, files: Vec<(Option<String>, PathBuf)>) {
        let mut old = std::mem::take(&mut self.reviewed);
        for (name, file) in files {
            let new = load(&file).map(|baseline| AcceptedUses::of(&baseline, &self.header));
            let kept =
                new.map_err(|error| self.errors.push(error)).ok().or_else(|| old.remove(&name));
            self.reviewed.extend(kept.map(|uses| (name, uses)));
        }
    }

    pub fn take_errors(&mut self) -> Vec<anyhow::Error> {
        std::mem::take(&mut self.errors)
    }

    /// Hands what has been learnt to the disk, once in a while or `at_once`.
    pub fn save(&mut self, folder: &Folder, at_once: bool) {
        if !at_once && self.saved.elapsed() < SAVE_INTERVAL {
            return;
        }
        self.saved = Instant::now();
        for name in folder.take_unsaved() {
            self.learnt.entry(name).and_modify(|learnt| learnt.is_unsaved = true);
        }
        for (name, learnt) in
            self.learnt.iter_mut().filter(|(_, it)| it.is_unsaved && !it.is_broken)
        {
            learnt.is_unsaved = !folder.save_baseline(name, &learnt.text);
        }
    }

    /// Frees kinds that are not `in_use`, if there are very many. With a folder, they are read again.
    pub fn trim(&mut self, is_in_use: impl Fn(&str) -> bool) {
        if self.learnt.len() > MAX_KINDS {
            let is_saved = self.folder.is_some();
            self.learnt
                .retain(|name, it| is_in_use(name) || is_saved && it.is_unsaved && !it.is_broken);
        }
    }

    fn reviewed(&self, file: &str) -> Option<&AcceptedUses> {
        self.reviewed.get(&None).or_else(|| self.reviewed.get(&Some(file.to_owned())))
    }

    fn learnt(&mut self, file: &str, kind: &Kind, sandbox: Option<&Sandbox>) -> &mut Learnt {
        self.learnt.entry(file.to_owned()).or_insert_with(|| {
            let path =
                self.folder.as_ref().map(|folder| folder.join(file)).filter(|it| it.exists());
            let read = path.as_ref().map(|path| Learnt::read(path, &self.header));
            if let Some(learnt) = read.and_then(|read| read.map_err(|it| self.errors.push(it)).ok())
            {
                return learnt;
            }
            let until = Timestamp::now().checked_add(self.learn).unwrap_or(Timestamp::MAX);
            let text = format!(
                "# What `observatory watch` has learnt of: {kind}\n\
                 # Edit it, or delete it to learn again, and then send SIGHUP.\n\
                 {LEARNING_UNTIL}{until:.3}\n{}",
                AcceptedUses::preamble(&self.header, sandbox)
            );
            let (is_unsaved, is_broken) = (!self.learn.is_zero(), path.is_some());
            Learnt { uses: AcceptedUses::none(&self.header), text, until, is_unsaved, is_broken }
        })
    }
}
