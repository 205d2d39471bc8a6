//! The `kvm_exit` tracepoint of the running kernel, and its own names for the reasons.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use observatory_common::kernel::{
    arch::by_arch,
    surface::{KVM_EXIT_KIND, KVM_EXIT_REASON, KVM_KIND_SHIFT},
};
use observatory_core::model::{Arch, Text};

use crate::{arch::ARCH, host::tracefs::Tracefs};

const NO_KVM: &str = by_arch(
    "KVM is not loaded; load kvm_intel or kvm_amd before recording",
    "this kernel has no KVM; boot one with CONFIG_KVM=y",
);

pub(crate) struct ExitReasons {
    /// By the number of the event.
    reasons: HashMap<u32, Text>,
}

impl ExitReasons {
    pub(crate) fn read(tracefs: Option<&Tracefs>) -> Result<Self> {
        let tracefs = tracefs.context("tracefs is out of reach; mount it, or run as root")?;
        let format = tracefs.format("kvm/kvm_exit").ok().context(NO_KVM)?;
        for (field, offset) in [KVM_EXIT_REASON, KVM_EXIT_KIND] {
            ensure!(
                format.contains(&format!(" {field};\toffset:{offset};")),
                "this kernel's kvm_exit has another layout; upgrade observatory"
            );
        }
        Ok(Self::parse(&format, ARCH))
    }

    /// The format has two tables. On x86 they are of Intel's reasons and of AMD's. On Arm they are of the
    /// kinds of exception, and of the classes of one kind, the trap.
    fn parse(format: &str, arch: Arch) -> Self {
        let mut reasons = HashMap::new();
        for (kind, table) in (1..=2u32).zip(format.split("__print_symbolic(").skip(1)) {
            for (value, name) in entries(table) {
                let (kind, reason) =
                    if (arch, kind) == (Arch::Aarch64, 1) { (value, 0) } else { (kind, value) };
                reasons.insert(kind << KVM_KIND_SHIFT | reason, name);
            }
        }
        Self { reasons }
    }

    pub(crate) fn reason(&self, number: u32) -> Text {
        let unnamed = || format!("exit_{:#x}", number % (1 << KVM_KIND_SHIFT)).into();
        self.reasons.get(&number).cloned().unwrap_or_else(unnamed)
    }
}

/// From a list of `{ value, "name" }`.
fn entries(table: &str) -> impl Iterator<Item = (u32, Text)> {
    table.split("})").next().unwrap_or_default().split('{').skip(1).filter_map(|entry| {
        let (value, name) = entry.split_once(", \"")?;
        Some((sum(value)?.into(), name.split('"').next()?.replace(' ', "_").into()))
    })
}

/// The value of `0x040 + 14`.
fn sum(expression: &str) -> Option<u16> {
    expression
        .split('+')
        .map(|term| term.trim_matches([' ', '(', ')', 'u', 'l', 'U', 'L']))
        .try_fold(0u16, |sum, term| {
            let value = term
                .strip_prefix("0x")
                .map_or_else(|| term.parse(), |hex| u16::from_str_radix(hex, 16));
            sum.checked_add(value.ok()?)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_named_by_its_own_instruction_set() {
        let format = "ID: 7\n\tfield:unsigned int exit_reason;\toffset:8;\n\tfield:u32 isa;\toffset:24;\n\
            print fmt: __print_symbolic(REC->exit_reason & 0xffff, { 30, \"IO_INSTRUCTION\" }, { 78, \"X\" }) : \
            __print_symbolic(REC->exit_reason, { 0x040 + 14, \"PF excp\" }, { 0x400, \"npf\" }), \
            __print_flags(REC->exit_reason, \" \", { 0x1e, \"FLAG\" })";
        let tracepoint = ExitReasons::parse(format, Arch::X86_64);
        let name =
            |isa: u32, reason: u32| tracepoint.reason(isa << KVM_KIND_SHIFT | reason).to_string();
        assert_eq!(
            [name(1, 30), name(2, 78), name(2, 0x400)],
            ["IO_INSTRUCTION", "PF_excp", "npf"]
        );
        assert_eq!(name(2, 30), "exit_0x1e");
    }

    #[test]
    fn on_arm_a_trap_is_named_by_its_class() {
        let format = "__print_symbolic(REC->ret, {0, \"IRQ\" }, {2, \"TRAP\" }), REC->esr_ec, \
            __print_symbolic(REC->esr_ec, { (((0x00UL))), \"UNKNOWN\" }, { (((0x24UL))), \"DABT_LOW\" })";
        let tracepoint = ExitReasons::parse(format, Arch::Aarch64);
        let names =
            [0, 2 << KVM_KIND_SHIFT, 2 << KVM_KIND_SHIFT | 0x24].map(|it| tracepoint.reason(it));
        assert_eq!(names, ["IRQ", "UNKNOWN", "DABT_LOW"]);
    }
}
