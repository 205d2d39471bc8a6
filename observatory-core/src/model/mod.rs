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
pub mod text;

pub use confinement::{Confinement, FilterStack, Instruction, Namespace, Privileges, StackId};
pub use event::{Millis, Occurrence, Refusal, TaskChange, TaskEvent};
pub use gap::{Gap, GapKind, Unobserved};
pub use gates::{DeviceAccess, Gates, Kernel, Modules, Presence};
pub use guest::{GuestResult, Leak, LeakVerdict, Primitive, PrimitiveVerdict, StepResult};
pub use pattern::Pattern;
pub use row::{Abi, Action, Outcome, Phase, Role, Row, SandboxId, Surface};
pub use sandbox::{PhaseSource, RoleTraits, Sandbox};
pub use setting::{Arch, AttachMode, Header, Host, Mode, RunId};

/// Declares an enum that has one spelling in JSON, in text and on the command line.
#[doc(hidden)]
#[macro_export]
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[strum(ascii_case_insensitive)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] #[strum(serialize = $word)] $variant,)*
        }
    };
}
#[doc(hidden)]
pub use vocabulary;
