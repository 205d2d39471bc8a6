//! A least-privilege profile for the `linux.seccomp` of an OCI container.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    ProfileError,
    policy::{Alternative, Policy, UNSEEN},
    profile::{Options, Profile, Source},
};
use crate::{
    analysis::sandbox::SandboxView,
    footprint::Footprint,
    model::{Abi, Action, Row, names},
};

const ALLOW: &str = "SCMP_ACT_ALLOW";
const ERRNO: &str = "SCMP_ACT_ERRNO";
const EPERM: i32 = 1;
const ENOSYS: i32 = 38;

pub fn oci_seccomp(footprint: &Footprint, options: &Options) -> Result<Profile, ProfileError> {
    let mut source = Source::new(footprint, options)?;
    let rows = rows_under_the_filter(&mut source);
    let policy = source.policy("the profile", &rows, &[&UNSEEN.always, &UNSEEN.runc]);
    if policy.allows("clone3") {
        source.notes.push(
            "the profile allows clone3, whose flags no filter can test; record under a profile that \
             answers it with ENOSYS, and programs use clone"
                .into(),
        );
    }

    let (free, held): (Vec<_>, Vec<_>) = policy.calls().partition(|(_, ways)| ways.is_empty());
    let names: Vec<_> = free.iter().map(|(name, _)| name).collect();
    let mut rules = vec![json!({"names": names, "action": ALLOW})];
    for (name, alternatives) in held {
        rules.extend(alternatives.iter().map(|alternative| rule(name, alternative)));
    }
    for (errno, names) in fallbacks(&policy, &rows) {
        rules.push(json!({"names": names, "action": ERRNO, "errnoRet": errno}));
    }
    let architectures = policy.abis.iter().map(|abi| match abi {
        Abi::X86_64 => "SCMP_ARCH_X86_64",
        Abi::I386 => "SCMP_ARCH_X86",
        Abi::X32 => "SCMP_ARCH_X32",
    });
    let json = json!({
        "defaultAction": ERRNO,
        "defaultErrnoRet": EPERM,
        "architectures": Vec::from_iter(architectures),
        "syscalls": rules,
    });
    Ok(Profile { json, notes: source.notes })
}

/// A container's profile binds its guest, and the runtime's init from the moment that it loads it.
fn rows_under_the_filter<'a>(source: &mut Source<'a>) -> Vec<&'a Row> {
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

fn rule(name: &str, Alternative { comment, tests }: &Alternative) -> Value {
    // Always masked: libseccomp's "equal" compares 64 bits, and a C library may sign-extend an int.
    let args = tests.iter().map(|test| {
        json!({"index": test.index, "op": "SCMP_CMP_MASKED_EQ", "value": test.mask, "valueTwo": test.value})
    });
    json!({"names": [name], "action": ALLOW, "comment": comment, "args": Vec::from_iter(args)})
}

/// Refusals that keep an errno other than the default, since programs choose their fallback by it.
fn fallbacks<'a>(policy: &Policy, rows: &[&'a Row]) -> BTreeMap<i32, BTreeSet<&'a str>> {
    let mut errnos = BTreeMap::from([("clone3", ENOSYS)]);
    for row in rows.iter().filter(|row| row.action == Some(Action::Errno)) {
        let number = (1..=u8::MAX).find(|&errno| Some(names::errno(errno.into())) == row.errno);
        let is_named = row.abi.into_iter().flat_map(names::syscalls).any(|(_, n)| row.name == n);
        if let Some(errno) = number.filter(|_| is_named) {
            errnos.entry(&row.name).or_insert(errno.into());
        }
    }
    let mut by_errno = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, errno) in errnos {
        if errno != EPERM && !policy.allows(name) {
            by_errno.entry(errno).or_default().insert(name);
        }
    }
    by_errno
}
