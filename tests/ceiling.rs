//! The ceiling, against the real kernel's verdicts and real engines' policies.

mod engines;
mod oracle;
mod random;
mod shown;

use std::{collections::BTreeMap, env};

use observatory_core::{
    analysis::seccomp::{Access, Ceiling, Verdict},
    model::{Action, FilterStack, Instruction},
};
use random::Generator;

use crate::support::{Subject, Trial, arch::ARCH};

pub const SUBJECTS: &[Subject] = &[("uneven-threads", shown::uneven_threads)];

pub fn tests() -> Vec<Trial> {
    let analysis = trials![
        #[full(Arm, ArmNewest)]
        random_stacks_get_the_kernels_verdicts,
        malformed_filters_are_those_the_kernel_rejects,
    ];
    [analysis, engines::tests(), shown::tests()].into_iter().flatten().collect()
}

/// `OBSERVATORY_SEEDS=5000` makes a long run of the random tests.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..env::var("OBSERVATORY_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn random_stacks_get_the_kernels_verdicts() {
    let mut tally = BTreeMap::<String, usize>::new();
    for seed in seeds(20) {
        let mut generator = Generator::new(seed);
        let stack = generator.stack();
        let mut calls = [(); 48].map(|()| generator.call());
        let real = oracle::ask(&stack, &mut calls).expect("the kernel takes the filters");
        let ceiling = Ceiling::analyse(&stack, ARCH);
        for (call, real) in calls.iter().zip(real) {
            let verdict = ceiling.verdict(call);
            let agrees = match verdict {
                Verdict::Allowed | Verdict::Refused(Action::Trace | Action::Notify) => {
                    real == oracle::NOT_RUN
                }
                Verdict::Undecided | Verdict::RefusedSomehow => true,
                Verdict::Refused(_) if real == Verdict::RefusedSomehow => true,
                exact => real == exact,
            };
            assert!(agrees, "seed {seed}: {call:x?} is {real} to the kernel, not {verdict}");
            let access = ceiling.access(call.abi, &call.abi.syscall(call.number));
            let contrary =
                if verdict == Verdict::Allowed { Access::Refused } else { Access::Allowed };
            assert_ne!(access, contrary, "seed {seed}: {call:x?} is {verdict}");
            let kind = verdict.to_string().split(' ').next().unwrap().to_owned();
            *tally.entry(kind).or_default() += 1;
        }
    }
    let total: usize = tally.values().sum();
    let count = |kind: &str| tally.get(kind).copied().unwrap_or(0);
    println!("{total} calls: {tally:?}");
    assert!((count("undecided") + count("an")) * 10 < total, "{tally:?}");
    for kind in ["allowed", "errno", "trap", "kill_thread", "kill_process"] {
        assert!(count(kind) > 0, "no call was {kind}: {tally:?}");
    }
}

fn malformed_filters_are_those_the_kernel_rejects() {
    use libc::{BPF_RET, BPF_ST};
    let stores = (0..16).map(|word| oracle::instruction(BPF_ST, word, 0, 0));
    let mut accepted = 0;
    for (code, k) in (0..=0x100).flat_map(|code| [0, 32].map(|k| (code, k))) {
        let tried = [oracle::instruction(code, k, 0, 1), oracle::instruction(BPF_RET, 0, 0, 0)];
        let body: Vec<_> = stores.clone().chain(tried).chain([tried[1]]).collect();
        let stack = FilterStack::from_iter([oracle::with_password(&body)]);
        let is_taken = oracle::ask(&stack, &mut []).is_some();
        assert_eq!(Instruction::are_well_formed(&stack.0[0]), is_taken, "code {code:#x}, k {k}");
        accepted += usize::from(is_taken);
    }
    assert!(accepted > 30, "{accepted}");
}
