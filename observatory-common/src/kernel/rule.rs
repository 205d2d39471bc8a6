//! Role rules as the kernel programs run them: a state machine that knows no runtime's name.

use super::codes;

codes! {
    /// A role of the rules, or past [`RoleId::ANY_PROGRAM`], the name of a plain program.
    RoleId(u16) {
        NONE = 0,
        /// As a rule's `from`: any plain program. As a role: one whose name there was no room for.
        ANY_PROGRAM = 255,
    }
}

impl RoleId {
    /// The role of the program whose name was interned under this number.
    #[expect(clippy::cast_possible_truncation, reason = "there are only `Shared::MAX_PROGRAMS`")]
    pub const fn of_program(number: u32) -> Self {
        Self(Self::ANY_PROGRAM.0.wrapping_add(number as u16))
    }

    pub const fn is_program(self) -> bool {
        self.0 >= Self::ANY_PROGRAM.0
    }
}

codes! {
    /// What a task does that may give it another role.
    Trigger(u8) {
        /// It has run a program; the name is the file's.
        EXEC = 1,
        /// The same moment; the name is the start of argv[0].
        EXEC_AS = 2,
        RENAME = 3,
        /// It was born as a new process.
        FORK = 4,
        /// Its seccomp filters changed; the name is [`Name::of_length`] of the newest.
        FILTER = 5,
        /// Its first `KVM_RUN`.
        KVM_RUN = 6,
        /// It has run a program under a new filter, Landlock domain, or pid and mount namespace.
        CONFINED = 7,
        /// It asks KVM for a virtual machine.
        CREATE_VM = 8,
    }
}

codes! {
    /// Flags that come with a role.
    Traits(u8) {
        NONE = 0,
        /// Its calls are workload even after teardown has begun.
        UNTRUSTED = 1,
        /// Its calls that never enter the kernel were caught for the runtime to serve.
        INTERCEPTED = 2,
        /// Its calls are set-up even after the workload has begun.
        SETS_UP = 4,
    }
}

impl Traits {
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

/// A task's name, padded with NULs, as two words that are quick to compare.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Name(pub [u64; 2]);

impl Name {
    /// The kernel keeps this many bytes of a name.
    pub const MAX_BYTES: usize = 15;

    pub fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 16];
        bytes.iter_mut().zip(text).take(Self::MAX_BYTES).for_each(|(to, from)| *to = *from);
        let (words, _) = bytes.as_chunks();
        Self([u64::from_ne_bytes(words[0]), u64::from_ne_bytes(words[1])])
    }

    /// Stands in for a name when the trigger is a filter with this many instructions.
    pub const fn of_length(instructions: u32) -> Self {
        Self([instructions as u64, 0])
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[1]) << 64 | u128::from(self.0[0])).to_le_bytes()
    }
}

/// Where a task stands in the rules. It is inherited.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Identity {
    /// The slot of its sandbox.
    pub sandbox: u16,
    pub role: RoleId,
    pub traits: Traits,
    pub padding: [u8; 3],
}

impl Identity {
    pub const fn new(sandbox: u16, role: RoleId, traits: Traits) -> Self {
        Self { sandbox, role, traits, padding: [0; 3] }
    }

    #[inline(always)]
    pub const fn to_bits(self) -> u64 {
        self.sandbox as u64 | (self.role.0 as u64) << 16 | (self.traits.0 as u64) << 32
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "each field takes its own bits")]
    pub const fn from_bits(bits: u64) -> Self {
        Self::new(bits as u16, RoleId((bits >> 16) as u16), Traits((bits >> 32) as u8))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub name: Name,
    /// The bytes of `name` that must match.
    pub mask: Name,
    pub from: RoleId,
    pub to: RoleId,
    pub on: Trigger,
    pub traits: Traits,
    /// Nonzero if the workload begins here, and ends with this task's process.
    pub starts_guest: u8,
    /// Nonzero if the program takes the commands of an OCI runtime, such as `create` and `exec`.
    pub is_oci: u8,
}

impl Rule {
    #[inline(always)]
    pub fn matches(&self, from: RoleId, on: Trigger, name: &Name) -> bool {
        if self.from != from || self.on != on {
            return false;
        }
        if on == Trigger::FILTER {
            return name.0[0] >= self.name.0[0];
        }
        name.0[0] & self.mask.0[0] == self.name.0[0] && name.0[1] & self.mask.0[1] == self.name.0[1]
    }
}
