//! Sums up the checks. A test that ran in several places counts once, by its worst result.

use std::{collections::BTreeMap, fmt::Write};

/// No registry has these, so a test that lacks one of them may skip everywhere.
const OPTIONAL_PROGRAMS: [&str; 4] =
    ["firecracker", "jailer", "seccompiler-bin", "cloud-hypervisor"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed,
    /// With the reason.
    Skipped(String),
}

pub struct Check {
    pub name: String,
    pub place: String,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Tally(BTreeMap<String, Vec<Check>>);

impl Extend<Check> for Tally {
    fn extend<I: IntoIterator<Item = Check>>(&mut self, checks: I) {
        for check in checks {
            self.0.entry(check.name.clone()).or_default().push(check);
        }
    }
}

impl Tally {
    /// Whether the test has run anywhere so far.
    pub fn has_run(&self, name: &str) -> bool {
        let ran = |check: &Check| !matches!(check.outcome, Outcome::Skipped(_));
        self.0.get(name).is_some_and(|checks| checks.iter().any(ran))
    }

    /// The report, and whether all is well. `everywhere` says that no place was left out, so a test
    /// that never ran has no excuse.
    pub fn conclude(&self, everywhere: bool) -> (String, bool) {
        let (mut passed, mut failed, mut skipped) = (0, 0, 0);
        let mut report = String::new();
        for (name, checks) in &self.0 {
            let places_of = |wanted: Outcome| {
                let matching = checks.iter().filter(|check| check.outcome == wanted);
                matching.map(|check| check.place.as_str()).collect::<Vec<_>>()
            };
            let failures = places_of(Outcome::Failed);
            let (count, label, note) = if !failures.is_empty() {
                (&mut failed, "FAILED ", failures.join(", "))
            } else if !places_of(Outcome::Passed).is_empty() {
                passed += 1;
                continue;
            } else if let Some(reason) = reasons(checks).find(|it| !everywhere || is_excuse(it)) {
                (&mut skipped, "skipped", reason.to_owned())
            } else {
                let reasons: Vec<_> = reasons(checks).collect();
                (&mut failed, "FAILED ", format!("it ran nowhere: {}", reasons.join("; ")))
            };
            *count += 1;
            let _ = writeln!(report, "{label} {name}: {note}");
        }
        let _ = writeln!(report, "{passed} passed, {failed} failed, {skipped} skipped");
        (report, failed == 0 && passed > 0)
    }
}

fn reasons(checks: &[Check]) -> impl Iterator<Item = &str> {
    checks.iter().filter_map(|check| match &check.outcome {
        Outcome::Skipped(reason) => Some(reason.as_str()),
        _ => None,
    })
}

fn is_excuse(reason: &str) -> bool {
    OPTIONAL_PROGRAMS.iter().any(|program| reason.to_lowercase().contains(program))
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};

    fn conclude(outcomes: [Outcome; 2], everywhere: bool) -> (String, bool) {
        let check = |name: &str, outcome| Check { name: name.into(), place: "lab".into(), outcome };
        let mut tally = Tally::default();
        tally.extend([check("other", Passed)]);
        tally.extend(outcomes.map(|outcome| check("test", outcome)));
        let (report, well) = tally.conclude(everywhere);
        (report.lines().last().unwrap().to_owned(), well)
    }

    #[test]
    fn one_failure_outweighs_a_pass_and_one_pass_a_skip() {
        assert_eq!(
            conclude([Passed, Failed], true),
            ("1 passed, 1 failed, 0 skipped".into(), false)
        );
        let outcomes = [Skipped("runs in the lab".into()), Passed];
        assert_eq!(conclude(outcomes, true), ("2 passed, 0 failed, 0 skipped".into(), true));
    }

    #[test]
    fn a_test_that_ran_nowhere_fails_unless_it_lacks_an_optional_engine() {
        let lacking =
            |name| ["runs in the lab".into(), format!("{name} is not on PATH")].map(Skipped);
        assert!(!conclude(lacking("runsc"), true).1);
        assert!(conclude(lacking("runsc"), false).1);
        let excused = conclude(lacking("firecracker"), true);
        assert_eq!(excused, ("1 passed, 0 failed, 1 skipped".into(), true));
    }
}
