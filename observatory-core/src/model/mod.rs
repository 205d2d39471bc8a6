//! The vocabulary that the collector, the recording and every view share. It has no behaviour
//! beyond naming things, and depends on nothing else in the crate.

mod arch;
mod condition;
mod confinement;
mod event;
mod gap;
mod gates;
mod guest;
pub mod names;
mod pattern;
mod row;
mod sandbox;
mod setting;

pub(crate) use arch::Multiplexer;
pub use arch::{Abi, Arch};
pub(crate) use condition::Condition;
pub use confinement::{
    Confinement, FilterStack, Instruction, Namespace, Privileges, Ruleset, StackId,
};
pub use event::{Denial, Millis, Occurrence, Refusal, TaskChange, TaskEvent};
pub use gap::{Gap, GapKind, Part, Unobserved};
pub use gates::{DeviceAccess, Gates, HostMount, Kernel, Modules, Presence, View};
pub use guest::{GuestResult, Leak, LeakVerdict, Primitive, PrimitiveVerdict, StepResult};
pub use observatory_support::Text;
pub use pattern::Pattern;
pub use row::{Action, Outcome, Phase, Role, Row, SandboxId, Surface};
pub use sandbox::{PhaseSource, RoleTraits, Sandbox};
pub use setting::{AttachMode, Header, Host, Mode, RunId};
