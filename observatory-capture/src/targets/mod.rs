//! What to watch: a command of ours, something already running, or something about to start.

mod cgroup;
mod command;
mod containers;
mod discover;
mod engines;
mod gvisor;
mod naming;
mod process;
mod running;
mod survey;
mod target;
mod version;
mod watch;

pub use observatory_core::files::recording::shell_status;

pub use self::{
    command::{NotStarted, parse as parse_command, run_as},
    discover::{Running, discover},
    target::Target,
    watch::{POLL_INTERVAL, Progress, Watch},
};
