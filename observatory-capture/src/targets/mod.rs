//! What to watch: a command of ours, something already running, or something about to start.

mod command;
mod containers;
mod discover;
mod engines;
mod gvisor;
mod naming;
mod process;
mod running;
mod survey;
mod version;
mod watch;

use std::{path::PathBuf, process::Command};

pub use observatory_core::files::recording::shell_status;
use observatory_core::model::text::Text;

pub use self::{
    command::{NotStarted, parse as parse_command, run_as},
    discover::{Running, discover},
    watch::{POLL_INTERVAL, Progress, Watch},
};

pub enum Target {
    /// We start it, with whatever streams it has been given.
    Command(Command),
    /// A process, with its threads and descendants.
    Pid(u32),
    /// A cgroup v2, with those below it and tasks that join later.
    Cgroup(PathBuf),
    /// A container's name or id.
    Container(String),
    /// Several of those.
    Containers(Vec<String>),
    /// Every sandbox on the host: those that run now, and those that start later.
    All,
    /// The next sandbox that anyone starts with this runtime.
    Next(PathBuf),
}

impl Target {
    fn describe(&self) -> Text {
        match self {
            Self::Command(command) => command::describe(command),
            Self::Pid(pid) => format!("pid {pid}").into(),
            Self::Cgroup(path) => format!("cgroup {}", path.display()).into(),
            Self::Container(name) => format!("container {name}").into(),
            Self::Containers(names) => format!("containers {}", names.join(", ")).into(),
            Self::All => "all sandboxes".into(),
            Self::Next(program) => format!("next {}", program.display()).into(),
        }
    }
}
