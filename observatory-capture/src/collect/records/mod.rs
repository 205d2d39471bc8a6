//! Turns counts and reports into the records of a recording, within a budget for each sandbox.

mod confinement;
mod denials;
pub(crate) mod history;
mod landlock;
pub(crate) mod losses;
pub(crate) mod output;
mod path;
pub(crate) mod reports;
pub(crate) mod rows;
pub(crate) mod sandboxes;
mod stacks;
pub(crate) mod tasks;
pub(crate) mod ticks;
