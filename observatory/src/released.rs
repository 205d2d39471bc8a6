//! The paths and names of earlier releases, kept so that programs written against them still build.

pub use observatory_capture::{
    interrupt,
    kernel::{collect, kallsyms, kfunc},
    rules,
    run::{leak, ledger, runtime, scenario},
    session, targets as target,
};
pub use observatory_core::{
    analysis::{catalog, compare, seccomp},
    files::{input, recording},
    footprint, model,
    model::{names, text},
    output::{export, report},
};

pub mod primitive {
    pub use observatory_capture::run::modules::needs_host_module;
    pub use observatory_core::analysis::primitive::*;
}
