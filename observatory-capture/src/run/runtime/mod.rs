//! Starts a real sandbox around the guest agent, runs a scenario in it, and cleans up.
//!
//! A `Driver` knows only how to find its runtime and which command starts it. [`run`] does the
//! rest, the same way for all.

mod agent;
mod channel;
mod check;
mod driver;
mod engine;
mod find;
mod guard;
mod hooks;
mod layers;
mod lifecycle;
mod oci;
mod output;
mod plan;
mod process;
mod program;
mod run_dir;
mod system_root;
mod task;
mod user;
mod vm;

pub use agent::AGENT;
use agent::{AGENT_PATH, GUEST_ENVIRONMENT};
pub use channel::Frames;
use driver::{Driver, Launch, Transport};
pub(super) use engine::find_program;
pub use engine::{Engine, Unavailable};
pub use hooks::Hooks;
pub use lifecycle::{Finished, run};
pub use plan::Plan;
pub use run_dir::{RunDir, isolate_mounts};
pub use vm::LibkrunGuest;
