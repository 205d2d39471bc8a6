//! A run in progress, shared between the thread that folds it and those that look at it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Run;
use crate::{
    files::{Damage, recording::Record},
    model::StackId,
};

/// It is copied on write: a reader holds no lock, and so cannot hold up the recorder.
#[derive(Clone)]
pub struct Live(Arc<Mutex<Arc<Run>>>);

impl Live {
    /// Shares a run that has only begun.
    pub fn new(run: Run) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(run))))
    }

    /// Looks at the run as it stands. Records that come meanwhile cost a copy of it, so be brief.
    pub fn read<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        let run = self.current().clone();
        look(&run)
    }

    /// Folds in records, so that a reader sees all of them or none. To bound memory, sandboxes that
    /// ended a while ago are pooled: see [`Run::pooled_sandboxes`].
    pub fn fold(&self, records: impl IntoIterator<Item = Record>) -> Result<(), Damage> {
        let mut current = self.current();
        let run = Arc::make_mut(&mut current);
        // One bad record must not cost those after it.
        let folded = records.into_iter().map(|record| run.fold(record)).fold(Ok(()), Result::and);
        run.pool_old_sandboxes();
        folded
    }

    /// Says that no later record will name these stacks. Each is freed once no group of threads has it.
    pub fn release_stacks(&self, stacks: Vec<StackId>) {
        Arc::make_mut(&mut self.current()).release_stacks(stacks);
    }

    fn current(&self) -> MutexGuard<'_, Arc<Run>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
