//! What confines a role: its seccomp filters and its privileges.

use std::{
    collections::BTreeSet,
    hash::{Hash, Hasher},
    path::Path,
    sync::Arc,
};

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{Role, SandboxId};
use crate::model::Text;

/// One classic BPF instruction, as the kernel's `struct sock_filter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instruction {
    /// The operation.
    pub code: u16,
    /// How far to jump if the test holds.
    pub jt: u8,
    /// How far to jump if it does not.
    pub jf: u8,
    /// The constant operand.
    pub k: u32,
}

impl Instruction {
    /// Reads it as a little-endian kernel lays it out.
    pub fn from_bytes([c0, c1, jt, jf, k @ ..]: [u8; 8]) -> Self {
        Self { code: u16::from_le_bytes([c0, c1]), jt, jf, k: u32::from_le_bytes(k) }
    }

    /// The inverse of [`Self::from_bytes`].
    pub fn to_bytes(self) -> [u8; 8] {
        let ([c0, c1], [k0, k1, k2, k3]) = (self.code.to_le_bytes(), self.k.to_le_bytes());
        [c0, c1, self.jt, self.jf, k0, k1, k2, k3]
    }
}

/// As one word, which takes a quarter of the time of its four fields.
impl Hash for Instruction {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.to_bytes());
    }
}

/// The seccomp filters of one thread, newest first: the order in which the kernel runs them.
///
/// It is stored as one hex string per filter. A file may hold programs that no kernel would take.
/// A copy shares its filters with the original.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "Vec<String>")]
pub struct FilterStack(pub Vec<Arc<[Instruction]>>);

impl FilterStack {
    /// The length of all its filters together.
    pub fn instructions(&self) -> usize {
        self.0.iter().map(|filter| filter.len()).sum()
    }
}

impl FromIterator<Vec<Instruction>> for FilterStack {
    fn from_iter<I: IntoIterator<Item = Vec<Instruction>>>(filters: I) -> Self {
        Self(filters.into_iter().map(Arc::from).collect())
    }
}

impl Serialize for FilterStack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|program| {
            const_hex::encode(
                Vec::from_iter(program.iter().map(|insn| insn.to_bytes())).as_flattened(),
            )
        }))
    }
}

impl<'de> Deserialize<'de> for FilterStack {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decode = |program: String| match const_hex::decode(program)
            .map_err(D::Error::custom)?
            .as_chunks()
        {
            (whole, []) => Ok(whole.iter().copied().map(Instruction::from_bytes).collect()),
            _ => Err(D::Error::custom("a filter ends inside an instruction")),
        };
        Vec::deserialize(deserializer)?.into_iter().map(decode).collect::<Result<_, _>>().map(Self)
    }
}

/// Names a [`FilterStack`] within one run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct StackId(pub u32);

impl StackId {
    /// The thread is filtered, but its filters were lost. No stack has this id.
    pub const UNKNOWN: Self = Self(0);
}

vocabulary! {
    /// A kind of namespace.
    pub Namespace {
        Cgroup = "cgroup",
        Ipc = "ipc",
        Mount = "mount",
        Net = "net",
        Pid = "pid",
        User = "user",
        Uts = "uts",
    }
}

/// What a thread holds, apart from its seccomp filters.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize,
)]
pub struct Privileges {
    /// The effective uid, as the host sees it.
    pub uid: u32,
    /// The permitted capabilities: bit N is capability N. They hold in its user namespace.
    pub capabilities: u64,
    /// Whether running a program can no longer raise its privileges.
    pub no_new_privs: bool,
    /// The namespaces that are neither the recorder's nor pid 1's.
    pub namespaces: BTreeSet<Namespace>,
    /// `None` where the host has no labelling LSM, or the thread ended before it could be read.
    pub label: Option<Text>,
    /// It was seen to restrict itself with Landlock, or descends from a thread that was. A
    /// restriction from before the recording cannot be seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub landlock: bool,
    /// Those of its layers of Landlock that were seen being made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rulesets: Vec<Ruleset>,
}

/// One layer of Landlock. A list holds the folders and files below which that is allowed, as the thread
/// sees them. It is `None` where the layer does not restrict that.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize,
)]
pub struct Ruleset {
    /// Reading files.
    pub reads: Option<BTreeSet<Text>>,
    /// Changing or making them.
    pub writes: Option<BTreeSet<Text>>,
    /// Running them.
    pub runs: Option<BTreeSet<Text>>,
    /// The TCP ports that it may connect to.
    pub ports: Option<BTreeSet<u16>>,
}

impl Ruleset {
    /// Whether one of its lists allows this absolute path.
    pub fn allows(list: &Option<BTreeSet<Text>>, path: &str) -> bool {
        list.as_ref()
            .is_none_or(|all| all.iter().any(|it| Path::new(path).starts_with(it.as_str())))
    }
}

impl Privileges {
    /// The names of its capabilities.
    pub fn capability_names(&self) -> impl Iterator<Item = Text> + use<> {
        super::names::capabilities_in(self.capabilities)
    }

    /// Its label, if that is of an AppArmor profile or an SELinux domain that can refuse anything.
    pub fn confining_label(&self) -> Option<&Text> {
        const FREE: [&str; 5] = ["unconfined", "(complain)", ":spc_t:", ":kernel_t:", ":init_t:"];
        self.label
            .as_ref()
            .filter(|it| it.as_str() != "kernel" && !FREE.iter().any(|word| it.contains(word)))
    }
}

/// Threads of one role that have the same filters and privileges, or had them when they ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
pub struct Confinement {
    /// The sandbox of the threads.
    pub sandbox: SandboxId,
    /// Their role in that sandbox.
    pub role: Role,
    /// `None` means that these threads have no filter. A lost filter is [`StackId::UNKNOWN`].
    pub stack: Option<StackId>,
    /// What each of them holds.
    pub privileges: Privileges,
    /// How many there are.
    pub threads: u64,
    /// The names of a few of them.
    pub names: BTreeSet<Text>,
}
