//! Sets what the guest saw of each probe beside the host's rows of the same step.

use super::{SKIPPED, TIMEOUT, signature};
use crate::{
    footprint::Run,
    model::{GuestResult, Mode, Outcome, Phase, Primitive, PrimitiveVerdict, Row, Surface},
};

/// A verdict for each probe of the run, so far if it is live.
pub fn verdicts(run: &Run) -> Vec<Primitive> {
    let runtime = run.sandbox().map_or("", |sandbox| &sandbox.runtime);
    let judge = |result: &GuestResult| {
        let Some(signature) = signature::of(&result.name) else {
            let (result, evidence) = (result.clone(), Vec::new());
            return Primitive { result, verdict: PrimitiveVerdict::Unknown, evidence };
        };
        let rows = run.rows().map(|(row, _)| row).filter(|row| {
            row.step.as_ref() == Some(&result.name)
                && row.outcome != Outcome::Intercepted
                && signature.matches(row)
                && !signature::is_machinery(runtime, row)
        });
        let mut evidence: Vec<Row> = rows.cloned().collect();
        evidence.sort();
        let sight = Sight {
            whole: is_counted(run, result) && !has_gap(run),
            // In a container a call that seccomp refused is invisible to `--lean`.
            refusals: run.header.mode != Mode::Lean
                || !run.rows().any(|(row, _)| row.role.is_guest()),
        };
        let verdict = decide(result, &evidence, signature.nested, sight);
        Primitive { result: result.clone(), verdict, evidence }
    };
    run.probes.iter().map(judge).collect()
}

/// What the host could see of one step.
#[derive(Clone, Copy)]
struct Sight {
    whole: bool,
    refusals: bool,
}

fn has_gap(run: &Run) -> bool {
    !run.observes(Surface::Syscall)
        || run
            .gaps()
            .any(|gap| gap.spoils_rows(Some(Surface::Syscall), Some(Phase::Workload), None))
}

/// The guest's result arrives before the tick that counts the end of its step.
fn is_counted(run: &Run, result: &GuestResult) -> bool {
    let mut from_step =
        run.phases.iter().skip_while(|mark| mark.step.as_ref() != Some(&result.name));
    run.trailer.is_some() || from_step.nth(1).is_some_and(|next| next.at < run.elapsed)
}

fn decide(result: &GuestResult, evidence: &[Row], nested: bool, sight: Sight) -> PrimitiveVerdict {
    let own = |test: fn(Outcome) -> bool| {
        evidence.iter().any(|row| row.role.is_guest() && test(row.outcome))
    };
    let relayed = evidence.iter().any(|row| !row.role.is_guest() && row.outcome.reached_kernel());
    let refused = evidence.iter().any(|row| row.outcome == Outcome::Refused);
    // A call that was seen stays seen whatever was lost; only the lack of one needs full sight.
    match result.works {
        _ if result.guest == SKIPPED => PrimitiveVerdict::Skipped,
        true if own(Outcome::reached_kernel) => PrimitiveVerdict::Direct,
        false if own(|outcome| outcome == Outcome::Error) => PrimitiveVerdict::HostRefused,
        _ if !sight.whole || result.guest == TIMEOUT => PrimitiveVerdict::Unknown,
        false if !sight.refusals => PrimitiveVerdict::Unknown,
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

    const FULL: Sight = Sight { whole: true, refusals: true };

    fn verdict(
        guest: &str,
        rows: &[(&str, Outcome)],
        nested: bool,
        sight: Sight,
    ) -> PrimitiveVerdict {
        let result =
            GuestResult { name: "p".into(), guest: guest.into(), works: guest == "ok", note: None };
        let row = |&(role, outcome)| Row { outcome, ..Row::new(role, Surface::Syscall, "call") };
        decide(&result, &rows.iter().map(row).collect::<Vec<_>>(), nested, sight)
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
        let (lossy, lean) = (Sight { whole: false, ..FULL }, Sight { refusals: false, ..FULL });
        assert_eq!(verdict("ok", &[], false, lossy), Unknown);
        assert_eq!(verdict("EPERM", &[("guest", Refused)], false, lossy), Unknown);
        assert_eq!(verdict("ok", &[("guest", Ok)], false, lossy), Direct);
        assert_eq!(verdict("EPERM", &[], false, lean), Unknown);
        assert_eq!(verdict("ok", &[("guest", Entered)], false, lean), Direct);
    }
}
