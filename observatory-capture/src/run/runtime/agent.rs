//! The guest agent, and what it finds in a sandbox.

/// The guest agent: a static executable.
pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// Where the agent is in a root that [`RunDir::root`](super::RunDir::root) made.
pub(crate) const AGENT_PATH: &str = "/.observatory/agent";

/// The agent's environment, and so that of a scenario's commands.
pub(crate) const GUEST_ENVIRONMENT: [&str; 2] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/"];
