//! The baseline of each kind of sandbox: one that was reviewed, or else one that is learnt.
//!
//! Nothing that was learnt is ever forgotten, since learning it again would be silent. Where there is
//! no room to learn, items count as new. A risky act is never learnt.

mod learnt;
mod reviewed;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use observatory_core::{
    analysis::compare::AcceptedUses,
    model::{Header, Row, Sandbox},
};

pub(crate) use self::reviewed::ReviewedFiles;
use self::{
    learnt::Learnt,
    reviewed::Reviewed,
    store::{Store, Written},
};
use super::{event::Trouble, kind::Kind};

/// Any user can make up kinds of sandbox. Later ones are not learnt.
const MAX_KINDS: usize = 10_000;
/// The most that one sandbox adds to its kind's baseline, so that the others of its kind have room.
const BYTES_PER_SANDBOX: usize = learnt::MAX_BYTES / 4;
/// Once all baselines together have this size, only those under [`SMALL_BYTES`] grow.
const SHARED_BYTES: usize = 64 << 20;
const SMALL_BYTES: usize = 32 << 10;
/// Past this many, kinds that no sandbox has now are kept only as text.
const MAX_LOADED: usize = 256;
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const STAYS_IN_FORCE: &str = "what it said before stays in force";

/// How a sandbox that starts now is judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Learning,
    Judging,
    /// There are too many kinds to learn another, so every item is new.
    NoRoom,
    /// Its kind is unknown, so every item is new.
    Unknown,
}

impl Stage {
    pub(crate) fn trouble(self) -> Option<Trouble> {
        match self {
            Self::Learning | Self::Judging => None,
            Self::NoRoom => Some(Trouble::new(
                Trouble::NOT_LEARNT,
                format!(
                    "{MAX_KINDS} kinds have been learnt, so this one is not, and all that it does \
                     counts as new; delete the baselines that you no longer need, and send SIGHUP"
                ),
            )),
            Self::Unknown => Some(Trouble::new(
                Trouble::UNKNOWN_KIND,
                "this sandbox's image or first program may have been lost, so nothing is learnt \
                 from it, and all that it does counts as new",
            )),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Accepted,
    New,
    /// It is new, and would have been learnt if there were room.
    NoRoom,
}

pub(crate) struct Baselines {
    header: Header,
    reviewed: Reviewed,
    /// For a sandbox whose kind is unknown.
    nothing: AcceptedUses,
    learnt: HashMap<String, Learnt>,
    learn: Duration,
    store: Option<Store>,
    /// How many kinds have a learnt baseline, in memory or on disk.
    kinds: usize,
    /// By the file name of a repository: the baseline of one of its tags, which stands in for it.
    of_tags: HashMap<String, String>,
    /// The size of those in memory.
    bytes: usize,
    maintained: Instant,
    /// Why a baseline could not be written, until all have been.
    failure: Option<String>,
    troubles: Vec<Trouble>,
}

impl Baselines {
    /// `folder` is where learnt baselines are kept, if anywhere.
    pub(crate) fn new(
        header: Header,
        reviewed: ReviewedFiles,
        folder: Option<PathBuf>,
        learn: Duration,
    ) -> io::Result<Self> {
        let store = folder.map(Store::start).transpose()?;
        let mut baselines = Self {
            reviewed: Reviewed::new(reviewed, &header),
            nothing: AcceptedUses::none(&header),
            header,
            learnt: HashMap::new(),
            learn,
            kinds: 0,
            of_tags: HashMap::new(),
            store,
            bytes: 0,
            maintained: Instant::now(),
            failure: None,
            troubles: Vec::new(),
        };
        baselines.list_files();
        Ok(baselines)
    }

    fn list_files(&mut self) {
        let stored = self.store.as_ref().map(Store::names).unwrap_or_default();
        let names = stored.iter().chain(self.reviewed.names());
        self.of_tags =
            names.filter_map(|it| Some((Kind::file_of_repository(it)?, it.clone()))).collect();
        let is_only_in_memory = |learnt: &&Learnt| learnt.is_unsaved() && learnt.saved == 0;
        if self.store.is_some() {
            self.kinds = stored.len() + self.learnt.values().filter(is_only_in_memory).count();
        }
    }

    /// The name of the baseline that judges this sandbox: one of its very image or program, that of its
    /// kind, or one of another tag. A reviewed one goes before any that was learnt.
    pub(crate) fn file_of(&self, kind: &Kind, sandbox: Option<&Sandbox>) -> String {
        let own = kind.file_name();
        let exact = sandbox.map(Kind::exactly).filter(|it| it.subject.is_some());
        let names =
            [exact.map(|it| it.file_name()), Some(own.clone()), self.of_tags.get(&own).cloned()];
        let mut names = names.iter().flatten();
        let reviewed = names.clone().find(|name| self.reviewed.has(name));
        reviewed.or_else(|| names.find(|name| self.is_learnt(name))).cloned().unwrap_or(own)
    }

    fn is_learnt(&self, file: &str) -> bool {
        self.learnt.get(file).is_some_and(|learnt| !learnt.is_blank())
            || self.store.as_ref().is_some_and(|store| store.find(file).is_some())
    }

    /// Whether a sandbox can be judged under this file name without a new kind being learnt.
    pub(crate) fn has(&self, file: &str) -> bool {
        self.learn.is_zero() || self.reviewed.get(Some(file)).is_some() || self.is_learnt(file)
    }

    /// The first call for a kind starts its learning. `file` is `None` if the kind is unknown.
    pub(crate) fn stage(
        &mut self,
        file: Option<&str>,
        kind: &Kind,
        sandbox: Option<&Sandbox>,
    ) -> Stage {
        if self.reviewed.get(file).is_some() {
            return Stage::Judging;
        }
        let Some(file) = file else { return Stage::Unknown };
        self.open(file, kind, sandbox);
        match &self.learnt[file] {
            learnt if learnt.is_learning() => Stage::Learning,
            learnt if learnt.is_blank() && !self.learn.is_zero() => Stage::NoRoom,
            _ => Stage::Judging,
        }
    }

    /// While the kind is being learnt, this takes the row in, and adds its size to the sandbox's
    /// `learnt_bytes`.
    pub(crate) fn judge(
        &mut self,
        file: Option<&str>,
        kind: &Kind,
        row: &Row,
        sandbox: Option<&Sandbox>,
        learnt_bytes: &mut usize,
    ) -> Verdict {
        let against = |uses: &AcceptedUses, beyond| {
            if uses.is_new(row, sandbox) { beyond } else { Verdict::Accepted }
        };
        let reviewed = self.reviewed.get(file);
        let Some(file) = file.filter(|_| reviewed.is_none()) else {
            return against(reviewed.unwrap_or(&self.nothing), Verdict::New);
        };
        self.open(file, kind, sandbox);
        let learnt = self.learnt.get_mut(file).expect("it has just been opened");
        if !learnt.is_learning() || row.risky_act(sandbox).is_some() {
            return against(learnt.uses(&self.header), Verdict::New);
        }
        let limit = if self.bytes < SHARED_BYTES { learnt::MAX_BYTES } else { SMALL_BYTES };
        if *learnt_bytes >= BYTES_PER_SANDBOX || learnt.text.len() >= limit {
            return against(learnt.uses(&self.header), Verdict::NoRoom);
        }
        let bytes = learnt.learn(row, sandbox, &self.header);
        *learnt_bytes += bytes;
        self.bytes += bytes;
        Verdict::Accepted
    }

    /// How many kinds are being learnt.
    pub(crate) fn learning(&self) -> usize {
        self.learnt.values().filter(|learnt| learnt.is_learning()).count()
    }

    /// Reads every file again. Where one is broken, what it said before stays in force.
    pub(crate) fn reload(&mut self) {
        let errors = self.reviewed.reload(&self.header);
        self.troubles.extend(errors.iter().map(|error| broken(error, STAYS_IN_FORCE)));
        self.pending();
        self.learnt.values_mut().for_each(|learnt| learnt.is_stale = true);
        self.read_stale();
        self.list_files();
        self.bytes = self.learnt.values().map(|learnt| learnt.text.len()).sum();
    }

    fn read_stale(&mut self) {
        let Some(store) = &self.store else { return };
        self.learnt.retain(|name, learnt| {
            if learnt.sent != learnt.saved || !std::mem::take(&mut learnt.is_stale) {
                return true;
            }
            if learnt.is_unsaved() && learnt.saved == 0 {
                return true;
            }
            // A file that was deleted is learnt again.
            let Some(path) = store.find(name) else { return false };
            match Learnt::read(&path, &self.header, self.learn) {
                Ok(new) => learnt.replace(new),
                Err(error) => {
                    learnt.is_broken = true;
                    self.troubles.push(broken(&error, STAYS_IN_FORCE));
                }
            }
            true
        });
    }

    pub(crate) fn take_troubles(&mut self) -> Vec<Trouble> {
        std::mem::take(&mut self.troubles)
    }

    /// Once in a while, saves what has been learnt, and frees memory of the kinds that are not `in_use`.
    pub(crate) fn maintain<'a>(&mut self, in_use: impl Iterator<Item = &'a str>) {
        if self.maintained.elapsed() < SAVE_INTERVAL {
            return;
        }
        self.maintained = Instant::now();
        self.pending();
        self.read_stale();
        if self.failure.is_some() && self.unsaved() == 0 {
            self.failure = None;
        }
        // One write of each kind at a time, so that a slow disk does not make the queue grow.
        self.save(|learnt| learnt.sent == learnt.saved);
        if self.learnt.values().filter(|learnt| learnt.is_loaded()).count() > MAX_LOADED {
            let in_use = HashSet::<&str>::from_iter(in_use);
            self.learnt.retain(|name, learnt| {
                let is_idle = !in_use.contains(name.as_str());
                if is_idle {
                    learnt.unload();
                }
                !(is_idle && learnt.is_blank())
            });
        }
    }

    /// Hands all that has been learnt to the disk.
    pub(crate) fn save_all(&mut self) {
        self.pending();
        self.save(|_| true);
    }

    /// Takes in what the disk has done, and returns how many writes it has yet to do.
    pub(crate) fn pending(&mut self) -> usize {
        let Some(store) = &mut self.store else { return 0 };
        for Written { name, bytes, result } in store.take_results() {
            let Some(learnt) = self.learnt.get_mut(&name) else { continue };
            let Err(error) = result else {
                (learnt.saved, learnt.sent) = (bytes, learnt.sent.max(bytes));
                continue;
            };
            learnt.sent = learnt.saved;
            let cause = format!("{:#}", anyhow::Error::new(error));
            if self.failure.is_none() {
                let why = format!("what is learnt stays in memory until it can be saved: {cause}");
                self.troubles.push(Trouble::new(Trouble::NOT_SAVED, why));
            }
            self.failure = Some(cause);
        }
        store.pending
    }

    /// At the end: says how many baselines the disk lacks, if any.
    pub(crate) fn loss(&mut self) -> Option<String> {
        self.pending();
        let unsaved = self.store.as_ref().map(|_| self.unsaved()).filter(|&count| count > 0)?;
        let cause = self.failure.as_deref().unwrap_or("the disk was too slow");
        let why = format!("lost what was last learnt, in {unsaved} of the baselines: {cause}");
        self.troubles.push(Trouble::new(Trouble::NOT_SAVED, why.as_str()).counted(unsaved as u64));
        Some(why)
    }

    fn unsaved(&self) -> usize {
        self.learnt.values().filter(|learnt| learnt.is_unsaved()).count()
    }

    fn save(&mut self, is_ready: impl Fn(&Learnt) -> bool) {
        let Some(store) = &mut self.store else { return };
        for (name, learnt) in &mut self.learnt {
            if learnt.is_unsaved() && learnt.sent != learnt.text.len() && is_ready(learnt) {
                store.save(name, learnt);
                learnt.sent = learnt.text.len();
            }
        }
    }

    /// Reads the kind's baseline, or starts it, unless it is in memory.
    fn open(&mut self, file: &str, kind: &Kind, sandbox: Option<&Sandbox>) {
        if self.learnt.contains_key(file) {
            return;
        }
        let path = self.store.as_ref().and_then(|store| store.find(file));
        let learnt = match path.map(|path| Learnt::read(&path, &self.header, self.learn)) {
            Some(Ok(learnt)) => learnt,
            Some(Err(error)) => {
                let consequence = "its kind is learnt again, and the file is left as it is";
                self.troubles.push(broken(&error, consequence));
                let mut learnt = Learnt::start(kind, sandbox, &self.header, self.learn);
                learnt.is_broken = true;
                learnt
            }
            None if self.learn.is_zero() || self.kinds >= MAX_KINDS => Learnt::default(),
            None => {
                self.kinds += 1;
                Learnt::start(kind, sandbox, &self.header, self.learn)
            }
        };
        self.bytes += learnt.text.len();
        self.learnt.insert(file.to_owned(), learnt);
    }
}

fn broken(error: &anyhow::Error, consequence: &str) -> Trouble {
    let why = format!("a baseline cannot be read, so {consequence}: {error:#}");
    Trouble::new(Trouble::BROKEN_BASELINE, why)
}
