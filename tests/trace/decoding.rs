//! Holds the arguments that `trace` decodes to what strace says of the same calls.
//!
//! The subject makes every call of the table, with many values for each flag. A seccomp filter refuses
//! them all, so none has any effect.

use std::{collections::BTreeSet, fs, os::fd::IntoRawFd};

use observatory_core::{
    footprint::Footprint,
    model::{Surface, names},
};

use crate::support::{Output, Scratch, arch::NATIVE, fixtures::with_fixtures, raw, subject};

const TABLE: &str = include_str!("../../observatory-core/src/model/names/arguments/signatures.txt");

/// The filter lets this call end the subject, and so it cannot be among those that are tried.
const LAST: &str = "exit_group";

/// One call to make: the types of its arguments, and the one value that differs from the usual.
struct Case {
    name: &'static str,
    types: Vec<&'static str>,
    varied: Option<(usize, u64)>,
}

fn is_flags(kind: &str) -> bool {
    kind == "sig" || kind.starts_with(char::is_uppercase)
}

/// Each call comes first with its usual values.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
    for (calls, types) in lines.filter_map(|line| line.split_once(':')) {
        let types = Vec::from_iter(types.trim_end_matches(">fd").split_whitespace());
        let exists = |name: &&str| NATIVE.syscall_number(name).is_some();
        for name in calls.split(' ').filter(exists).filter(|&name| name != LAST) {
            let values = |(position, &kind): (usize, &&str)| {
                let values: Vec<u64> = match kind {
                    "sig" => (1..=64).collect(),
                    "addr" => (1..ADDRESSES.len() as u64).collect(),
                    _ if is_flags(kind) => (1..16).chain((4..32).map(|bit| 1 << bit)).collect(),
                    _ => Vec::new(),
                };
                values.into_iter().map(move |value| Some((position, value)))
            };
            let all = [None].into_iter().chain(types.iter().enumerate().flat_map(values));
            cases.extend(all.map(|varied| Case { name, types: types.clone(), varied }));
        }
    }
    cases
}

const ADDRESSES: [&[u8]; 6] = [
    b"\x02\0\x1f\x90\x7f\0\0\x01\0\0\0\0\0\0\0\0",
    b"\x0a\0\x01\xbb\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0",
    b"\x01\0/run/some.sock\0",
    b"\x01\0\0abstract",
    b"\x10\0\0\0\x07\0\0\0\x11\0\0\0",
    b"\x28\0\0\0\x39\x30\0\0\x07\0\0\0\0\0\0\0",
];

pub fn every_call(_: &[String]) {
    let file = fs::File::create("a file").unwrap().into_raw_fd().cast_unsigned();
    let list = [c"first".as_ptr(), c"second".as_ptr(), std::ptr::null()];
    let registers = |case: &Case| {
        let mut registers = [0; 6];
        let mut length = None;
        for (position, &kind) in case.types.iter().enumerate() {
            let varied = case.varied.filter(|&(at, _)| at == position).map_or(0, |it| it.1);
            registers[position] = match kind {
                _ if length.is_some() => length.take().unwrap(),
                "fd" | "closes" | "at" => file.into(),
                "path" => c"/some/path".as_ptr() as u64,
                "str" => c"words".as_ptr() as u64,
                "argv" => list.as_ptr() as u64,
                "mode" | "?mode" => 0o640,
                "addr" => {
                    let address = ADDRESSES[usize::try_from(varied).unwrap()];
                    length = Some(address.len() as u64);
                    address.as_ptr() as u64
                }
                _ => varied,
            };
        }
        (i64::from(NATIVE.syscall_number(case.name).unwrap()), registers.map(u64::cast_signed))
    };
    let calls: Vec<_> = cases().iter().map(registers).collect();
    let numbers = BTreeSet::from_iter(calls.iter().map(|(number, _)| *number));
    raw::confine(&Vec::from_iter(numbers.into_iter().map(|it| (it, raw::errno(libc::EDOM)))));
    for (number, registers) in &calls {
        raw::call(*number, registers);
    }
    raw::call(libc::SYS_exit_group, &[0]);
}

/// The arguments of `name(a, [b, c], {d, e})`.
fn arguments(call: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_between = move |letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth == 0
    };
    let inside = call.split_once('(').unwrap().1.strip_suffix(')').unwrap();
    inside.split(is_between).map(str::trim).collect()
}

/// The words in capitals, without strace's comments on values that it has no name for.
fn constants(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_alphanumeric() && !"_?".contains(it));
    let is_constant = |word: &&str| {
        word.trim_start_matches('_').starts_with(char::is_uppercase) && !word.ends_with('?')
    };
    words.filter(is_constant).collect()
}

/// How our text for a call differs from strace's. `usual` is strace's text for the usual values.
fn differences(case: &Case, ours: &str, theirs: &str, usual: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (position, (&kind, shown)) in case.types.iter().zip(arguments(ours)).enumerate() {
        let is_varied = case.varied.is_some_and(|(at, _)| at == position);
        if is_flags(kind) && is_varied {
            let (named, all) = (constants(shown), constants(theirs));
            let lacking = &(&all - &constants(usual)) - &named;
            // For a flag that is newer than itself, strace prints a number.
            let numbers = |text: &str| text.matches("0x").count();
            let knows_all = numbers(theirs) == numbers(usual);
            let extra = if knows_all { &named - &all } else { BTreeSet::new() };
            found.extend(lacking.iter().map(|name| format!("we lack {name}")));
            found.extend(extra.iter().map(|name| format!("strace lacks {name}")));
        }
        let is_read = ["fd", "closes", "at", "path", "str", "argv", "addr"].contains(&kind);
        if is_read && !shown.contains(['<', '"', '{']) {
            found.push(format!("argument {position} was not read"));
        }
        let is_asked = case.varied.is_none() || is_varied;
        if (is_read || kind.ends_with("mode")) && is_asked && !theirs.contains(shown) {
            found.push(format!("strace lacks {shown}"));
        }
    }
    found
}

pub fn flags_addresses_and_paths_read_as_in_strace() {
    let scratch = Scratch::new();
    let mut trace = scratch.command(&["trace", "--refused", "--format", "json", "--"]);
    trace.args(["strace", "-y", "-o", "strace.txt"]).args(subject("every-call", &[]));
    let output = Output::of(&mut trace).exits(0).complains("none lost");
    let call = |line| {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        event["call"].as_str().unwrap().to_owned()
    };
    let ours: Vec<String> = output.stdout.lines().map(call).collect();
    let theirs = fs::read_to_string(scratch.path("strace.txt")).unwrap();
    let theirs = theirs.lines().filter_map(|line| line.split_once("= -1 EDOM"));
    let theirs: Vec<&str> = theirs.map(|(call, _)| call.trim_end()).collect();

    let cases = cases();
    assert_eq!([ours.len(), theirs.len()], [cases.len(); 2]);
    let (mut wrong, mut usual) = (Vec::new(), "");
    for ((case, ours), theirs) in cases.iter().zip(&ours).zip(theirs) {
        if case.varied.is_none() {
            usual = theirs;
        }
        // A call that is newer than this strace has nothing to be compared with.
        if !theirs.starts_with("syscall_") {
            let found = differences(case, ours, theirs, usual);
            wrong.extend(found.iter().map(|it| format!("{it}: {ours} | {theirs}")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

pub fn the_table_has_every_call_of_the_runtimes() {
    let scratch = with_fixtures();
    let mut files =
        vec![scratch.path("firecracker.obs.zst"), scratch.path("cloud-hypervisor.obs.zst")];
    for scenario in ["heavy", "primitives"] {
        scratch.run(&["run", scenario, "--runtime", "runc,runsc", "-o", scenario]).exits(0);
        files.extend(["runc", "runsc"].map(|it| scratch.path(format!("{scenario}/{it}.obs"))));
    }
    let mut missing = BTreeSet::new();
    for file in files {
        let footprint = Footprint::open(&file).unwrap();
        let calls =
            footprint.rows().map(|(row, _)| row).filter(|it| it.surface == Surface::Syscall);
        let unknown = calls.filter(|it| names::Signature::of(NATIVE, &it.name).is_none());
        missing.extend(unknown.map(|it| it.name.to_string()));
    }
    missing.retain(|name| !name.starts_with("syscall_"));
    assert!(missing.is_empty(), "{missing:?}");
}
