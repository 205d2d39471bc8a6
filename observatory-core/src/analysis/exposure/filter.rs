//! Whether a thread's seccomp filters let a call through, in any of the forms that the kernel takes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
};

use strum::VariantArray;

use super::answer::{Answer, Detour};
use crate::{
    analysis::{
        call::Call,
        seccomp::{Access, Ceiling},
    },
    model::{Abi, FilterStack},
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

/// The call of i386 that stands for this one, and hides its arguments from a filter.
pub(crate) fn multiplexer(name: &str) -> Option<(&'static str, String)> {
    match name {
        "socket" | "setsockopt" => Some(("socketcall", format!("SYS_{}", name.to_uppercase()))),
        _ if name.starts_with("msg") => Some(("ipc", name.to_uppercase())),
        _ => None,
    }
}

/// A ceiling, and what it was found to do with each call so far.
pub(super) struct Filter {
    ceiling: Arc<Ceiling>,
    /// `None` where that is undecided.
    admitted: Mutex<BTreeMap<(Abi, Call), Option<bool>>>,
}

impl Filter {
    /// Sandboxes with one profile share one, so a host full of them costs little more than one.
    pub fn of(stack: &FilterStack) -> Arc<Self> {
        static KNOWN: Mutex<Vec<Arc<Filter>>> = Mutex::new(Vec::new());
        let ceiling = Ceiling::of(stack);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(filter) = known.iter().find(|it| Arc::ptr_eq(&it.ceiling, &ceiling)) {
            return filter.clone();
        }
        known.truncate(KEPT - 1);
        known.insert(0, Arc::new(Self { ceiling, admitted: Mutex::default() }));
        known[0].clone()
    }

    pub fn passes(&self, call: &Call, missing_abis: &BTreeSet<Abi>) -> Answer {
        let abis = Abi::VARIANTS.iter().copied().filter(|abi| !missing_abis.contains(abi));
        let direct = abis.map(|abi| match self.admits(abi, call) {
            Some(true) if abi.is_native() => Answer::open(format!("seccomp allows {call}")),
            Some(true) => {
                Answer::open(format!("seccomp allows {call} on {abi}")).by(Detour::OtherAbi)
            }
            Some(false) => Answer::closed(""),
            None => Answer::unknown(format!("the filter alone does not decide {}", call.name)),
        });
        let multiplexed = multiplexer(&call.name).filter(|_| !missing_abis.contains(&Abi::I386));
        let multiplexed = multiplexed.map(|(name, operation)| {
            match self.admits(Abi::I386, &Call { name: name.into(), detail: Some(operation) }) {
                Some(true) => Answer::open(format!("i386's {name} gets round the rule for {call}"))
                    .by(Detour::OtherAbi),
                Some(false) => Answer::closed(""),
                None => Answer::unknown(format!("the filter alone does not decide {name}")),
            }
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
        if let Some(listed) = rule.details().filter(|_| is_flag(call)) {
            let has_flag =
                |it: &&_| str::split(it, '|').any(|it| Some(it) == call.detail.as_deref());
            details.extend(
                listed.iter().map(|it| it.as_str()).filter(has_flag).map(|it| Some(it.into())),
            );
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

fn is_flag(call: &Call) -> bool {
    call.detail.as_deref().is_some_and(|detail| NAMESPACE_FLAGS.contains(&detail))
}

/// The details with which the call reaches the same code.
fn spellings(call: &Call) -> Vec<Option<String>> {
    let Some(detail) = &call.detail else { return vec![None] };
    let spellings = if is_flag(call) {
        // To `clone`, the bit of the last flag is part of a signal's number.
        let flags = &NAMESPACE_FLAGS[..NAMESPACE_FLAGS.len() - usize::from(call.name == "clone")];
        flags.iter().filter(|flag| *flag != detail).fold(vec![detail.clone()], |sets, flag| {
            sets.iter().flat_map(|set| [set.clone(), format!("{set}|{flag}")]).collect()
        })
    } else if detail.ends_with("/SOCK_PACKET") {
        // The third argument is the type of frame: none, all, IPv4 or ARP, in network order.
        ["", "/0x300", "/0x8", "/0x608"].map(|frames| format!("{detail}{frames}")).into()
    } else if detail.ends_with("/SOCK_SEQPACKET") {
        vec![detail.clone(), format!("{detail}/IPPROTO_SCTP")]
    } else {
        vec![detail.clone(), detail.replace("NETLINK/SOCK_RAW", "NETLINK/SOCK_DGRAM")]
    };
    spellings.into_iter().map(Some).collect()
}
