//! Gaps of the whole host. One that comes with every tick is printed once a minute, with its sum.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use observatory_core::model::Surface;

use crate::service::event::Trouble;

const INTERVAL: Duration = Duration::from_secs(60);

struct Printed {
    at: Instant,
    /// The like gaps that have come since, as one.
    held: Option<Trouble>,
}

#[derive(Default)]
pub(crate) struct HostGaps(HashMap<(&'static str, Option<Surface>), Printed>);

impl HostGaps {
    /// Gives the gap back if it is to be printed now.
    pub(crate) fn pass(&mut self, gap: Trouble) -> Option<Trouble> {
        let (key, Some(count)) = ((gap.kind, gap.surface), gap.count) else { return Some(gap) };
        let Some(Printed { held, .. }) = self.0.get_mut(&key) else {
            self.0.insert(key, Printed { at: Instant::now(), held: None });
            return Some(gap);
        };
        let before = held.as_ref().and_then(|held| held.count).unwrap_or(0);
        *held = Some(gap.counted(before.saturating_add(count)));
        None
    }

    /// The gaps that have been held for long enough, or `all` of them.
    pub(crate) fn release(&mut self, all: bool) -> Vec<Trouble> {
        let due = self.0.extract_if(|_, printed| all || printed.at.elapsed() > INTERVAL);
        due.filter_map(|(_, printed)| printed.held).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_that_are_held_back_come_out_with_their_sum() {
        let mut gaps = HostGaps::default();
        let passed = [1, 2, 4].map(|count| gaps.pass(Trouble::new("test", "").counted(count)));
        assert_eq!(passed.map(|gap| gap?.count), [Some(1), None, None]);
        assert!(gaps.release(false).is_empty());
        assert_eq!(gaps.release(true)[0].count, Some(6));
    }
}
