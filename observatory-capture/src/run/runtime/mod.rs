//! Starts a real sandbox around the guest agent, runs a scenario in it, and cleans up.
//!
//! A [`Driver`] knows only how to find its runtime and which command starts it. [`run`] does the
//! rest, the same way for all.

mod agent;
mod channel;
mod check;
mod driver;
mod engine;
mod find;
mod guard;
mod hooks;
mod lifecycle;
mod oci;
mod output;
mod plan;
mod process;
mod program;
mod run_dir;
mod task;
mod user;
#[doc(hidden)]
pub mod vm;

use agent::GUEST_ENVIRONMENT;
pub use agent::{AGENT, AGENT_PATH};
pub use channel::Frames;
pub use driver::{Driver, Launch, Line};
pub use engine::{Engine, Unavailable, find_program};
pub use hooks::Hooks;
pub use lifecycle::{Finished, run};
pub use observatory_common::protocol::Stream;
pub use plan::Plan;
pub use run_dir::{RunDir, isolate_mounts};

pub use crate::run::scenario::{Mount, Platform, Profile, Runtime, Settings};
