//! Where each test runs, and why one did not. xtask compiles this file too, and reads these types
//! as JSON from the test binary.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// The argument that makes the test binary print a [`Plan`] for each test, one on each line.
pub const LIST_PLANS: &str = "plans";
/// With this variable set, the test binary gives the reason for a skip as a [`Lack`] in JSON.
pub const JSON_SKIPS: &str = "OBSERVATORY_JSON_SKIPS";
/// This variable names the binary to test, in place of the one that was built with the tests.
pub const BINARY: &str = "OBSERVATORY_BINARY";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Native,
    /// Natively, with the collector that is safe under preemption. The machine's own kernel may
    /// never call for it.
    PreemptSafe,
    /// The lab, on Linux 6.1.
    Lab,
    /// The lab, on Linux 6.1 with systemd as pid 1.
    Systemd,
    /// The lab, on the newest kernel with two processors and a busy bystander.
    Newest,
    /// The lab, on Linux 6.1 with `preempt=full`.
    Preempting,
    /// The lab, on Linux 6.12 without the `bpf` LSM, as Ubuntu boots.
    NoBpfLsm,
    /// The lab on aarch64, on Linux 6.12 with two processors.
    Arm,
    /// The same on the newest kernel.
    ArmNewest,
}

/// Which runs of `cargo xtask test` take a test to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum When {
    Full,
    Always,
    Never,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub test: String,
    pub places: BTreeMap<Place, When>,
    /// It takes minutes in the lab, so it starts first there, in a VM of its own.
    pub is_slow: bool,
}

/// Why a test cannot run here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lack {
    Lab,
    Systemd,
    FullSpeed,
    /// What it tests exists only on x86.
    X86,
    /// Something that xtask cannot install, because no package registry has it. This is the only
    /// excuse for a test that runs nowhere.
    Unpackaged(String),
    Other(String),
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lab => "runs in the lab",
            Self::Systemd => "runs in the lab with --systemd",
            Self::FullSpeed => "takes minutes under emulation",
            Self::X86 => "runs only on x86",
            Self::Unpackaged(why) | Self::Other(why) => why,
        })
    }
}

impl From<String> for Lack {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

impl From<&str> for Lack {
    fn from(why: &str) -> Self {
        Self::Other(why.to_owned())
    }
}
