//! What to watch: a command of ours, something already running, or something about to start.

mod cgroup;
mod command;
mod confined;
mod containers;
mod engines;
mod gvisor;
mod named;
mod naming;
mod running;
mod survey;
mod target;
mod version;
mod watch;

pub use self::{
    command::{NotStarted, parse as parse_command, run_as, run_as_invoking_user},
    target::Target,
    watch::{POLL_INTERVAL, Progress, Watch},
};
