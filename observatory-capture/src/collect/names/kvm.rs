//! The `kvm_exit` tracepoint of the running kernel, and its own names for the reasons.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use observatory_common::kernel::surface::{
    KVM_EXIT_ISA_OFFSET, KVM_EXIT_REASON_OFFSET, KVM_ISA_SHIFT,
};
use observatory_core::model::Text;

use crate::host::tracefs::Tracefs;

pub(crate) struct ExitReasons {
    /// By the number of the event.
    reasons: HashMap<u32, Text>,
}

impl ExitReasons {
    pub(crate) fn read(tracefs: Option<&Tracefs>) -> Result<Self> {
        let tracefs = tracefs.context("tracefs is out of reach; mount it, or run as root")?;
        let format = tracefs.format("kvm/kvm_exit").ok();
        Self::parse(
            &format.context("KVM is not loaded; load kvm_intel or kvm_amd before recording")?,
        )
    }

    fn parse(format: &str) -> Result<Self> {
        for (field, offset) in
            [("exit_reason", KVM_EXIT_REASON_OFFSET), ("isa", KVM_EXIT_ISA_OFFSET)]
        {
            let expected = format!(" {field};\toffset:{offset};");
            ensure!(
                format.contains(&expected),
                "this kernel's kvm_exit has another layout; upgrade observatory"
            );
        }
        // The format has a table of `{ value, "name" }` for Intel (1), and then one for AMD (2).
        let tables = (1..=2u32).zip(format.split("__print_symbolic(").skip(1));
        let reasons = tables.flat_map(|(isa, table)| {
            let entries = table.split("})").next().unwrap_or_default().split('{').skip(1);
            entries.filter_map(move |entry| {
                let (value, name) = entry.split_once(", \"")?;
                let name = name.split('"').next()?.replace(' ', "_");
                Some((isa << KVM_ISA_SHIFT | u32::from(sum(value)?), name.into()))
            })
        });
        Ok(Self { reasons: reasons.collect() })
    }

    pub(crate) fn reason(&self, number: u32) -> Text {
        let unnamed = || format!("exit_{:#x}", number % (1 << KVM_ISA_SHIFT)).into();
        self.reasons.get(&number).cloned().unwrap_or_else(unnamed)
    }
}

/// The value of `0x040 + 14`.
fn sum(expression: &str) -> Option<u16> {
    expression.split('+').map(|term| term.trim_matches([' ', '(', ')', 'u', 'l'])).try_fold(
        0u16,
        |sum, term| {
            let value = term
                .strip_prefix("0x")
                .map_or_else(|| term.parse(), |hex| u16::from_str_radix(hex, 16));
            sum.checked_add(value.ok()?)
        },
    )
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
        let tracepoint = ExitReasons::parse(format).unwrap();
        let name =
            |isa: u32, reason: u32| tracepoint.reason(isa << KVM_ISA_SHIFT | reason).to_string();
        assert_eq!(
            [name(1, 30), name(2, 78), name(2, 0x400)],
            ["IO_INSTRUCTION", "PF_excp", "npf"]
        );
        assert_eq!(name(2, 30), "exit_0x1e");
        assert!(ExitReasons::parse(&format.replace("offset:24", "offset:28")).is_err());
    }
}
