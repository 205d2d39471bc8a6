//! Writes a profile for Kubernetes and for systemd, and notes what each form cannot hold.

use std::collections::BTreeSet;

use observatory_support::phrase::join;
use serde_json::json;

use crate::{
    analysis::{
        export::{Calls, Draft, ProfileError, Remark},
        seccomp::{
            Verdict,
            profile::{Container, EPERM, RuleAction},
        },
    },
    model::Arch,
};

const CALLS_ON_A_LINE: usize = 6;

impl Draft {
    /// In the OCI form, with Docker's conditions if it began as Docker's profile.
    pub fn json(&self) -> serde_json::Value {
        serde_json::to_value(&self.profile).expect("a profile has only string keys")
    }

    /// A `SeccompProfile` for the Security Profiles Operator, in YAML.
    pub fn kubernetes(&mut self, name: &str) -> Result<String, ProfileError> {
        if self.profile.has_conditions() {
            return Err(ProfileError::Conditional);
        }
        let anywhere = Container { arch: Arch::default(), kernel: "", capabilities: &[] };
        let mut spec = self.profile.resolve(&anywhere);
        if let Some(errno) = spec.default_errno_ret.take().filter(|&errno| errno != EPERM) {
            self.notes.push(Remark::NoDefaultErrno(errno).into());
        }
        let faked = spec.syscalls.iter().filter(|rule| rule.verdict() == Verdict::Errno(0));
        self.notes.extend(Calls::FalseSuccess.note(faked.flat_map(|rule| &rule.names)));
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

        let notes = [
            Some(Remark::SystemdDefaults.into()),
            Calls::Untested.note(tested),
            Calls::Unanswered.note(lost),
        ];
        self.notes.extend(notes.into_iter().flatten());
        text
    }
}

/// Kubernetes takes lower-case letters, digits and inner dashes.
fn object_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = join(words, "-").to_lowercase().chars().take(63).collect();
    Some(name.trim_end_matches('-')).filter(|name| !name.is_empty()).unwrap_or("profile").to_owned()
}
