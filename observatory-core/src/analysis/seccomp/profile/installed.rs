//! Sets a profile beside the filter that the runtime made of it.

use std::collections::BTreeSet;

use observatory_support::phrase::join;

use super::types::Profile;
use crate::{
    analysis::seccomp::{
        ceiling::{Call, Ceiling},
        verdict::{Access, Verdict},
    },
    footprint::Run,
    model::FilterStack,
};

impl Profile {
    /// A sentence for each way in which the container's filter is not this resolved profile.
    /// There are none if the run does not show that filter.
    pub fn differences_from_installed(&self, run: &Run) -> Vec<String> {
        let guests = run.confinement().filter(|it| run.traits(it.sandbox, &it.role).untrusted);
        let stacks = guests.filter_map(|group| run.stacks.get(&group.stack?));
        // The guest's own filters make a stack longer, and those around the runtime come last.
        let Some(filter) = stacks.min_by_key(|stack| stack.0.len()).and_then(|it| it.0.first())
        else {
            return Vec::new();
        };
        let ceiling = Ceiling::of(&FilterStack(vec![filter.clone()]), run.header.host.arch);
        let abi = run.header.host.arch.native_abi();
        let (mut opened, mut closed, mut changed) = (Vec::new(), Vec::new(), Vec::new());
        for name in self.syscalls.iter().flat_map(|rule| &rule.names).collect::<BTreeSet<_>>() {
            let Some(number) = abi.syscall_number(name) else { continue };
            if matches!(ceiling.access(abi, name), Access::Conditional | Access::Undecided) {
                continue;
            }
            let installed = ceiling.verdict(&Call { abi, number, args: [0; 6], address: 0 });
            let mut asked = self.deciding_rules(name).into_iter().map(|rule| rule.verdict());
            match asked.find(|&asked| asked != installed) {
                None => {}
                Some(Verdict::Allowed) => closed.push(name),
                Some(_) if installed == Verdict::Allowed => opened.push(name),
                Some(_) => changed.push(name),
            }
        }
        let kinds = [
            (opened, "ALLOWS calls that the profile refuses"),
            (closed, "refuses calls that the profile allows"),
            (changed, "refuses calls in another way than the profile asks"),
        ];
        let found = kinds.into_iter().filter(|(names, _)| !names.is_empty());
        found
            .map(|(names, how)| format!("the installed filter {how}: {}", join(names, ", ")))
            .collect()
    }
}
