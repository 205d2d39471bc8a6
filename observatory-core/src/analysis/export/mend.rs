//! Adds to an existing profile what a recording shows that it lacks, and changes nothing else.

use std::collections::BTreeSet;

use super::{
    Calls, ProfileError, Remark,
    oci::{Draft, caveats, rows_under_the_filter},
    source::{Options, Source},
};
use crate::{
    analysis::seccomp::{
        Verdict,
        profile::{Container, ENOSYS, KnownBits, Profile},
    },
    footprint::Footprint,
    model::{Abi, Action, Outcome, Row, names},
};

impl Draft {
    /// `base`, and each call of the recording that it refuses: those that a filter stopped, and
    /// those that a logging profile let through. The run may have failed.
    pub fn mending(
        mut base: Profile,
        footprint: &Footprint,
        options: &Options,
    ) -> Result<Self, ProfileError> {
        let mut source = Source::even_if_failed(footprint, options)?;
        source.check_guest()?;
        let rows = rows_under_the_filter(&mut source);
        let (host, capabilities) = (&source.sandboxes[0].run.header.host, capabilities(&source));
        let container =
            Container { arch: host.arch, kernel: &host.kernel, capabilities: &capabilities };
        let native = source.native;

        let resolved = base.resolve(&container);
        let (mut lacking, mut undecided, mut elsewhere) =
            (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for &row in &rows {
            let is_refused = row.outcome == Outcome::Refused;
            match resolved.verdict(&row.name, &known_bits(row, native)) {
                _ if row.name == "clone3" && is_refused => {}
                Some(verdict) if is_deliberate(&resolved, verdict) => {}
                Some(Verdict::Allowed) => elsewhere.extend(is_refused.then(|| row.call())),
                None if !is_refused => drop(undecided.insert(row.call())),
                _ => lacking.push(Row { outcome: Outcome::Ok, ..row.clone() }),
            }
        }
        let lacking = Vec::from_iter(&lacking);
        let mut policy = source.policy(None, &lacking, &[]);
        policy.abis.extend(rows.iter().filter_map(|row| row.abi));
        policy.abis.retain(|&abi| abi != native && base.open_abi(abi, &container));

        let mut notes = source.notes;
        let lifted = lift_refusals(&mut base, &container, &lacking, native);
        if base.default_verdict() != Verdict::Allowed {
            base.syscalls.extend(policy.rules());
        }
        // runc answers ENOSYS only above the highest call that a profile names. An added call may be
        // higher than clone3, which then needs a rule of its own.
        if !lacking.is_empty() {
            base.keep_clone3_unimplemented();
        }
        let added = lacking.iter().filter(|row| policy.allows(&row.name)).map(|row| row.call());
        notes.insert(0, Calls::Added.note(added).unwrap_or(Remark::NothingAdded.into()));
        let remarks = [
            (Calls::Lifted, lifted),
            (Calls::RefusedElsewhere, elsewhere),
            (Calls::Undecided, undecided),
        ];
        notes.extend(remarks.into_iter().filter_map(|(what, calls)| what.note(calls)));
        notes.extend(caveats(&policy, native, &lacking));
        Ok(Self { profile: base, notes, changes: Vec::new() })
    }
}

fn known_bits(row: &Row, native: Abi) -> KnownBits {
    KnownBits::of(row.abi.unwrap_or(native), &row.name, row.detail.as_deref())
}

/// Whether a rule of the profile answers the call in the kernel's place, as its author meant it to.
fn is_deliberate(profile: &Profile, verdict: Verdict) -> bool {
    match verdict {
        Verdict::Errno(ENOSYS) => verdict != profile.default_verdict(),
        Verdict::Errno(0) | Verdict::Refused(Action::Notify | Action::Trace) => true,
        _ => false,
    }
}

/// What the guest held, which is what Docker's conditions ask about.
fn capabilities(source: &Source) -> Vec<String> {
    let groups = source.sandboxes.iter().flat_map(|sandbox| {
        sandbox.confinement.iter().filter(|group| sandbox.traits(&group.role).untrusted)
    });
    let held = groups.fold(0, |held, group| held | group.privileges.capabilities);
    names::capabilities_in(held).map(|name| name.to_string()).collect()
}

/// Takes each call out of the rules that refuse it, since those would win over a new rule.
fn lift_refusals(
    base: &mut Profile,
    container: &Container,
    rows: &[&Row],
    native: Abi,
) -> BTreeSet<String> {
    let mut lifted = BTreeSet::new();
    base.syscalls.retain_mut(|rule| {
        if rule.verdict() == Verdict::Allowed || !rule.applies_to(container) {
            return true;
        }
        for row in rows {
            if rule.is_about(&row.name) && rule.matches(&known_bits(row, native)) != Some(false) {
                rule.names.retain(|name| row.name != name.as_str());
                lifted.insert(row.name.to_string());
            }
        }
        !rule.names.is_empty()
    });
    lifted
}
