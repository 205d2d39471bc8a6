//! The paths and names of earlier releases, kept so that programs written against them still build.

#[cfg(feature = "capture")]
pub use observatory_capture::{
    interrupt,
    kernel::{collect, kallsyms, kfunc},
    rules,
    run::{leak, ledger, scenario},
    session, targets as target,
};
pub use observatory_core::{
    files::{input, recording},
    model,
    model::{names, text},
    output::{export, report},
};

pub mod footprint {
    pub use observatory_core::footprint::*;

    #[deprecated(note = "it is now called `RowStats`")]
    pub type Sighting = RowStats;
}

pub mod primitive {
    #[cfg(feature = "capture")]
    pub use observatory_capture::run::modules::needs_host_module;
    pub use observatory_core::analysis::primitive::*;
}

pub mod catalog {
    pub use observatory_core::{analysis::catalog::*, output::advisories as wording};

    #[deprecated(note = "renamed to `AdvisoryStatus`")]
    pub type Standing = AdvisoryStatus;
}

pub mod compare {
    pub use observatory_core::{
        analysis::compare::*,
        output::comparison::{Line, Section},
    };
}

#[cfg(feature = "capture")]
pub mod runtime {
    pub use observatory_capture::run::runtime::*;

    #[deprecated(note = "renamed to `Unavailable`")]
    pub type Lack = Unavailable;
    #[deprecated(note = "renamed to `RunDir`")]
    pub type Site = RunDir;
}

pub mod seccomp {
    pub use observatory_core::analysis::seccomp::*;

    #[deprecated(note = "renamed to `SyscallRule`")]
    pub type Rule = SyscallRule;
}

/// Re-exported by [`crate::tui`], where it was released.
#[cfg(feature = "capture")]
pub(crate) mod tui_names {
    #[deprecated(note = "renamed to `LiveRuns`")]
    pub type Wall = crate::tui::LiveRuns;
}
