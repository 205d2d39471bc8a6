//! Sums up the checks. A test that ran in several places counts once, by its worst result.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use super::plan::Lack;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    Skipped(Lack),
}

pub struct Check {
    pub name: String,
    pub place: String,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Tally {
    checks: BTreeMap<String, Vec<Check>>,
    /// The tests that `--full` would run in a place where this run does not.
    pub left_to_full: BTreeSet<String>,
}

impl Extend<Check> for Tally {
    fn extend<I: IntoIterator<Item = Check>>(&mut self, checks: I) {
        for check in checks {
            self.checks.entry(check.name.clone()).or_default().push(check);
        }
    }
}

impl Tally {
    /// The report, and whether all is well. `every_stage` says that both the native stage and the
    /// lab's ran, so a test that skipped wherever it was tried needs an excuse.
    pub fn conclude(&self, every_stage: bool) -> (String, bool) {
        let (mut passed, mut failed, mut skipped) = (0, 0, 0);
        let mut report = String::new();
        for (name, checks) in &self.checks {
            let places_of = |wanted: Outcome| {
                let matching = checks.iter().filter(|check| check.outcome == wanted);
                matching.map(|check| check.place.as_str()).collect::<Vec<_>>()
            };
            let (failures, passes) = (places_of(Outcome::Failed), places_of(Outcome::Passed));
            let notes = Vec::from_iter(skips(checks).map(|(at, lack)| format!("{at}: {lack}")));
            let notes = notes.join("; ");
            let is_excused =
                skips(checks).any(|(_, lack)| matches!(lack, Lack::Unpackaged(_) | Lack::X86));
            let (count, label, note) = if !failures.is_empty() {
                (&mut failed, "FAILED ", failures.join(", "))
            } else if passes.is_empty() && every_stage && !is_excused {
                (&mut failed, "FAILED ", format!("it ran nowhere ({notes})"))
            } else if passes.is_empty() {
                (&mut skipped, "skipped", notes)
            } else if !notes.is_empty() {
                (&mut skipped, "skipped", format!("{notes} (passed: {})", passes.join(", ")))
            } else {
                passed += 1;
                continue;
            };
            *count += 1;
            let _ = writeln!(report, "{label} {name}: {note}");
        }
        if !self.left_to_full.is_empty() {
            let repeats = self.left_to_full.iter().filter(|test| self.checks.contains_key(*test));
            let repeats = repeats.count();
            let others = self.left_to_full.len() - repeats;
            let _ = writeln!(
                report,
                "Left to --full: {others} lab tests, and {repeats} of these tests on more kernels"
            );
        }
        let _ = writeln!(report, "{passed} passed, {failed} failed, {skipped} skipped");
        (report, failed == 0 && self.has_a_pass())
    }

    fn has_a_pass(&self) -> bool {
        self.checks.values().flatten().any(|check| check.outcome == Outcome::Passed)
    }
}

fn skips(checks: &[Check]) -> impl Iterator<Item = (&str, &Lack)> {
    checks.iter().filter_map(|check| match &check.outcome {
        Outcome::Skipped(lack) => Some((check.place.as_str(), lack)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};

    fn tally(outcomes: [Outcome; 2]) -> Tally {
        let check = |name: &str, (place, outcome): (&str, _)| Check {
            name: name.into(),
            place: place.into(),
            outcome,
        };
        let mut tally = Tally::default();
        tally.extend([check("other", ("native", Passed))]);
        tally.extend(["6.1", "6.12"].into_iter().zip(outcomes).map(|it| check("test", it)));
        tally
    }

    #[test]
    fn a_pass_hides_neither_a_failure_nor_a_skip() {
        let report = "FAILED  test: 6.12\n1 passed, 1 failed, 0 skipped\n";
        assert_eq!(tally([Passed, Failed]).conclude(true), (report.into(), false));
        let report = "skipped test: 6.12: no KVM (passed: 6.1)\n1 passed, 0 failed, 1 skipped\n";
        assert_eq!(tally([Passed, Skipped("no KVM".into())]).conclude(true), (report.into(), true));
    }

    #[test]
    fn a_test_that_ran_nowhere_fails_unless_it_lacks_something_unpackaged() {
        let lacking = |lack: Lack| tally([lack.clone(), lack].map(Skipped));
        assert!(!lacking("firecracker crashed".into()).conclude(true).1);
        assert!(lacking("no runsc".into()).conclude(false).1);
        assert!(lacking(Lack::Unpackaged("no jailer".into())).conclude(true).1);
    }

    #[test]
    fn what_is_left_to_full_is_counted_apart() {
        let mut tally = tally([Passed, Passed]);
        tally.left_to_full.extend(["test", "a", "b"].map(String::from));
        let report = "Left to --full: 2 lab tests, and 1 of these tests on more kernels\n\
                      2 passed, 0 failed, 0 skipped\n";
        assert_eq!(tally.conclude(true), (report.into(), true));
    }
}
