//! The two architectures, as Debian, cargo and QEMU name them.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// As `uname -m` prints it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// The name of Debian's folders of libraries, and the start of its cross-compiler's.
    pub fn triplet(self) -> String {
        format!("{}-linux-gnu", self.name())
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// The Debian package that emulates it.
    pub const fn qemu_package(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86",
            Self::Aarch64 => "qemu-system-arm",
        }
    }

    /// The name under which the cache keeps this architecture's copy of something.
    pub fn cached(self, name: &str) -> String {
        if self == Self::HOST { name.to_owned() } else { format!("{name}-{}", self.debian()) }
    }
}
