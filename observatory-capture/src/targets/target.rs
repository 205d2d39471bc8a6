//! What a user can ask us to watch.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use observatory_core::model::Text;

use crate::session::Privacy;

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
    pub(super) fn describe(&self, privacy: &Privacy) -> Text {
        match self {
            Self::Command(command) => command_line(command, privacy),
            Self::Pid(pid) => format!("pid {pid}").into(),
            Self::Cgroup(path) => format!("cgroup {}", path.display()).into(),
            Self::Container(name) => format!("container {name}").into(),
            Self::Containers(names) => format!("containers {}", names.join(", ")).into(),
            Self::All => "all sandboxes".into(),
            Self::Next(program) => format!("next {}", program.display()).into(),
        }
    }
}

fn command_line(command: &Command, privacy: &Privacy) -> Text {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let arguments = command.get_args().filter(|_| privacy.keep_arguments);
    let words: Vec<_> = [program].into_iter().chain(arguments).collect();
    Text::from_bytes(words.join(" ".as_ref()).as_encoded_bytes())
}
