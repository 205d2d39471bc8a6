//! The choices for one boot of the lab.

use std::fmt;

use clap::ValueEnum;

use super::kernel::Version;
use crate::arch::Arch;

/// The timer check and the crypto self-tests fail or crawl on a busy host. Defences against
/// speculation only slow an emulator down. Debian leaves out the vsyscall page, which tests need.
const COMMAND_LINE: &str = "quiet panic=-1 oops=panic no_timer_check \
                            cryptomgr.notests mitigations=off vsyscall=xonly";

/// Debian's own list, less `bpf`: how Ubuntu boots.
const LSMS_WITHOUT_BPF: &str = "landlock,lockdown,yama,integrity,apparmor";

#[derive(Clone, Copy, clap::Args)]
pub struct Boot {
    /// The VM's architecture. Another than this machine's has Debian's programs in place of its files
    #[arg(long, default_value = Arch::HOST.name())]
    pub arch: Arch,
    /// The kernel to boot
    #[arg(long, value_name = "VERSION", default_value = "6.1")]
    pub kernel: Version,
    /// The kernel's preemption mode [default: as Debian set it]
    #[arg(long, value_name = "MODE")]
    pub preempt: Option<Preempt>,
    /// Leave `bpf` out of the active LSMs, as Ubuntu does
    #[arg(long)]
    pub no_bpf_lsm: bool,
    /// Run a process beside the command that makes syscalls without a pause
    #[arg(long)]
    pub bystander: bool,
    /// Boot this machine's systemd as pid 1, with none of its services, and run the command in a unit
    #[arg(long)]
    pub systemd: bool,
    /// The VM's processors
    #[arg(long, value_name = "N", default_value_t = Self::DEFAULT.cpus)]
    pub cpus: u8,
    /// The VM's memory
    #[arg(long, value_name = "MIB", default_value_t = Self::DEFAULT.memory)]
    pub memory: u32,
    /// End the VM after this long
    #[arg(long, value_name = "SECONDS", default_value_t = Self::DEFAULT.timeout)]
    pub timeout: u64,
}

impl Boot {
    pub const DEFAULT: Self = Self {
        arch: Arch::HOST,
        kernel: Version::V6_1,
        preempt: None,
        no_bpf_lsm: false,
        bystander: false,
        systemd: false,
        cpus: 1,
        memory: 3072,
        timeout: 1800,
    };

    pub(super) fn kernel_command_line(&self) -> String {
        let console = match self.arch {
            Arch::X86_64 => "ttyS0",
            Arch::Aarch64 => "ttyAMA0",
        };
        let mut words = vec![format!("console={console} {COMMAND_LINE}")];
        words.extend(self.preempt.map(|mode| format!("preempt={}", mode.name())));
        words.extend(self.no_bpf_lsm.then(|| format!("lsm={LSMS_WITHOUT_BPF}")));
        words.join(" ")
    }
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lab {}", self.kernel.name())?;
        if self.arch != Arch::HOST {
            write!(f, " on {}", self.arch.name())?;
        }
        if let Some(mode) = self.preempt {
            write!(f, " preempt={}", mode.name())?;
        }
        if self.no_bpf_lsm {
            write!(f, " without the bpf LSM")?;
        }
        if self.systemd {
            write!(f, " with systemd")?;
        }
        Ok(())
    }
}

/// The values of the kernel's `preempt=` parameter.
#[derive(Clone, Copy, ValueEnum)]
pub enum Preempt {
    None,
    Voluntary,
    Lazy,
    Full,
}

impl Preempt {
    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Voluntary => "voluntary",
            Self::Lazy => "lazy",
            Self::Full => "full",
        }
    }
}
