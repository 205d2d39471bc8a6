//! Sets what the guest saw of each probe beside the host's rows of the same step.

use super::signature;
use crate::{
    analysis::coverage::Coverage,
    footprint::Run,
    model::{GuestResult, Outcome, Phase, Primitive, PrimitiveVerdict, Row, Surface},
};

pub(super) const SKIPPED: &str = "skipped";
pub(super) const TIMEOUT: &str = "timeout";

impl Run {
    /// A verdict for each probe of the run, so far if it is live.
    pub fn primitives(&self) -> Vec<Primitive> {
        let runtime = |row: &Row| self.sandboxes.get(&row.sandbox).map_or("", |it| &it.runtime);
        let traits = |row: &Row| self.traits(row.sandbox, &row.role);
        let is_guest = |row: &Row| traits(row).untrusted;
        // A probe's result does not name its sandbox, so a gap in any of them counts.
        let coverage = Coverage::of(self);
        let judge = |result: &GuestResult| {
            let Some(signature) = signature::of(&result.name) else {
                let (result, evidence) = (result.clone(), Vec::new());
                return Primitive { result, verdict: PrimitiveVerdict::Unknown, evidence };
            };
            let rows = self.rows().map(|(row, _)| row).filter(|row| {
                row.step.as_ref() == Some(&result.name)
                    && row.outcome != Outcome::Intercepted
                    && signature.is_evidence(row, traits(row))
                    && !row.is_machinery_of(runtime(row))
            });
            let mut evidence: Vec<Row> = rows.cloned().collect();
            evidence.sort();
            let seen = StepCoverage {
                whole: is_counted(self, result)
                    && coverage.has_all_rows(Surface::Syscall, Some(Phase::Workload)),
                // In a container a call that seccomp refused is invisible to `--lean`.
                refusals: coverage.sees_refusals() || !self.rows().any(|(row, _)| is_guest(row)),
            };
            let verdict = decide(result, &evidence, is_guest, signature.nested, seen);
            Primitive { result: result.clone(), verdict, evidence }
        };
        self.probes.iter().map(judge).collect()
    }
}

/// What the host could see of one step.
#[derive(Clone, Copy)]
struct StepCoverage {
    whole: bool,
    refusals: bool,
}

/// The guest's result arrives before the tick that counts the end of its step.
fn is_counted(run: &Run, result: &GuestResult) -> bool {
    let mut from_step =
        run.phases.iter().skip_while(|mark| mark.step.as_ref() != Some(&result.name));
    run.trailer.is_some() || from_step.nth(1).is_some_and(|next| next.at < run.elapsed)
}

fn decide(
    result: &GuestResult,
    evidence: &[Row],
    is_guest: impl Fn(&Row) -> bool,
    nested: bool,
    seen: StepCoverage,
) -> PrimitiveVerdict {
    let own =
        |test: fn(Outcome) -> bool| evidence.iter().any(|row| is_guest(row) && test(row.outcome));
    let relayed = evidence.iter().any(|row| !is_guest(row) && row.outcome.reached_kernel());
    let refused = evidence.iter().any(|row| row.outcome == Outcome::Refused);
    // A call that was seen stays seen whatever was lost; only the lack of one needs a whole recording.
    match result.works {
        _ if result.guest == SKIPPED => PrimitiveVerdict::Skipped,
        true if own(Outcome::reached_kernel) => PrimitiveVerdict::Direct,
        false if own(|outcome| outcome == Outcome::Error) => PrimitiveVerdict::HostRefused,
        _ if !seen.whole || result.guest == TIMEOUT => PrimitiveVerdict::Unknown,
        false if !seen.refusals => PrimitiveVerdict::Unknown,
        false if own(|outcome| outcome == Outcome::Refused) => PrimitiveVerdict::Filtered,
        false if own(Outcome::reached_kernel) => PrimitiveVerdict::HostRefused,
        _ if relayed => PrimitiveVerdict::Relayed,
        true if nested => PrimitiveVerdict::Relayed,
        true => PrimitiveVerdict::Contained,
        false if refused => PrimitiveVerdict::Filtered,
        false => PrimitiveVerdict::Absent,
    }
}

#[cfg(test)]
mod tests {
    use Outcome::{Entered, Error, Ok, Refused};
    use PrimitiveVerdict::*;

    use super::*;

    const FULL: StepCoverage = StepCoverage { whole: true, refusals: true };

    fn verdict(
        guest: &str,
        rows: &[(&str, Outcome)],
        nested: bool,
        seen: StepCoverage,
    ) -> PrimitiveVerdict {
        let result =
            GuestResult { name: "p".into(), guest: guest.into(), works: guest == "ok", note: None };
        let row = |&(role, outcome)| Row { outcome, ..Row::new(role, Surface::Syscall, "call") };
        decide(
            &result,
            &rows.iter().map(row).collect::<Vec<_>>(),
            |row| &*row.role == "guest",
            nested,
            seen,
        )
    }

    #[test]
    fn both_sides_decide() {
        let cases: [(&str, &[_], _); 11] = [
            ("ok", &[("guest", Ok)], Direct),
            ("EPERM", &[("guest", Error)], HostRefused),
            ("EPERM", &[("guest", Ok)], HostRefused),
            ("EPERM", &[("guest", Refused), ("guest", Error)], HostRefused),
            ("killed", &[("guest", Ok), ("guest", Refused)], Filtered),
            ("ok", &[("sentry", Ok)], Relayed),
            ("EPERM", &[("sentry", Error)], Relayed),
            ("ok", &[], Contained),
            ("ENOSYS", &[], Absent),
            ("timeout", &[], Unknown),
            ("skipped", &[], Skipped),
        ];
        for (guest, rows, expected) in cases {
            assert_eq!(verdict(guest, rows, false, FULL), expected, "{guest} {rows:?}");
        }
        assert_eq!(verdict("ok", &[], true, FULL), Relayed);
        assert_eq!(verdict("ENOENT", &[], true, FULL), Absent);
    }

    #[test]
    fn what_was_not_seen_is_never_called_safe() {
        let (lossy, lean) =
            (StepCoverage { whole: false, ..FULL }, StepCoverage { refusals: false, ..FULL });
        assert_eq!(verdict("ok", &[], false, lossy), Unknown);
        assert_eq!(verdict("EPERM", &[("guest", Refused)], false, lossy), Unknown);
        assert_eq!(verdict("ok", &[("guest", Ok)], false, lossy), Direct);
        assert_eq!(verdict("EPERM", &[], false, lean), Unknown);
        assert_eq!(verdict("ok", &[("guest", Entered)], false, lean), Direct);
    }
}
