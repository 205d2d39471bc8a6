//! The layout of the maps and events of the kernel programs.
//!
//! Every type that goes into a map or a report has a fixed layout with no hidden padding, and is valid
//! for any bit pattern.

pub mod arch;
mod budget;
mod code;
mod denial;
mod detail;
mod field;
mod key;
pub mod kvm;
mod launch;
mod order;
mod report;
mod rule;
mod sandbox;
mod shared;
pub mod surface;
mod trace;

pub use budget::{Budget, Resource, Usage};
use code::codes;
pub use denial::{Checks, DenialReport, DenialTable, ObjectSpec};
pub use detail::{DetailField, DetailSpec};
pub use field::{Field, FieldSource};
pub use key::{
    AbiCode, AtomicKey, Claimant, Context, Epoch, Event, Key, OutcomeCode, PhaseCode, Slot,
    SurfaceCode,
};
pub use launch::{Discovery, StateFolder, StateFolderHash, Word, WordHash, container_key};
pub use order::Ordered;
pub use report::{
    Change, Credentials, ExecReport, FilterReport, LandlockCall, LandlockReport, LaunchReport,
    PathPieces, PhaseReport, RefusalReport, ReportKind, TaskReport,
};
pub use rule::{Identity, Name, RoleId, Rule, Traits, Trigger};
pub use sandbox::{Loss, SandboxState, SlotStatus};
pub use shared::{AtomicIdentity, AtomicName, Config, Found, Shared};
pub use surface::{Interned, StringEntry};
pub use trace::{
    KernelStackReport, PointeeReport, ReadPlan, TraceHeader, TraceKind, TraceReport, TraceTable,
    UserStackReport,
};
