//! Names for what an x86 guest asks of KVM and its VMM.

use std::ops::RangeInclusive;

use super::{Table, lookup};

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
    /// A call to the hypervisor.
    Hypercall,
}

impl KvmTarget {
    /// `None` for a number that is not a well-known one.
    pub fn known(self, number: u64) -> Option<&'static str> {
        let among = |ranges: &[(RangeInclusive<u64>, &'static str)]| {
            ranges.iter().find(|(range, _)| range.contains(&number)).map(|(_, name)| *name)
        };
        match self {
            Self::Port => among(&PORTS),
            Self::Mmio => lookup(PAGES, number),
            Self::Msr => lookup(REGISTERS, number).or_else(|| among(&REGISTER_BANKS)),
            Self::Cpuid => None,
            Self::Hypercall => lookup(HYPERCALLS, number),
        }
    }

    /// The ports, or the registers, that have a name.
    pub fn known_numbers(self) -> impl Iterator<Item = u64> {
        const PAGES_OF_REGISTERS: [u64; 3] = [0, 0x4b56_4000, 0xc000_0000];
        let candidates = PAGES_OF_REGISTERS.into_iter().flat_map(|first| first..first + 0x1000);
        candidates.filter(move |&number| self.known(number).is_some())
    }

    /// As in `port/com1` or `cpuid/0x7`.
    pub fn name(self, number: u64) -> String {
        self.known(number)
            .map_or_else(|| format!("{self}/{number:#x}"), |it| format!("{self}/{it}"))
    }
}
