//! A least-privilege profile for the `linux.seccomp` of an OCI container.

use std::collections::BTreeSet;

use super::{
    Calls, Note, ProfileError, Remark,
    answers::{self, Answer},
    closing,
    policy::{Policy, UNSEEN},
    source::{Options, Source},
};
use crate::{
    analysis::{
        call::Call,
        exposure::{Change, Interface},
        sandbox::SandboxView,
        seccomp::profile as seccomp,
    },
    footprint::Footprint,
    model::{Abi, Outcome, Row, names::Detail},
};

/// The newest call that libseccomp 2.5.4 knows. Debian 12 has that version.
const NEWEST_WIDELY_KNOWN: &str = "set_mempolicy_home_node";

/// A profile that is not yet in any tool's form.
#[derive(Debug)]
pub struct Draft {
    /// The rules.
    pub profile: seccomp::Profile,
    /// What its user should know.
    pub notes: Vec<Note>,
    /// What is to be changed beside the profile, and the interfaces that the profile closes.
    pub(crate) changes: Vec<Change>,
}

impl From<seccomp::Profile> for Draft {
    fn from(profile: seccomp::Profile) -> Self {
        Self { profile, notes: Vec::new(), changes: Vec::new() }
    }
}

impl Draft {
    /// Allows what the recording's container did, and what runc needs to start it.
    pub fn for_container(footprint: &Footprint, options: &Options) -> Result<Self, ProfileError> {
        let mut source = Source::new(footprint, options)?;
        source.check_guest()?;
        let rows = rows_under_the_filter(&mut source);
        Ok(Self::allowing(source, &rows, &[&UNSEEN.always, &UNSEEN.runc]))
    }

    /// Allows what the recording's program did, for one that no container runtime will start.
    pub fn for_service(footprint: &Footprint, options: &Options) -> Result<Self, ProfileError> {
        let mut source = Source::new(footprint, options)?;
        let mut rows = rows_under_the_filter(&mut source);
        rows.retain(|row| !options.roles.is_empty() || !source.loads_filter(row));
        Ok(Self::allowing(source, &rows, &[&UNSEEN.always]))
    }

    /// Makes the profile refuse these interfaces.
    pub fn close(&mut self, interfaces: &[String]) -> Result<(), ProfileError> {
        self.notes.extend(closing::close(&mut self.profile, interfaces)?);
        self.changes
            .extend(interfaces.iter().flat_map(|name| Interface::named(name)).map(Change::Refuse));
        Ok(())
    }

    /// Whether it was made from a runtime's own calls, and so is no profile for that runtime's guest.
    pub fn is_of_a_runtime(&self) -> bool {
        self.notes.contains(&Remark::NoGuest.into())
    }

    /// Makes the profile log the calls that it would refuse, and let them through.
    pub fn log_refusals(&mut self) {
        self.profile.log_refusals();
        self.notes.push(Remark::OnlyLogs.into());
    }

    fn allowing(mut source: Source, rows: &[&Row], unseen: &[&[Call]]) -> Self {
        // If the recorded filter answered an unseen call with something other than EPERM, the runtime
        // coped with that. The profile repeats that answer, and need not allow the call.
        let had_profile = rows.iter().any(|row| source.loads_filter(row));
        let is_answered = |call: &&Call| {
            let name = call.name.as_str();
            let mut answers = rows.iter().filter(|row| row.name == name).map(|row| Answer::of(row));
            let is_special =
                |answer: Option<Answer>| answer.is_some_and(|it| it != Answer::DEFAULT);
            had_profile && answers.next().is_some_and(is_special) && answers.all(is_special)
        };
        let unseen = unseen.iter().copied().flatten().filter(|entry| !is_answered(entry));
        let mut policy = source.policy(None, rows, &Vec::from_iter(unseen.cloned()));
        // A call on an ABI that the profile does not list kills the thread. So list each ABI on which
        // the recorded filter gave an answer.
        policy
            .abis
            .extend(rows.iter().filter(|row| Answer::of(row).is_some()).filter_map(|row| row.abi));
        let mut notes = source.notes;
        notes.extend(caveats(&policy, source.native, rows));

        let mut rules = policy.rules();
        rules.extend(answers::rules(&policy, source.native, rows, &mut notes));
        Self { notes, ..seccomp::Profile::allow_list(policy.abis, rules).into() }
    }
}

/// Where the format makes the profile wider than the recording, or a runtime may make it narrower.
pub(super) fn caveats(policy: &Policy, native: Abi, rows: &[&Row]) -> Vec<Note> {
    let used =
        rows.iter().filter(|row| row.outcome.reached_kernel()).filter_map(|row| row.interface());
    let mut notes =
        Vec::from_iter(Calls::Risky.note(used.filter(|it| it.risky).map(|it| &it.name)));
    if policy.allows("clone3") {
        notes.push(Remark::Clone3.into());
    }
    let foreign: Vec<_> = policy.abis.iter().copied().filter(|abi| !abi.is_native()).collect();
    if !foreign.is_empty() {
        notes.push(Remark::ForeignAbis(foreign).into());
    }
    let has_no_detail =
        |row: &&&Row| row.abi.is_some_and(|abi| Detail::on(abi, &row.name).is_none());
    let untestable = rows.iter().filter(has_no_detail).filter(|row| row.outcome.reached_kernel());
    let widened = untestable.filter(|row| Detail::of(&row.name).is_some()).map(|row| &row.name);
    for name in widened.collect::<BTreeSet<_>>() {
        notes.push(Remark::AnyArguments(name.clone()).into());
    }
    let number = |name: &str| native.syscall_number(name);
    let recent = policy.calls().map(|(name, _)| name);
    notes.extend(
        Calls::Recent.note(recent.filter(|name| number(name) > number(NEWEST_WIDELY_KNOWN))),
    );
    if rows.iter().any(|row| row.outcome == Outcome::Entered && row.filtered) {
        notes.push(Remark::Lean.into());
    }
    notes
}

/// A container's profile binds its guest, and the runtime's init from the moment that it loads it.
pub(super) fn rows_under_the_filter<'a>(source: &mut Source<'a>) -> Vec<&'a Row> {
    let chosen = source.chosen_roles();
    if !chosen.is_empty() {
        return source.rows().filter(|row| chosen.contains(&*row.role)).collect();
    }
    let has_guest = |sandbox: &SandboxView| {
        sandbox.rows.iter().any(|(row, _)| sandbox.traits(&row.role).untrusted)
    };
    if source.prefer(has_guest) {
        return source.sandboxes.iter().flat_map(rows_of_container).collect();
    }
    if source.sandboxes.iter().any(|sandbox| sandbox.runtime().is_some()) {
        source.notes.push(Remark::NoGuest.into());
    }
    source.rows().collect()
}

fn rows_of_container<'a>(sandbox: &SandboxView<'a>) -> Vec<&'a Row> {
    let rows = sandbox.rows.iter().map(|&(row, _)| (row, sandbox.traits(&row.role)));
    // Where init is filtered from birth, that is by a filter around the whole runtime.
    let is_own_filter = rows.clone().any(|(row, traits)| traits.loads_filter && !row.filtered);
    let bound = rows.filter(|(row, traits)| {
        traits.untrusted || traits.loads_filter && row.filtered && is_own_filter
    });
    bound.map(|(row, _)| row).collect()
}
