//! Records what a sandbox touches in the host kernel.
//!
//! A [`session`] turns what the [`kernel`] programs count into the records of a recording. It follows
//! either a sandbox that we [`run`] ourselves, or one of the [`targets`] that someone else starts.
//! The [`rules`] say which role each task has, and [`gates`] adds what else stands between a sandbox
//! and the kernel.

pub mod gates;
mod host_view;
pub mod interrupt;
pub mod kernel;
pub mod ledger;
pub mod mounts;
mod procfs;
pub mod rules;
pub mod run;
pub mod session;
mod sync;
pub mod targets;
mod tracefs;
