//! The parts of KVM that only some VMs have.

use super::{
    answer::{Answer, State},
    change::{Change, Fix},
    interface::KvmFeature,
    reach::{Reach, Verdict, makes_a_vm_confidential},
    reason::Reason,
};
use crate::model::{Phase, Row, Surface};

/// The instructions with which a guest runs a guest of its own, as KVM names their exits.
const NESTED_EXITS: [&str; 7] =
    ["vmrun", "vmload", "vmsave", "vmon", "vmlaunch", "vmresume", "eret"];

impl Reach<'_> {
    /// Narrows `kvm`, the verdict on KVM as a whole, to one of its features.
    pub(crate) fn kvm_feature(
        &self,
        feature: KvmFeature,
        kvm: Verdict,
        changes: &[Change],
    ) -> Verdict {
        let on_host =
            self.sandbox.run.kernel.as_ref().and_then(|it| it.kvm.get(<&str>::from(feature)));
        let answer = match self.vm_has(feature, changes) {
            _ if kvm.answer.state > State::Open => return kvm,
            _ if on_host == Some(&false) => Answer::closed(Reason::KvmLacks(feature)),
            // Whoever has /dev/kvm can make any kind of VM.
            _ if self.has_direct_guest() => return kvm,
            Some(true) => Answer::open(Reason::VmHas(feature)),
            Some(false) => Answer::closed(Reason::VmLacks(feature)),
            None => Answer::unknown(Reason::VmMayHave(feature)),
        };
        Verdict { answer, after_takeover: false, ..kvm }
    }

    /// What closes KVM's nested code, and leaves the rest.
    pub(crate) fn nesting_off(&self) -> Fix {
        Fix {
            arch: self.sandbox.run.header.host.arch,
            changes: vec![Change::NestingOff],
            used: self.runs_nested_guest(),
        }
    }

    pub(super) fn runs_nested_guest(&self) -> Option<bool> {
        let is_nested = |row: &Row| {
            row.surface == Surface::KvmExit
                && NESTED_EXITS.iter().any(|exit| row.name.eq_ignore_ascii_case(exit))
        };
        let is_seen = self.sandbox.rows.iter().any(|(row, _)| is_nested(row));
        (is_seen || self.sandbox.run.observes(Surface::KvmExit)).then_some(is_seen)
    }

    /// `None` if the recording does not tell. A guest that has not nested yet may still be able to.
    fn vm_has(&self, feature: KvmFeature, changes: &[Change]) -> Option<bool> {
        if feature != KvmFeature::Nested {
            // A VM is made confidential before its first run.
            let is_seen = self.sandbox.rows.iter().any(|(row, _)| makes_a_vm_confidential(row));
            let saw_set_up = self.coverage.has_all_rows(Surface::Syscall, Some(Phase::Setup))
                && self.coverage.has_all_syscall_details();
            return (is_seen || saw_set_up).then_some(is_seen);
        }
        if changes.contains(&Change::NestingOff) {
            return Some(false);
        }
        let mut settings = self.sandbox.sandbox().into_iter().flat_map(|it| &it.settings);
        let offered = settings.find_map(|it| it.strip_prefix("nested_kvm=")?.parse().ok());
        self.runs_nested_guest().filter(|&runs| runs).or(offered)
    }
}
