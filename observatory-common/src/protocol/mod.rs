//! What the host and the guest agent say to each other.
//!
//! They go in lock-step: the agent sends [`Answer::Ready`], then one [`Reply`] to each
//! [`Request`]. A frame is one line of JSON behind a marker, so that it can share a serial console
//! with a kernel's messages.

pub mod sweep;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::leaks::Reading;

/// Starts the line in which the agent says why it cannot go on.
pub const AGENT_GIVES_UP: &str = "observatory agent: ";
/// The longest frame, in bytes. The host takes a longer one as garbage.
pub const MAX_FRAME_BYTES: usize = 256 * 1024;

/// The file in a microVM's root that holds the task of each step, as a JSON array.
///
/// A serial port has no flow control, and its drivers stall or drop input once a few hundred bytes
/// are waiting. So a microVM is sent only [`Task::Stored`] and the other tasks that have no fields.
pub const STORED_TASKS_PATH: &str = "/.observatory/tasks";

/// The file in the guest's root that holds the user's input.
pub const INPUT_PATH: &str = "/.observatory/input";

/// The id of the agent's first frame, which answers no request.
pub const GREETING_ID: u64 = 0;

/// Every probe, in the order of the reports. The first fourteen are the primitives proper.
pub const PROBES: [&str; 26] = [
    "io_uring",
    "userfaultfd",
    "quotactl",
    "bpf",
    "perf_event",
    "keyring",
    "userns",
    "mount",
    "nf_tables",
    "af_packet",
    "ptrace",
    "open_by_handle",
    "module",
    "kvm",
    "af_alg",
    "af_vsock",
    "xfrm",
    "rtnetlink",
    "fuse",
    "tun",
    "splice",
    "sysv_msg",
    "modify_ldt",
    "core_pattern",
    "block_device",
    "runtime_socket",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Random, and echoed in the reply: a command that shares the console cannot answer for the
    /// agent, and so cannot move itself into another phase.
    pub id: u64,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Only answer.
    Ping,
    Work {
        work: Work,
        rounds: u32,
    },
    /// Run a program and wait for it.
    Command(Vec<String>),
    /// The same, with settings. Any number of [`Answer::Output`] come before [`Answer::Exited`].
    Run(Program),
    Probe {
        name: String,
        /// Skip it if it could make the kernel load a module.
        cautious: bool,
        patience: Duration,
    },
    Leaks,
    Sweep {
        /// The tries of each group share a process.
        groups: Vec<Vec<sweep::Try>>,
        /// Only in a VM.
        machine: Option<sweep::Machine>,
        /// How long one try may take.
        patience: Duration,
    },
    /// Do the task that has this index in [`STORED_TASKS_PATH`].
    Stored(usize),
    /// End every process that the steps left running.
    EndDescendants,
    /// Return, without a reply.
    Exit,
}

/// A command, and how to start it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// The file to run.
    pub path: String,
    /// Its name and its arguments.
    pub words: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: String,
    /// `None` keeps the agent's.
    pub user: Option<Identity>,
    /// The bounding set, in which bit N is capability N. `None` keeps the agent's.
    pub capabilities: Option<u64>,
    /// Whether it reads [`INPUT_PATH`] as its standard input, which is otherwise empty.
    pub has_input: bool,
    /// Whether its output travels as frames, or goes to the agent's standard error.
    pub relays_output: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Output,
    Errors,
}

/// The built-in kinds of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Wait,
    Files,
    Memory,
    Processes,
    Threads,
    Signals,
    Pipes,
    Sockets,
    Mapping,
    Disk,
    Timers,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub id: u64,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Ready,
    Done,
    Failed(String),
    Probe(ProbeResult),
    Leaks(Vec<Reading>),
    /// The tries that did not come back, by their index among all.
    Swept(Vec<(usize, sweep::Loss)>),
    /// A piece of a command's output. Each character stands for the byte with its number.
    Output {
        stream: Stream,
        bytes: String,
    },
    /// A command ended, with this status as `wait` gives it.
    Exited(i32),
}

/// How a probe ended in the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeResult {
    Ok { note: Option<String> },
    Errno(i32),
    Killed { signal: i32 },
    Timeout,
    Skipped,
}

/// A message that travels as a frame.
pub trait Frame: Serialize + DeserializeOwned {
    /// Each direction has its own, so that a console's echo is only noise.
    const MARKER: &str;

    /// The frame, with a newline on each side: what came before may have left its line open.
    fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_string(self).expect("a frame has only string keys");
        format!("\n{}{json}\n", Self::MARKER).into_bytes()
    }

    /// `None` if the line is no frame.
    fn decode(line: &[u8]) -> Option<serde_json::Result<Self>> {
        line.strip_prefix(Self::MARKER.as_bytes()).map(serde_json::from_slice)
    }
}

impl Frame for Request {
    const MARKER: &str = "@host ";
}

impl Frame for Reply {
    const MARKER: &str = "@agent ";
}
