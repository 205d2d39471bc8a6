//! Writes a profile for Kubernetes and for systemd, and notes what each form cannot hold.

use std::collections::BTreeSet;

use serde_json::json;

use super::{ProfileError, oci::Draft};
use crate::{
    analysis::seccomp::{
        Verdict,
        profile::{Container, EPERM, RuleAction},
    },
    model::{Arch, names, phrase::join},
};

const CALLS_ON_A_LINE: usize = 6;

impl Draft {
    /// A `SeccompProfile` for the Security Profiles Operator, in YAML.
    pub fn kubernetes(&mut self, name: &str) -> Result<String, ProfileError> {
        if self.profile.has_conditions() {
            return Err(ProfileError::Conditional);
        }
        let anywhere = Container { arch: Arch::default(), kernel: "", capabilities: &[] };
        let mut spec = self.profile.resolve(&anywhere);
        if let Some(errno) = spec.default_errno_ret.take().filter(|&errno| errno != EPERM) {
            self.notes.push(format!(
                "a SeccompProfile has no default errno, so calls that it does not name get EPERM, not {}",
                names::errno(errno)
            ));
        }
        let faked = spec.syscalls.iter().filter(|rule| rule.verdict() == Verdict::Errno(0));
        let faked: BTreeSet<_> = faked.flat_map(|rule| &rule.names).collect();
        if !faked.is_empty() {
            let calls = join(faked, ", ");
            self.notes.push(format!(
                "the operator may drop an errnoRet of 0, so that these get EPERM: {calls}"
            ));
        }
        let object = json!({
            "apiVersion": "security-profiles-operator.x-k8s.io/v1beta1",
            "kind": "SeccompProfile",
            "metadata": {"name": object_name(name)},
            "spec": spec,
        });
        Ok(serde_norway::to_string(&object).expect("YAML can hold all that JSON can"))
    }

    /// The lines of a unit file, for a profile that is a list of what to allow.
    pub fn systemd(&mut self) -> String {
        let rules = || self.profile.syscalls.iter();
        let allowing = || rules().filter(|rule| rule.action == RuleAction::Allow);
        let allowed: BTreeSet<&String> = allowing().flat_map(|rule| &rule.names).collect();
        let tested = rules().filter(|rule| !rule.args.is_empty()).flat_map(|rule| &rule.names);
        let tested: BTreeSet<_> = tested.filter(|name| allowed.contains(name)).collect();
        let (mut answered, mut lost) = (Vec::new(), BTreeSet::new());
        for rule in rules().filter(|rule| rule.verdict() != Verdict::Allowed) {
            for name in rule.names.iter().filter(|name| !allowed.contains(name)) {
                match rule.verdict() {
                    Verdict::Errno(errno) if rule.args.is_empty() => {
                        answered.push(format!("{name}:{errno}"))
                    }
                    _ => drop(lost.insert(name)),
                }
            }
        }
        let architectures = self
            .profile
            .architectures
            .iter()
            .map(|name| name.trim_start_matches("SCMP_ARCH_").to_lowercase().replace('_', "-"));
        let mut text = format!("[Service]\nSystemCallArchitectures={}\n", join(architectures, " "));
        // Repeated lines add up, and `~` turns a list into all calls but those.
        let logs = self.profile.default_action == RuleAction::Log;
        let key = if logs { "SystemCallLog=~" } else { "SystemCallFilter=" };
        for calls in Vec::from_iter(&allowed).chunks(CALLS_ON_A_LINE) {
            text += &format!("{key}{}\n", join(calls, " "));
        }
        for calls in answered.chunks(CALLS_ON_A_LINE) {
            text += &format!("SystemCallFilter=~{}\n", calls.join(" "));
        }
        if !logs {
            text += "SystemCallErrorNumber=EPERM\n";
        }

        let mut notes = vec!["systemd also allows its own set, which `systemd-analyze syscall-filter @default` lists".to_owned()];
        if !tested.is_empty() {
            notes.push(format!(
                "systemd tests no arguments, so these calls may take any: {}",
                join(tested, ", ")
            ));
        }
        if !lost.is_empty() {
            notes.push(format!(
                "systemd cannot return what the profile returns for: {}",
                join(lost, ", ")
            ));
        }
        self.notes.extend(notes);
        text
    }
}

/// Kubernetes takes lower-case letters, digits and inner dashes.
fn object_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = join(words, "-").to_lowercase().chars().take(63).collect();
    Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("profile").to_owned()
}
