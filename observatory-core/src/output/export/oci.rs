//! A least-privilege profile for the `linux.seccomp` of an OCI container.

use std::collections::BTreeSet;

use super::{
    ProfileError,
    answers::{self, Answer},
    policy::{Policy, UNSEEN},
    profile::{Options, Profile, Source},
};
use crate::{
    analysis::{
        sandbox::SandboxView,
        seccomp::profile::{self as seccomp},
    },
    footprint::Footprint,
    model::{
        Abi, Outcome, Row,
        names::{self, detail},
        phrase::{join, some_of},
    },
};

/// The newest call that libseccomp 2.5.4 knows. Debian 12 has that version.
const NEWEST_WIDELY_KNOWN: &str = "set_mempolicy_home_node";

/// A profile that is not yet in any tool's form.
#[derive(Debug)]
pub struct Draft {
    pub profile: seccomp::Profile,
    /// What its user should know.
    pub notes: Vec<String>,
}

pub fn oci_seccomp(footprint: &Footprint, options: &Options) -> Result<Profile, ProfileError> {
    let draft = Draft::for_container(footprint, options)?;
    Ok(Profile { json: draft.json(), notes: draft.notes })
}

impl Draft {
    /// Allows what the recording's container did, and what runc needs to start it.
    pub fn for_container(footprint: &Footprint, options: &Options) -> Result<Self, ProfileError> {
        let mut source = Source::new(footprint, options)?;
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

    /// In the OCI form, with Docker's conditions if it began as Docker's profile.
    pub fn json(&self) -> serde_json::Value {
        serde_json::to_value(&self.profile).expect("a profile has only string keys")
    }

    fn allowing(mut source: Source, rows: &[&Row], unseen: &[&[String]]) -> Self {
        // If the recorded filter answered an unseen call with something other than EPERM, the runtime
        // coped with that. The profile repeats that answer, and need not allow the call.
        let had_profile = rows.iter().any(|row| source.loads_filter(row));
        let is_answered = |entry: &&String| {
            let name = entry.split(' ').next().unwrap_or_default();
            let mut answers = rows.iter().filter(|row| row.name == name).map(|row| Answer::of(row));
            let is_special =
                |answer: Option<Answer>| answer.is_some_and(|it| it != Answer::DEFAULT);
            had_profile && answers.next().is_some_and(is_special) && answers.all(is_special)
        };
        let unseen = unseen.iter().copied().flatten().filter(|entry| !is_answered(entry));
        let mut policy = source.policy("the profile", rows, &[&Vec::from_iter(unseen.cloned())]);
        // A call on an ABI that the profile does not list kills the thread. So list each ABI on which
        // the recorded filter gave an answer.
        policy
            .abis
            .extend(rows.iter().filter(|row| Answer::of(row).is_some()).filter_map(|row| row.abi));
        let mut notes = source.notes;
        notes.extend(caveats(&policy, source.native, rows));

        let mut rules = policy.rules();
        rules.extend(answers::rules(&policy, source.native, rows, &mut notes));
        Self { profile: seccomp::Profile::allow_list(policy.abis, rules), notes }
    }
}

/// Where the format makes the profile wider than the recording, or a runtime may make it narrower.
pub(super) fn caveats(policy: &Policy, native: Abi, rows: &[&Row]) -> Vec<String> {
    let mut notes = Vec::new();
    if policy.allows("clone3") {
        notes.push(
            "the profile allows clone3, whose flags no filter can test; record under a profile that \
             answers it with ENOSYS, and programs use clone"
                .into(),
        );
    }
    let foreign: Vec<_> = policy.abis.iter().filter(|&&abi| abi != native).collect();
    if !foreign.is_empty() {
        notes.push(format!(
            "the profile opens the {} ABI too, and a rule holds on every open ABI, wherever its call \
             was recorded",
            join(foreign, " and ")
        ));
    }
    let has_no_detail =
        |row: &&&Row| row.abi.is_some_and(|abi| detail::on(abi, &row.name).is_none());
    let untestable = rows.iter().filter(has_no_detail).filter(|row| row.outcome.reached_kernel());
    let widened = untestable.filter(|row| detail::of(&row.name).is_some()).map(|row| &row.name);
    for name in widened.collect::<BTreeSet<_>>() {
        notes.push(format!(
            "the profile allows {name} with any arguments, PROT_EXEC too, on every ABI: the recording \
             has i386's {name}, whose arguments no filter can read"
        ));
    }
    let number = |name: &str| names::syscall_number(native, name);
    let recent = policy.calls().map(|(name, _)| name);
    let recent: Vec<_> = recent.filter(|name| number(name) > number(NEWEST_WIDELY_KNOWN)).collect();
    if !recent.is_empty() {
        let names = some_of(recent, 10);
        notes.push(format!("a runtime with an older libseccomp drops the rules for: {names}"));
    }
    if rows.iter().any(|row| row.outcome == Outcome::Entered && row.filtered) {
        notes.push(
            "a --lean recording does not show which calls were refused, so they all get EPERM"
                .into(),
        );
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
        let note = "the recording has no container's guest, so the profile is for the whole tree";
        source.notes.push(note.into());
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
