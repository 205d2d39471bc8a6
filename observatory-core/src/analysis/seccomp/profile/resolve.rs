//! Settles the conditions in Docker's and Podman's profiles, as those engines do before they
//! hand a profile to the runtime.

use super::types::{Condition, Profile, Rule, architecture};
use crate::model::{Abi, Arch, Host};

/// What the conditions ask about.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    /// The host's architecture.
    pub arch: Arch,
    /// The host's release, as `uname -r` prints it.
    pub kernel: &'a str,
    /// The bounding set, by names such as `CAP_KILL`.
    pub capabilities: &'a [String],
}

impl Profile {
    /// The plain OCI form for this container.
    pub fn resolve(&self, container: &Container) -> Self {
        let architectures = self.architectures_on(&[container.arch]);
        let applying = self.syscalls.iter().filter(|rule| rule.applies_to(container));
        let plain =
            |rule: &Rule| Rule { includes: None, excludes: None, comment: None, ..rule.clone() };
        let syscalls = applying.filter(|rule| !rule.names.is_empty()).map(plain).collect();
        Self { architectures, arch_map: Vec::new(), syscalls, ..self.clone() }
    }

    /// Settles only what depends on the architecture, for hosts of any of these.
    pub fn for_architectures(&self, arches: &[Arch]) -> Self {
        let settled = |rule: &Rule| {
            let mut rule = rule.clone();
            let [includes, excludes] = [&mut rule.includes, &mut rule.excludes].map(|condition| {
                let named =
                    condition.as_mut().map(|it| std::mem::take(&mut it.arches)).unwrap_or_default();
                condition.take_if(|it| it.caps.is_empty() && it.min_kernel.is_none());
                named
            });
            let applies = |arch: &Arch| {
                let is_in = |names: &[String]| names.iter().any(|name| name == arch.go_name());
                (includes.is_empty() || is_in(&includes)) && !is_in(&excludes)
            };
            arches.iter().any(applies).then_some(rule)
        };
        let syscalls = self.syscalls.iter().filter_map(settled).collect();
        Self {
            architectures: self.architectures_on(arches),
            arch_map: Vec::new(),
            syscalls,
            ..self.clone()
        }
    }

    fn architectures_on(&self, arches: &[Arch]) -> Vec<String> {
        let groups = arches.iter().filter_map(|arch| {
            self.arch_map.iter().find(|group| group.architecture == architecture(arch.native_abi()))
        });
        let of_groups =
            groups.flat_map(|it| [&it.architecture].into_iter().chain(&it.sub_architectures));
        self.architectures.iter().chain(of_groups).cloned().collect()
    }

    /// Makes the rules hold on another ABI too. Returns whether they did not before.
    pub(crate) fn open_abi(&mut self, abi: Abi, container: &Container) -> bool {
        let (mut open, wanted) = (self.resolve(container).architectures, architecture(abi));
        if open.iter().any(|it| it == wanted) {
            return false;
        }
        let native = architecture(container.arch.native_abi());
        open.extend(open.is_empty().then(|| native.to_owned()));
        open.push(wanted.to_owned());
        (self.architectures, self.arch_map) = (open, Vec::new());
        true
    }

    /// Whether its rules hold on this ABI. A call of any other kills.
    pub(crate) fn opens(&self, abi: Abi) -> bool {
        let of_groups = self.arch_map.iter().flat_map(|group| &group.sub_architectures);
        abi.is_native()
            || of_groups.chain(&self.architectures).any(|name| name == architecture(abi))
    }

    /// Whether [`resolve`](Self::resolve) could give another result for another container.
    pub(crate) fn has_conditions(&self) -> bool {
        let conditions =
            self.syscalls.iter().flat_map(|rule| rule.includes.iter().chain(&rule.excludes));
        conditions.into_iter().any(|it| !it.caps.is_empty() || it.min_kernel.is_some())
    }
}

impl Rule {
    pub(crate) fn applies_to(&self, container: &Container) -> bool {
        self.includes.iter().flat_map(|it| it.tests(container)).all(|holds| holds)
            && !self.excludes.iter().flat_map(|it| it.tests(container)).any(|holds| holds)
    }
}

impl Condition {
    /// Whether each part holds. Every capability is a part of its own.
    fn tests(&self, container: &Container) -> Vec<bool> {
        let arch = container.arch.go_name();
        let on_arch = (!self.arches.is_empty()).then(|| self.arches.iter().any(|it| it == arch));
        let oldest = self.min_kernel.as_deref().and_then(Host::kernel_version);
        let new_enough =
            oldest.map(|oldest| Host::kernel_version(container.kernel) >= Some(oldest));
        let held = self.caps.iter().map(|name| container.capabilities.contains(name));
        held.chain(on_arch).chain(new_enough).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_needs_all_and_excludes_any() {
        let rules = [
            ("read", r#""includes": {"caps": ["CAP_KILL"], "minKernel": "6.9"}"#),
            ("bpf", r#""includes": {"caps": ["CAP_KILL", "CAP_BPF"]}"#),
            ("open", r#""includes": {"arches": ["arm", "amd64"]}, "excludes": {}"#),
            ("ptrace", r#""includes": {"minKernel": "6.13"}"#),
            ("mount", r#""excludes": {"caps": ["CAP_BPF", "CAP_KILL"]}"#),
            ("clone", r#""excludes": {"caps": ["CAP_BPF"], "arches": ["s390"]}"#),
        ]
        .map(|(name, keys)| format!(r#"{{"name": "{name}", "action": "SCMP_ACT_ALLOW", {keys}}}"#));
        let text = format!(
            r#"{{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{}], "archMap": [
                {{"architecture": "SCMP_ARCH_AARCH64", "subArchitectures": ["SCMP_ARCH_ARM"]}},
                {{"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86"]}}]}}"#,
            rules.join(",")
        );
        let capabilities = &["CAP_KILL".to_owned()];
        let container = Container { arch: Arch::X86_64, kernel: "6.12.9-amd64", capabilities };
        let resolved = Profile::parse(&text, "test").unwrap().resolve(&container);
        let names: Vec<_> = resolved.syscalls.iter().flat_map(|rule| &rule.names).collect();
        assert_eq!(names, ["read", "open", "clone"]);
        assert_eq!(resolved.architectures, ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"]);
    }
}
