//! The ceilings of real engines, against the policies that they were built from.

use std::{collections::BTreeSet, env, fs, process::Command};

use observatory_core::{
    analysis::seccomp::{Access, Call, Ceiling, RoleCeiling, Verdict},
    footprint::Run,
    model::{Abi, Action},
};
use serde_json::Value;

use crate::{
    export::{needs_firecracker, run_firecracker_under},
    support::arch::NATIVE,
    support::{Lack, Need, Output, Scratch, Trial, needs_runc, needs_runsc},
};

const GVISOR: &str = include_str!("../fixtures/ceiling/gvisor.toml");
/// Names `resources/seccomp/x86_64-unknown-linux-musl.json` in firecracker's source.
const FIRECRACKER_POLICY: &str = "OBSERVATORY_FIRECRACKER_POLICY";

pub fn tests() -> Vec<Trial> {
    trials![
        runsc_has_the_ceilings_of_its_source if || gvisor_policy().map(drop),
        runc_has_the_ceiling_of_its_profile if needs_runc,
        firecracker_has_the_ceilings_of_its_policy if needs_firecracker_policy,
    ]
}

fn only_group(run: &Run, role: &str) -> RoleCeiling {
    let mut groups = RoleCeiling::of_runs([run]);
    groups.retain(|group| &*group.role == role);
    assert_eq!(groups.len(), 1, "the threads of {role} differ, or there are none");
    groups.remove(0)
}

fn with_access(ceiling: &Ceiling, access: Access) -> BTreeSet<&str> {
    ceiling.names(NATIVE, access).map(|name| name.as_str()).collect()
}

/// The lists for the installed release.
fn gvisor_policy() -> Result<toml::Value, Lack> {
    needs_runsc()?;
    let version = Output::of(Command::new("runsc").arg("--version")).stdout;
    let mut releases = GVISOR.parse::<toml::Table>().unwrap().into_iter();
    let release = releases.find(|(release, _)| version.contains(release));
    release.map(|(_, lists)| lists).ok_or_else(|| "this runsc's policy is not on file".into())
}

fn runsc_has_the_ceilings_of_its_source() {
    let scratch = Scratch::new();
    scratch.run(&["run", "light", "--runtime", "runsc", "-o", "."]).exits(0);
    let (run, policy) = (scratch.open("runsc.obs"), gvisor_policy().unwrap());
    for role in ["sentry", "gofer"] {
        let group = only_group(&run, role);
        let ceiling = group.ceiling().unwrap();
        for access in [Access::Allowed, Access::Conditional] {
            let listed = policy[role][access.to_string().as_str()].as_str().unwrap();
            assert_eq!(with_access(ceiling, access), listed.split_whitespace().collect(), "{role}");
        }
        assert_eq!(with_access(ceiling, Access::Undecided), BTreeSet::new());
        assert_eq!(ceiling.calls(NATIVE)["mprotect"].to_string(), "arg2 has none of PROT_EXEC");
        assert_eq!(ceiling.calls(NATIVE)["execve"].to_string(), "kill_process");
        assert_eq!(ceiling.weaknesses(), []);
        assert!(group.used_beyond().is_empty() && group.before_filter.contains("execve"));
    }
}

fn runc_has_the_ceiling_of_its_profile() {
    let scratch = Scratch::new();
    scratch.run(&["run", "light", "--runtime", "runc", "-o", "."]).exits(0);
    let group = only_group(&scratch.open("runc.obs"), "guest");
    let ceiling = group.ceiling().unwrap();

    let profile: toml::Table =
        include_str!("../../scenarios/profiles/default.toml").parse().unwrap();
    let rules = profile["seccomp"]["syscalls"].as_array().unwrap().iter();
    let listed: BTreeSet<&str> = rules
        .filter(|rule| rule.get("args").is_none() && rule.get("errnoRet").is_none())
        .flat_map(|rule| rule["names"].as_array().unwrap())
        .map(|name| name.as_str().unwrap())
        .collect();
    for name in &listed {
        let numbers = [Abi::X86_64, Abi::I386, Abi::Arm].map(|abi| abi.syscall_number(name));
        assert_ne!(numbers, [None; 3], "the profile misspells {name}");
    }
    let allowed = with_access(ceiling, Access::Allowed);
    assert_eq!(&allowed - &listed, BTreeSet::new());
    // An older libseccomp leaves out the calls that it does not know.
    let newest_known = NATIVE.syscall_number("rseq").unwrap();
    for name in &listed - &allowed {
        assert!(NATIVE.syscall_number(name).is_none_or(|nr| nr > newest_known), "{name}");
    }
    assert_eq!(
        with_access(ceiling, Access::Conditional),
        ["clone", "personality", "socket"].into()
    );
    let admits = |name, detail| ceiling.admits(NATIVE, name, Some(detail)).unwrap();
    assert!(
        admits("socket", "AF_PACKET")
            && admits("socket", "AF_XDP")
            && admits("clone", "CLONE_THREAD")
    );
    assert!(!admits("socket", "AF_ALG") && admits("socket", "AF_NFC"));
    assert!(listed.is_superset(&["mseal", "statmount", "listmount", "getxattrat"].into()));
    assert!(!admits("socket", "AF_VSOCK") && !admits("clone", "CLONE_NEWUSER"));
}

fn needs_firecracker_policy() -> Need {
    needs_firecracker()?;
    env::var_os(FIRECRACKER_POLICY)
        .map(drop)
        .ok_or_else(|| Lack::Unpackaged(format!("{FIRECRACKER_POLICY} is not set")))
}

/// The tests of one rule in firecracker's format: an argument, a mask and a value.
fn tests_of(rule: &Value) -> Vec<(usize, u64, u64)> {
    let read = |test: &Value| {
        assert!(test["op"] == "eq" || test["op"].get("masked_eq").is_some(), "{test}");
        let width = if test["type"] == "dword" { u32::MAX.into() } else { u64::MAX };
        let mask = width & test["op"]["masked_eq"].as_u64().unwrap_or(u64::MAX);
        let index = test["index"].as_u64().unwrap().try_into().unwrap();
        (index, mask, mask & test["val"].as_u64().unwrap())
    };
    rule["args"].as_array().into_iter().flatten().map(read).collect()
}

fn firecracker_has_the_ceilings_of_its_policy() {
    let scratch = Scratch::new();
    let text = fs::read(env::var_os(FIRECRACKER_POLICY).unwrap()).unwrap();
    let policy: Value = serde_json::from_slice(&text).unwrap();
    scratch.write("policy.json", text);
    // The policy is written for musl. It stops a glibc build's API thread before the other threads
    // have their filters, so those are read from a run that has none. Neither run need get far.
    let record = |flags| {
        run_firecracker_under(&scratch, "policy.json", flags);
        scratch.open("firecracker.obs")
    };
    let (with_api, without) = (record(&[]), record(&["--flag", "firecracker=--no-api"]));

    for (role, run) in [("api", &with_api), ("vmm", &without), ("vcpu", &without)] {
        let group = only_group(run, role);
        let ceiling = group.ceiling().unwrap();
        let rules = policy[role]["filter"].as_array().unwrap();
        let name = |rule: &Value| rule["syscall"].as_str().unwrap().to_owned();
        let listed: BTreeSet<_> = rules.iter().map(name).collect();
        assert_eq!(BTreeSet::from_iter(ceiling.open(NATIVE).map(|name| name.to_string())), listed);
        println!("{role}: {} syscalls, {} rules", listed.len(), rules.len());

        // The least call that each rule allows, and every call that differs from it in one bit.
        for rule in rules {
            let mut least = [0; 6];
            tests_of(rule).iter().for_each(|&(index, _, value)| least[index] |= value);
            let same_call = rules.iter().filter(|other| other["syscall"] == rule["syscall"]);
            let alternatives: Vec<_> = same_call.map(tests_of).collect();
            let number = NATIVE.syscall_number(&name(rule)).unwrap();
            let flips = (0..6).flat_map(|index| (0..32).map(move |bit| (index, 1 << bit)));
            for (index, flip) in flips.chain([(0, 0)]) {
                let mut args = least;
                args[index] ^= flip;
                let holds = |&(index, mask, value): &(usize, u64, u64)| args[index] & mask == value;
                let expected = match alternatives.iter().any(|tests| tests.iter().all(holds)) {
                    true => Verdict::Allowed,
                    false => Verdict::Refused(Action::Trap),
                };
                let verdict = ceiling.verdict(&Call { abi: NATIVE, number, args, address: 0 });
                assert_eq!(verdict, expected, "{role}: {}{args:x?}", name(rule));
            }
        }
    }
}
