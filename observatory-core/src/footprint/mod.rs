//! The one table. Records are folded into it, live or from a file, and every view reads it.

mod latency;
mod live;
mod run;
#[cfg(test)]
mod tests;
mod tree;
mod unfold;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
pub use latency::Latency;
pub use live::Live;
pub use run::{Run, Sighting};
pub use tree::{Thread, Tree};

use crate::{
    files::recording::{Reader, Record},
    model::{Gap, Row, RunId, Surface, Unobserved},
};

/// One or more runs. It is a set: merging commutes, associates, and never counts a run twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    runs: BTreeMap<RunId, Run>,
}

impl Footprint {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(Reader::open(path)?)
    }

    pub fn read(mut reader: Reader) -> Result<Self> {
        let mut footprint = Self::default();
        let mut current = None;
        while let Some(record) = reader.next().transpose()? {
            match (record, &mut current) {
                (Record::Header(header), _) => footprint.extend(current.replace(Run::new(header))),
                (record, Some(run)) => run.apply(record).with_context(|| reader.place())?,
                (_, None) => unreachable!("the reader yields a header first"),
            }
        }
        footprint.extend(current);
        Ok(footprint)
    }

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

    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.runs().flat_map(Run::gaps)
    }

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
    /// Takes each run as ended. Of two copies of one run, it keeps the one that was cut later.
    fn extend<T: IntoIterator<Item = Run>>(&mut self, runs: T) {
        for mut run in runs {
            run.close();
            let id = run.header.run.clone();
            if self.runs.get(&id).is_none_or(|kept| kept.records() < run.records()) {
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
