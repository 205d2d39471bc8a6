//! Names for what a guest asks of KVM and its VMM.

use std::ops::RangeInclusive;

use super::{Table, lookup};
use crate::model::Arch;

/// Each device's ports count as one.
const PORTS: [(RangeInclusive<u64>, &str); 17] = [
    (0x20..=0x21, "pic"),
    (0x40..=0x43, "pit"),
    (0x60..=0x60, "keyboard"),
    (0x61..=0x61, "speaker"),
    (0x64..=0x64, "keyboard"),
    (0x70..=0x71, "cmos"),
    (0x80..=0x80, "delay"),
    (0x81..=0x8f, "dma"),
    (0xa0..=0xa1, "pic"),
    (0x2e8..=0x2ef, "com4"),
    (0x2f8..=0x2ff, "com2"),
    (0x3c0..=0x3df, "vga"),
    (0x3e8..=0x3ef, "com3"),
    (0x3f8..=0x3ff, "com1"),
    (0x4d0..=0x4d1, "pic"),
    (0xcf8..=0xcfb, "pci_address"),
    (0xcfc..=0xcff, "pci_data"),
];

const PAGES: Table = table! { ioapic=0xfec00000 hpet=0xfed00000 lapic=0xfee00000 };

const REGISTERS: Table = table! {
    IA32_TSC=0x10 IA32_APIC_BASE=0x1b IA32_FEATURE_CONTROL=0x3a IA32_TSC_ADJUST=0x3b
    IA32_SPEC_CTRL=0x48 IA32_PRED_CMD=0x49 IA32_BIOS_SIGN_ID=0x8b IA32_MTRRCAP=0xfe
    IA32_ARCH_CAPABILITIES=0x10a IA32_TSX_CTRL=0x122 IA32_SYSENTER_CS=0x174 IA32_SYSENTER_ESP=0x175
    IA32_SYSENTER_EIP=0x176 IA32_MCG_CAP=0x179 IA32_MCG_STATUS=0x17a IA32_MISC_ENABLE=0x1a0
    IA32_DEBUGCTL=0x1d9 IA32_PAT=0x277 IA32_MTRR_DEF_TYPE=0x2ff IA32_TSC_DEADLINE=0x6e0
    X2APIC_EOI=0x80b X2APIC_ICR=0x830 X2APIC_LVT_TIMER=0x832 X2APIC_INITIAL_COUNT=0x838 IA32_XSS=0xda0
    KVM_WALL_CLOCK=0x4b564d00 KVM_SYSTEM_TIME=0x4b564d01 KVM_ASYNC_PF_EN=0x4b564d02
    KVM_STEAL_TIME=0x4b564d03 KVM_PV_EOI_EN=0x4b564d04 KVM_POLL_CONTROL=0x4b564d05
    KVM_ASYNC_PF_INT=0x4b564d06 KVM_ASYNC_PF_ACK=0x4b564d07 IA32_EFER=0xc0000080 IA32_STAR=0xc0000081
    IA32_LSTAR=0xc0000082 IA32_CSTAR=0xc0000083 IA32_FMASK=0xc0000084 IA32_FS_BASE=0xc0000100
    IA32_GS_BASE=0xc0000101 IA32_KERNEL_GS_BASE=0xc0000102 IA32_TSC_AUX=0xc0000103
};

/// Banks of like registers, for those that have no name above.
const REGISTER_BANKS: [(RangeInclusive<u64>, &str); 3] =
    [(0x200..=0x26f, "MTRR"), (0x400..=0x47f, "MACHINE_CHECK_BANK"), (0x800..=0x8ff, "X2APIC")];

const HYPERCALLS: Table = table! {
    VAPIC_POLL_IRQ=1 KICK_CPU=5 CLOCK_PAIRING=9 SEND_IPI=10 SCHED_YIELD=11 MAP_GPA_RANGE=12
};

/// By the function's number in Arm's calling convention for firmware. Most of PSCI's have a second, with
/// bit 30 set, for 64-bit arguments.
const ARM_HYPERCALLS: Table = table! {
    SMCCC_VERSION=0x80000000 SMCCC_ARCH_FEATURES=0x80000001 SMCCC_ARCH_SOC_ID=0x80000002
    SMCCC_ARCH_WORKAROUND_3=0x80003fff SMCCC_ARCH_WORKAROUND_2=0x80007fff SMCCC_ARCH_WORKAROUND_1=0x80008000
    PSCI_VERSION=0x84000000 PSCI_CPU_SUSPEND=0x84000001 PSCI_CPU_OFF=0x84000002 PSCI_CPU_ON=0x84000003
    PSCI_AFFINITY_INFO=0x84000004 PSCI_MIGRATE_INFO_TYPE=0x84000006 PSCI_SYSTEM_OFF=0x84000008
    PSCI_SYSTEM_RESET=0x84000009 PSCI_FEATURES=0x8400000a PSCI_SYSTEM_SUSPEND=0x8400000e
    PSCI_SYSTEM_RESET2=0x84000012 TRNG_VERSION=0x84000050 TRNG_FEATURES=0x84000051 TRNG_GET_UUID=0x84000052
    TRNG_RND=0x84000053 PV_TIME_FEATURES=0x85000020 PV_TIME_ST=0x85000021 KVM_FEATURES=0x86000000
    KVM_PTP=0x86000001 VENDOR_HYP_CALL_UID=0x8600ff01
};
const WITH_64_BIT_ARGUMENTS: u64 = 1 << 30;

/// By Op0, Op1, CRn, CRm and Op2, in 2, 3, 4, 4 and 3 bits. These are the ones that KVM commonly traps.
const SYSTEM_REGISTERS: Table = table! {
    MDSCR_EL1=0x8012 OSLAR_EL1=0x8084 OSLSR_EL1=0x808c OSDLR_EL1=0x809c MIDR_EL1=0xc000 REVIDR_EL1=0xc006
    ID_AA64PFR0_EL1=0xc020 ID_AA64PFR1_EL1=0xc021 ID_AA64DFR0_EL1=0xc028 ID_AA64ISAR0_EL1=0xc030
    ID_AA64ISAR1_EL1=0xc031 ID_AA64MMFR0_EL1=0xc038 ID_AA64MMFR1_EL1=0xc039 SCTLR_EL1=0xc080 ACTLR_EL1=0xc081
    TTBR0_EL1=0xc100 TTBR1_EL1=0xc101 TCR_EL1=0xc102 MAIR_EL1=0xc510 ICC_SGI1R_EL1=0xc65d ICC_SRE_EL1=0xc665
    CCSIDR_EL1=0xc800 CLIDR_EL1=0xc801 AIDR_EL1=0xc807 CSSELR_EL1=0xd000 CTR_EL0=0xd801 PMCR_EL0=0xdce0
    PMUSERENR_EL0=0xdcf0 CNTPCT_EL0=0xdf01 CNTP_TVAL_EL0=0xdf10 CNTP_CTL_EL0=0xdf11 CNTP_CVAL_EL0=0xdf12
};

const SYSTEM_REGISTER_BANKS: [(RangeInclusive<u64>, &str); 2] =
    [(0x8000..=0x807f, "DEBUG"), (0xc008..=0xc03f, "ID")];

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum KvmTarget {
    /// An I/O port.
    Port,
    /// By the address of its page.
    Mmio,
    /// A model-specific register.
    Msr,
    /// A leaf of CPUID.
    Cpuid,
    /// One of Arm's system registers.
    Sysreg,
    /// A call to the hypervisor.
    Hypercall,
}

impl KvmTarget {
    /// `None` for a number that is not a well-known one.
    pub fn known(self, arch: Arch, number: u64) -> Option<&'static str> {
        let among = |ranges: &[(RangeInclusive<u64>, &'static str)]| {
            ranges.iter().find(|(range, _)| range.contains(&number)).map(|(_, name)| *name)
        };
        match self {
            Self::Port => among(&PORTS),
            // Arm has no fixed addresses.
            Self::Mmio => lookup(PAGES, number).filter(|_| arch == Arch::X86_64),
            Self::Sysreg => {
                lookup(SYSTEM_REGISTERS, number).or_else(|| among(&SYSTEM_REGISTER_BANKS))
            }
            Self::Msr => lookup(REGISTERS, number).or_else(|| among(&REGISTER_BANKS)),
            Self::Cpuid => None,
            Self::Hypercall => match arch {
                Arch::X86_64 => lookup(HYPERCALLS, number),
                Arch::Aarch64 => lookup(ARM_HYPERCALLS, number & !WITH_64_BIT_ARGUMENTS),
            },
        }
    }

    /// The ports, or the registers, of x86 that have a name.
    pub fn known_numbers(self) -> impl Iterator<Item = u64> {
        const PAGES_OF_REGISTERS: [u64; 3] = [0, 0x4b56_4000, 0xc000_0000];
        let candidates = PAGES_OF_REGISTERS.into_iter().flat_map(|first| first..first + 0x1000);
        candidates.filter(move |&number| self.known(Arch::X86_64, number).is_some())
    }

    /// As in `port/com1`, `cpuid/0x7` or `sysreg/S3_0_C15_C2_0`.
    pub fn name(self, arch: Arch, number: u64) -> String {
        match self.known(arch, number) {
            Some(name) => format!("{self}/{name}"),
            // As an assembler writes a register that has no name.
            None if self == Self::Sysreg => {
                let [op0, op1, n, m, op2] = [(14, 3), (11, 7), (7, 15), (3, 15), (0, 7)]
                    .map(|(shift, mask)| number >> shift & mask);
                format!("{self}/S{op0}_{op1}_C{n}_C{m}_{op2}")
            }
            None => format!("{self}/{number:#x}"),
        }
    }
}
