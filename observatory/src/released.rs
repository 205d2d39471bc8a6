//! The paths and names of earlier releases, kept so that programs written against them still build.

#[cfg(feature = "capture")]
pub use observatory_capture::{
    interrupt,
    kernel::kallsyms,
    ledger, rules,
    run::{leak, scenario},
    session, targets as target,
};
pub use observatory_core::{
    files::{input, recording},
    model,
    model::{names, text},
};

/// Declares functions that were released with anyhow's error type, and now have one of their own.
macro_rules! with_anyhow {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(pub fn $name($($argument: $type),*) -> anyhow::Result<$result> {
            Ok(typed::$name($($argument),*)?)
        })*
    };
}

pub mod export {
    pub use observatory_core::output::export::*;
    use observatory_core::{footprint::Footprint, output::export as typed};

    with_anyhow! {
        fn oci_seccomp(footprint: &Footprint, options: &Options) -> Profile;
        fn seccompiler(footprint: &Footprint, options: &Options) -> Profile;
    }
}

pub mod report {
    pub use observatory_core::output::report::*;
    use observatory_core::{footprint::Footprint, output::report as typed};

    with_anyhow! {
        fn csv(footprint: &Footprint, selection: &Selection, by: &[Column]) -> String;
        fn json(footprint: &Footprint, selection: &Selection, by: &[Column]) -> String;
    }
}

pub mod footprint {
    pub use observatory_core::footprint::*;

    #[deprecated(note = "it is now called `RowStats`")]
    pub type Sighting = RowStats;
}

#[cfg(feature = "capture")]
pub mod collect {
    pub use observatory_capture::kernel::collect::*;

    #[deprecated(note = "renamed to `Observed`")]
    pub type Coverage = Observed;
    #[deprecated(note = "renamed to `History`")]
    pub type Tap = History;
    #[deprecated(note = "renamed to `HistoryEntry`")]
    pub type Moment = HistoryEntry;
    #[deprecated(note = "renamed to `HistoryChange`")]
    pub type Shift = HistoryChange;
}

#[cfg(feature = "capture")]
pub mod kfunc {
    pub use observatory_capture::kernel::kfunc::*;

    #[deprecated(note = "renamed to `Enroller`")]
    pub type Gate = Enroller;
}

pub mod primitive {
    #[cfg(feature = "capture")]
    pub use observatory_capture::run::modules::needs_host_module;
    pub use observatory_core::analysis::primitive::*;
}

pub mod catalog {
    pub use observatory_core::{analysis::catalog::*, output::advisories as wording};

    pub mod osv {
        use std::path::Path;

        pub use observatory_core::analysis::catalog::osv::*;
        use observatory_core::analysis::catalog::{Catalog, osv as typed};

        with_anyhow! {
            fn import(catalog: &mut Catalog, paths: &[impl AsRef<Path>]) -> Import;
            fn import_bytes(catalog: &mut Catalog, name: &str, bytes: &[u8]) -> Import;
        }
    }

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
