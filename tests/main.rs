//! End-to-end tests: the real binary, the real kernel and real runtimes. They need root.
//!
//! Each area lists its `tests()` and its `SUBJECTS`. A subject is a small program with a known
//! footprint: this same binary runs it when started as `e2e subject NAME ARGS…`.

#[macro_use]
mod support;

mod advisories;
mod architectures;
mod ceiling;
mod compare;
mod confined;
mod contract;
mod counting;
mod deploy;
mod docs;
mod doctor;
mod export;
mod exposure;
mod faults;
mod files;
mod guides;
mod host;
mod kfuncs;
mod leaks;
mod lives;
mod primitives;
mod record;
mod rules;
mod run;
mod show;
mod study;
mod surfaces;
mod targets;
mod trace;
mod tui;
mod verdicts;
mod vms;
mod workload;

use std::process::ExitCode;

macro_rules! areas {
    ($($area:ident),* $(,)?) => {
        support::main(&[$($area::SUBJECTS),*], || [$($area::tests()),*].into_iter().flatten().collect())
    };
}

fn main() -> ExitCode {
    areas![
        counting,
        record,
        doctor,
        rules,
        lives,
        faults,
        files,
        surfaces,
        kfuncs,
        targets,
        trace,
        run,
        primitives,
        vms,
        ceiling,
        export,
        show,
        compare,
        tui,
        advisories,
        study,
        leaks,
        contract,
        verdicts,
        confined,
        host,
        workload,
        exposure,
        docs,
        guides,
        deploy,
        architectures
    ]
}
