//! The footprint: a table of what each role touched, and how often. Records are folded into it,
//! live or from a file, and every view reads it.

mod filter;
mod latency;
mod live;
mod merge;
mod numbering;
mod pool;
mod run;
mod runs;
mod tree;
mod unfold;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

pub use filter::SandboxFilter;
pub use latency::Latency;
pub use live::Live;
pub use merge::Merged;
pub use numbering::Numbering;
pub use run::{RowStats, Run};
pub use runs::Runs;
pub use tree::{Thread, Tree};

use crate::{
    files::{Error, recording::Reader},
    model::{Gap, Row, RunId, Surface, Unobserved},
};

/// One or more runs. It is a set: merging commutes, associates, and never counts a run twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    runs: BTreeMap<RunId, Run>,
}

impl Footprint {
    /// Reads a recording as if it held only these sandboxes. The default filter keeps them all.
    pub fn load(path: &Path, sandboxes: &SandboxFilter) -> Result<Self, Error> {
        Self::from_runs(Runs::open(path, sandboxes)?)
    }

    pub(crate) fn from_runs(mut runs: Runs) -> Result<Self, Error> {
        std::iter::from_fn(|| runs.next_run().transpose()).collect()
    }

    /// Reads a whole recording.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::read(Reader::open(path)?)
    }

    /// Reads all that is left of a recording.
    pub fn read(reader: Reader) -> Result<Self, Error> {
        Self::from_runs(Runs::new(reader))
    }

    /// The runs of both.
    pub fn merge(mut self, other: Self) -> Self {
        self.extend(other.runs.into_values());
        self
    }

    /// In the order of their ids.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = &Run> + Clone {
        self.runs.values()
    }

    /// The rows of every run. The same row comes once for each run that has it.
    pub fn rows(&self) -> impl Iterator<Item = (&Row, u64)> {
        self.runs().flat_map(Run::rows)
    }

    /// All that any run lost.
    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.runs().flat_map(Run::gaps)
    }

    /// Whether no run has a gap.
    pub fn is_complete(&self) -> bool {
        self.gaps().next().is_none()
    }

    /// Whether every run watched this surface.
    pub fn observes(&self, surface: Surface) -> bool {
        self.runs().all(|run| run.observes(surface))
    }

    /// What any run could not observe.
    pub fn unobserved(&self) -> BTreeSet<&Unobserved> {
        self.runs().flat_map(|run| &run.header.unobserved).collect()
    }
}

impl Extend<Run> for Footprint {
    /// Takes each run as ended. Of two copies of one run, it keeps the one that reaches further.
    fn extend<T: IntoIterator<Item = Run>>(&mut self, runs: T) {
        for mut run in runs {
            run.close();
            let id = run.header.run.clone();
            if self.runs.get(&id).is_none_or(|kept| run.supersedes(kept)) {
                self.runs.insert(id, run);
            }
        }
    }
}

impl FromIterator<Run> for Footprint {
    fn from_iter<T: IntoIterator<Item = Run>>(runs: T) -> Self {
        let mut footprint = Self::default();
        footprint.extend(runs);
        footprint
    }
}

impl From<Run> for Footprint {
    fn from(run: Run) -> Self {
        Self::from_iter([run])
    }
}
