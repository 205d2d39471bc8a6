//! The vocabulary that the collector, the recording and every view share. It has no behaviour
//! beyond naming things, and depends on nothing else in the crate.

mod confinement;
mod event;
mod gap;
mod gates;
mod guest;
pub mod names;
mod pattern;
pub(crate) mod phrase;
mod row;
mod sandbox;
mod setting;
mod spelling;
pub mod text;

pub use confinement::{Confinement, FilterStack, Instruction, Namespace, Privileges, StackId};
pub use event::{Millis, Occurrence, Refusal, TaskChange, TaskEvent};
pub use gap::{Gap, GapKind, Unobserved};
pub use gates::{DeviceAccess, Gates, Kernel, Modules, Presence};
pub use guest::{GuestResult, Leak, LeakVerdict, Primitive, PrimitiveVerdict, StepResult};
pub use pattern::Pattern;
pub use row::{Abi, Action, Outcome, Phase, Role, Row, SandboxId, Surface};
pub use sandbox::{PhaseSource, RoleTraits, Sandbox};
pub use setting::{Arch, AttachMode, Header, Host, Mode, RunId, kernel_version};
#[doc(hidden)]
pub use spelling::vocabulary;
