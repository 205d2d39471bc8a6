//! Whether a thread's seccomp filters let a call through, in any of the forms that the kernel takes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use super::{
    answer::{Answer, Detour},
    reason::Reason,
};
use crate::{
    analysis::{
        call::Call,
        seccomp::{Access, Ceiling},
    },
    model::{Abi, Arch, FilterStack, names::detail},
};

/// The most filters whose answers are remembered.
const KEPT: usize = 64;
const NAMESPACE_FLAGS: [&str; 8] = [
    "CLONE_NEWUSER",
    "CLONE_NEWNS",
    "CLONE_NEWPID",
    "CLONE_NEWNET",
    "CLONE_NEWIPC",
    "CLONE_NEWUTS",
    "CLONE_NEWCGROUP",
    "CLONE_NEWTIME",
];

/// A call of another ABI that stands for this one, and hides its arguments from a filter.
pub(crate) fn multiplexer(arch: Arch, name: &str) -> Option<(Abi, Call)> {
    let all = arch
        .abis()
        .iter()
        .flat_map(|&abi| abi.facts().multiplexers.iter().map(move |it| (abi, it)));
    all.into_iter().find_map(|(abi, multiplexer)| {
        let (_, operation) = detail::multiplexed(multiplexer).find(|(call, _)| call == name)?;
        Some((abi, Call::new(multiplexer.name, [operation])))
    })
}

/// A ceiling, and what it was found to do with each call so far.
pub(super) struct Filter {
    ceiling: Arc<Ceiling>,
    /// `None` where that is undecided.
    admitted: Mutex<BTreeMap<(Abi, Call), Option<bool>>>,
}

impl Filter {
    /// Sandboxes with one profile share one, so a host full of them costs little more than one.
    pub(super) fn of(stack: &FilterStack, arch: Arch) -> Arc<Self> {
        static KNOWN: Mutex<Vec<Arc<Filter>>> = Mutex::new(Vec::new());
        let ceiling = Ceiling::of(stack, arch);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(filter) = known.iter().find(|it| Arc::ptr_eq(&it.ceiling, &ceiling)) {
            return filter.clone();
        }
        known.truncate(KEPT - 1);
        known.insert(0, Arc::new(Self { ceiling, admitted: Mutex::default() }));
        known[0].clone()
    }

    pub(super) fn passes(&self, call: &Call, missing_abis: &BTreeSet<Abi>) -> Answer {
        let arch = self.ceiling.arch();
        let abis = arch.abis().iter().copied().filter(|abi| !missing_abis.contains(abi));
        let direct = abis.map(|abi| match self.admits(abi, call) {
            Some(true) if abi.is_native() => Answer::open(Reason::Allowed(call.clone(), abi)),
            Some(true) => Answer::open(Reason::Allowed(call.clone(), abi)).by(Detour::OtherAbi),
            Some(false) => Answer::closed(None),
            None => Answer::unknown(Reason::Undecided(call.name.clone())),
        });
        let multiplexed =
            multiplexer(arch, &call.name).filter(|(abi, _)| !missing_abis.contains(abi));
        let multiplexed = multiplexed.map(|(abi, other)| match self.admits(abi, &other) {
            Some(true) => {
                let reason =
                    Reason::ByMultiplexer { abi, multiplexer: other.name, call: call.clone() };
                Answer::open(reason).by(Detour::OtherAbi)
            }
            Some(false) => Answer::closed(None),
            None => Answer::unknown(Reason::Undecided(other.name)),
        });
        Answer::any(direct.chain(multiplexed))
    }

    fn admits(&self, abi: Abi, call: &Call) -> Option<bool> {
        let mut admitted = self.admitted.lock().unwrap_or_else(PoisonError::into_inner);
        *admitted.entry((abi, call.clone())).or_insert_with(|| self.decide(abi, call))
    }

    fn decide(&self, abi: Abi, call: &Call) -> Option<bool> {
        let Some(rule) = self.ceiling.calls(abi).get(call.name.as_str()) else {
            return Some(false);
        };
        // Whoever answers in the kernel's place may let the call go on. A `trace` with no tracer fails,
        // but a sandbox can be its own tracer.
        let if_refused = Some(false).filter(|_| !rule.verdicts.some_delegated);
        match rule.access {
            Access::Allowed => return Some(true),
            Access::Refused => return if_refused,
            Access::Conditional | Access::Undecided => {}
        }
        let mut details = spellings(call);
        if let Some((listed, flag)) = rule.details().zip(namespace_flag(call)) {
            let with_flag =
                listed.iter().filter(|it| detail::parts(it).flatten().any(|it| it == flag));
            details.extend(with_flag.map(|it| Some(it.to_string())));
        }
        let mut verdict = if_refused;
        for detail in details {
            match self.ceiling.admits(abi, &call.name, detail.as_deref()) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => verdict = None,
            }
        }
        verdict
    }
}

fn namespace_flag(call: &Call) -> Option<&'static str> {
    NAMESPACE_FLAGS.into_iter().find(|flag| call.fields == [*flag])
}

/// The details with which the call reaches the same code.
fn spellings(call: &Call) -> Vec<Option<String>> {
    if let Some(own) = namespace_flag(call) {
        // To `clone`, the bit of the last flag is part of a signal's number.
        let flags = &NAMESPACE_FLAGS[..NAMESPACE_FLAGS.len() - usize::from(call.name == "clone")];
        let sets = flags.iter().filter(|flag| **flag != own).fold(vec![vec![own]], |sets, flag| {
            sets.into_iter().flat_map(|set| [[&set[..], &[flag]].concat(), set]).collect()
        });
        return sets.iter().map(|set| Some(set.join(detail::BETWEEN_FLAGS))).collect();
    }
    let others = match Vec::from_iter(call.fields.iter().map(String::as_str))[..] {
        // The third argument is the type of frame: all, IPv4 or ARP, in network order.
        [family, kind @ "SOCK_PACKET"] => {
            ["0x300", "0x8", "0x608"].map(|it| [family, kind, it]).into()
        }
        [family, kind @ "SOCK_SEQPACKET"] => vec![[family, kind, "IPPROTO_SCTP"]],
        [family @ "AF_NETLINK", "SOCK_RAW", protocol] => vec![[family, "SOCK_DGRAM", protocol]],
        _ => Vec::new(),
    };
    let others = others.into_iter().map(|fields| Call::new(&call.name, fields).detail());
    [call.detail()].into_iter().chain(others).collect()
}
