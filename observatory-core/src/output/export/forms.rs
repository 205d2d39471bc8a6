//! Writes a profile for Kubernetes and for systemd, and notes what each form cannot hold.

use std::collections::BTreeSet;

use observatory_support::phrase::join;
use serde_json::json;

use crate::{
    analysis::{
        call::SOCKETCALL,
        export::{Calls, Draft, Means, ProfileError, Remark},
        exposure::Change,
        seccomp::{
            Verdict, io_uring_can,
            profile::{Container, EPERM, RuleAction},
        },
    },
    model::{Arch, Instruction},
};

const CALLS_ON_A_LINE: usize = 6;

impl Draft {
    /// In the OCI form, with Docker's conditions if it began as Docker's profile.
    pub fn json(&self) -> serde_json::Value {
        serde_json::to_value(&self.profile).expect("a profile has only string keys")
    }

    /// A `SeccompProfile` for the Security Profiles Operator, in YAML.
    pub fn kubernetes(&mut self, name: &str, arches: &[Arch]) -> Result<String, ProfileError> {
        if self.profile.has_conditions() {
            return Err(ProfileError::Conditional);
        }
        // No condition is left that another container would settle differently.
        let anywhere = Container { arch: Arch::default(), kernel: "", capabilities: &[] };
        let mut spec = self.profile.for_architectures(arches).resolve(&anywhere);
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

    /// The flags of `docker run` or `podman run`, each a word, for the profile at this path.
    pub fn docker_flags(&self, profile: &str) -> Vec<String> {
        let drops = self.dropped().into_iter().map(|name| format!("--cap-drop={name}"));
        let no_new_privs =
            self.sets_no_new_privs().then(|| "--security-opt=no-new-privileges".into());
        [format!("--security-opt=seccomp={profile}")]
            .into_iter()
            .chain(drops)
            .chain(no_new_privs)
            .collect()
    }

    /// A container's `securityContext` in YAML, for the profile of this name in the kubelet's folder.
    pub fn security_context(&self, profile: &str) -> String {
        let mut context =
            json!({"seccompProfile": {"type": "Localhost", "localhostProfile": profile}});
        if !self.dropped().is_empty() {
            context["capabilities"] = json!({"drop": self.dropped()});
        }
        if self.sets_no_new_privs() {
            context["allowPrivilegeEscalation"] = false.into();
        }
        serde_norway::to_string(&json!({"securityContext": context}))
            .expect("YAML can hold all that JSON can")
    }

    /// Settles Docker's conditions, for a runtime that reads the profile itself.
    pub fn resolve(&mut self, container: &Container) {
        let is_kept = |name: &&String| !self.dropped().contains(name.trim_start_matches("CAP_"));
        let capabilities = &Vec::from_iter(container.capabilities.iter().filter(is_kept).cloned());
        self.profile = self.profile.resolve(&Container { capabilities, ..*container });
    }

    /// The profile as a filter, as `bwrap --seccomp` reads it. It must be [resolved](Self::resolve).
    pub fn compiled(&self, arch: Arch) -> Result<Vec<u8>, ProfileError> {
        const MAX_INSTRUCTIONS: usize = 4096;
        match self.profile.compile(arch) {
            code if code.len() > MAX_INSTRUCTIONS => Err(ProfileError::TooLong(code.len())),
            code => Ok(code.into_iter().flat_map(Instruction::to_bytes).collect()),
        }
    }

    /// The capabilities to drop, without their `CAP_`.
    pub fn dropped(&self) -> BTreeSet<&'static str> {
        let names = self
            .changes
            .iter()
            .filter_map(|it| if let Change::Drop(names) = it { Some(names) } else { None });
        names.flatten().map(|name| name.trim_start_matches("CAP_")).collect()
    }

    fn sets_no_new_privs(&self) -> bool {
        self.changes.contains(&Change::NoNewPrivileges)
    }

    /// The lines of a drop-in that closes its interfaces, and adds to whatever the unit has.
    pub fn systemd_closing(&mut self) -> String {
        let (mut calls, mut families, mut lines, mut narrowed) =
            (BTreeSet::new(), BTreeSet::new(), Vec::new(), Vec::new());
        for change in &self.changes {
            let Change::Refuse(interface) = change else { continue };
            narrowed.extend((!Means::Service.can_refuse(interface)).then_some(&interface.name));
            lines.extend(
                (interface.name == "userns").then(|| "RestrictNamespaces=~user".to_owned()),
            );
            for call in &interface.calls {
                match (&*call.name, &call.fields[..]) {
                    (name, []) | (name @ SOCKETCALL, _) => {
                        _ = calls.insert(format!("{name}:EPERM"))
                    }
                    ("socket", [family]) => drop(families.insert(family)),
                    _ => continue,
                }
                calls.extend(io_uring_can(&call.name).then(|| "io_uring_setup:EPERM".to_owned()));
            }
        }
        lines.extend(
            Vec::from_iter(&calls)
                .chunks(CALLS_ON_A_LINE)
                .map(|it| format!("SystemCallFilter=~{}", join(it, " "))),
        );
        if !families.is_empty() {
            // systemd cannot test a family on a 32-bit ABI.
            lines.extend([
                format!("RestrictAddressFamilies=~{}", join(families, " ")),
                "SystemCallArchitectures=native".into(),
            ]);
        }
        let dropped = self.dropped();
        lines.extend(
            (!dropped.is_empty())
                .then(|| format!("CapabilityBoundingSet=~CAP_{}", join(dropped, " CAP_"))),
        );
        lines.extend(self.sets_no_new_privs().then(|| "NoNewPrivileges=yes".to_owned()));
        let is_said = self.notes.iter().any(|it| {
            matches!(it.0, Remark::About { what: Calls::LeftOpen | Calls::NowClosed, .. })
        });
        self.notes.retain(|note| !matches!(note.0, Remark::Closed { .. }));
        self.notes.extend(Calls::Narrowed.note(narrowed).filter(|_| !is_said));
        format!("[Service]\n{}\n", lines.join("\n"))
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
