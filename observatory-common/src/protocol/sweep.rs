//! The calls of the sweep. The host works them out, and the agent only makes them.

use serde::{Deserialize, Serialize};

/// The name of a scenario's step that is the sweep. Reports find its rows by that.
pub const STEP: &str = "sweep";
/// The most calls in one [`Try`].
pub const MAX_CALLS: usize = 12;
/// The most tries that share a process, whose descriptors and memory must last for all of them.
pub const MAX_TOGETHER: usize = 100;

/// One call of the sweep, after those that make its resources.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Try {
    /// As in `ioctl TCGETS [i386]`. The agent has no use for it.
    #[serde(skip)]
    pub name: String,
    /// Empty if the try is left out, since it could load a module.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub entry: Entry,
    pub number: u32,
    pub arguments: Vec<Argument>,
    /// Whether it also returns in a new process, which must then end.
    pub forks: bool,
}

/// How a call enters the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Native,
    /// By `int 0x80` on x86. On Arm, from a 32-bit program that takes the process over.
    Compat,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Argument {
    Number(i64),
    /// The address of this string.
    Text(String),
    /// The address of a zeroed page that starts with these fields.
    Fields(Width, Vec<Argument>),
    /// What the earlier call with this index returned.
    Result(usize),
    /// A field that an earlier call wrote into its last page.
    Output {
        call: usize,
        width: Width,
        field: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Width {
    Bits32,
    Bits64,
}

/// What a guest with a kernel of its own reads of its machine, beside what that kernel lists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub ports: Vec<u16>,
    /// Model-specific registers.
    pub registers: Vec<u32>,
}

/// Why a try did not come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Loss {
    Hung,
    /// By this signal.
    Killed(i32),
}
