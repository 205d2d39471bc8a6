//! A run in progress, shared between the thread that records it and those that look at it.

use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;

use super::Run;
use crate::files::recording::Record;

#[derive(Clone)]
pub struct Live(Arc<RwLock<Run>>);

impl Live {
    pub fn new(run: Run) -> Self {
        Self(Arc::new(RwLock::new(run)))
    }

    /// Looks at the run as it stands. The recorder waits meanwhile, so be brief.
    pub fn read<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        look(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Folds in records, so that a reader sees all of them or none.
    pub fn apply(&self, records: impl IntoIterator<Item = Record>) -> Result<()> {
        let mut run = self.0.write().unwrap_or_else(PoisonError::into_inner);
        records.into_iter().try_for_each(|record| run.apply(record))
    }
}
