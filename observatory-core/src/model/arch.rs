//! Processor architectures and their calling conventions.
//!
//! They are data from the recording, and never the host's own, so any machine reads any host's file.

use observatory_support::vocabulary;

vocabulary! {
    /// The host's processor architecture. Recordings that name none were made on x86-64.
    #[derive(Default)]
    pub Arch {
        /// 64-bit x86.
        #[default]
        X86_64 = "x86_64",
        /// 64-bit Arm.
        Aarch64 = "aarch64",
    }
}

vocabulary! {
    /// The calling convention of one syscall. It belongs to the call, not to the process.
    pub Abi {
        /// The 64-bit convention of x86.
        X86_64 = "x86_64",
        /// The 32-bit convention of x86, as by `int 0x80`.
        I386 = "i386",
        /// 64-bit x86 with 32-bit pointers.
        X32 = "x32",
        /// The 64-bit convention of Arm.
        Aarch64 = "aarch64",
        /// The 32-bit convention of Arm, EABI. Only a 32-bit program can use it.
        Arm = "arm",
    }
}

/// What is particular to one [`Arch`].
pub(crate) struct ArchFacts {
    /// The native one comes first.
    abis: &'static [Abi],
    /// Its name in Go, and so in the conditions of Docker's and Podman's profiles.
    go_name: &'static str,
    /// How the paths start, under `arch/` in the kernel's source, that are built for it. Its own comes first.
    pub kernel_folders: &'static [&'static str],
}

/// What is particular to one [`Abi`].
pub(crate) struct AbiFacts {
    /// The architecture that a seccomp filter sees: one of the kernel's `AUDIT_ARCH_*`.
    pub audit: u32,
    /// A bit that is set in the number of each call.
    pub marker: u32,
    /// Its name in an OCI seccomp profile.
    pub profile_name: &'static str,
    /// Calls that stand for several others, and take the arguments of those from memory.
    pub multiplexers: &'static [Multiplexer],
    /// Other calls that take their arguments from memory.
    pub indirect_calls: &'static [&'static str],
}

/// A call whose first argument picks another call.
pub(crate) struct Multiplexer {
    pub name: &'static str,
    /// The start of each operation's name. The rest is the other call's name in capitals.
    pub prefix: &'static str,
}

const X86_64: AbiFacts = AbiFacts {
    audit: 0xc000_003e,
    marker: 0,
    profile_name: "SCMP_ARCH_X86_64",
    multiplexers: &[],
    indirect_calls: &[],
};
const X32: AbiFacts = AbiFacts { marker: 1 << 30, profile_name: "SCMP_ARCH_X32", ..X86_64 };
const I386: AbiFacts = AbiFacts {
    audit: 0x4000_0003,
    marker: 0,
    profile_name: "SCMP_ARCH_X86",
    multiplexers: &[
        Multiplexer { name: "socketcall", prefix: "SYS_" },
        Multiplexer { name: "ipc", prefix: "" },
    ],
    indirect_calls: &["mmap", "select"],
};

const AARCH64: AbiFacts =
    AbiFacts { audit: 0xc000_00b7, profile_name: "SCMP_ARCH_AARCH64", ..X86_64 };
const ARM: AbiFacts = AbiFacts { audit: 0x4000_0028, profile_name: "SCMP_ARCH_ARM", ..X86_64 };

impl Arch {
    pub(crate) fn facts(self) -> &'static ArchFacts {
        match self {
            Self::X86_64 => &ArchFacts {
                abis: &[Abi::X86_64, Abi::I386, Abi::X32],
                go_name: "amd64",
                kernel_folders: &["x86"],
            },
            Self::Aarch64 => &ArchFacts {
                abis: &[Abi::Aarch64, Abi::Arm],
                go_name: "arm64",
                kernel_folders: &["arm64/", "arm/xen/"],
            },
        }
    }

    /// Every convention in which its programs can make calls. The native one comes first.
    pub fn abis(self) -> &'static [Abi] {
        self.facts().abis
    }

    /// The calling convention of programs built for this architecture.
    pub fn native_abi(self) -> Abi {
        self.abis()[0]
    }

    /// Its name in Debian's packages and in OCI images.
    pub fn go_name(self) -> &'static str {
        self.facts().go_name
    }
}

impl Abi {
    pub(crate) fn facts(self) -> &'static AbiFacts {
        match self {
            Self::X86_64 => &X86_64,
            Self::I386 => &I386,
            Self::X32 => &X32,
            Self::Aarch64 => &AARCH64,
            Self::Arm => &ARM,
        }
    }

    /// The architecture that has this convention.
    pub fn arch(self) -> Arch {
        match self {
            Self::X86_64 | Self::I386 | Self::X32 => Arch::X86_64,
            Self::Aarch64 | Self::Arm => Arch::Aarch64,
        }
    }

    /// Whether it is its architecture's own convention, and not one kept for older programs.
    pub fn is_native(self) -> bool {
        self == self.arch().native_abi()
    }

    /// Whether its registers have 32 bits.
    pub(crate) fn is_32_bit(self) -> bool {
        const AUDIT_ARCH_64BIT: u32 = 1 << 31;
        self.audit_number() & AUDIT_ARCH_64BIT == 0
    }

    /// A bit that is set in the number of each call in this convention, or 0.
    pub fn marker(self) -> u32 {
        self.facts().marker
    }

    /// The architecture that a seccomp filter sees for a call in this convention.
    pub fn audit_number(self) -> u32 {
        self.facts().audit
    }
}
