//! Turns counts and reports into the records of a recording, within a budget for each sandbox.

mod confinement;
pub mod history;
pub mod losses;
pub mod output;
pub mod reports;
pub mod rows;
pub mod sandboxes;
mod stacks;
mod tasks;
pub mod ticks;
