//! Loads the rules of every runtime, and compiles them into the table that the kernel programs run.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use observatory_common::kernel::{self, Identity, Name, RoleId, Shared, Traits, Trigger};
use observatory_core::model::{Role, RoleTraits, Text};
use observatory_support::files::input;

use super::file::{self, File, On};

macro_rules! built_in {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../../../scenarios/roles/", $name, ".toml")))),*]
    };
}

const BUILT_IN: &[(&str, &str)] = &built_in![
    "runsc",
    "firecracker",
    "cloud-hypervisor",
    "libkrun",
    "qemu",
    "crun",
    "runc",
    "youki",
    "bubblewrap",
    "nsjail",
    "kata",
    "process",
    "kvm"
];
const MAX_FILE_BYTES: u64 = 64 << 10;

/// A role of one runtime. Its [`RoleId`] is its position, counted from 1.
struct State {
    runtime: Text,
    role: Role,
    traits: Traits,
}

/// The rules of every runtime. Where two match, the first wins.
pub struct Rules {
    pub(super) files: Vec<File>,
    states: Vec<State>,
    pub(super) table: Vec<kernel::Rule>,
}

impl Rules {
    /// The built-in rules, after any `*.toml` in `folder`. A user's runtime replaces ours of that name.
    pub fn load(folder: Option<&Path>) -> Result<Self> {
        let mut rules = Self { files: Vec::new(), states: Vec::new(), table: Vec::new() };
        for (origin, text) in folder.map(read_folder).transpose()?.unwrap_or_default() {
            rules.add(&origin, &text)?;
        }
        for (origin, text) in BUILT_IN {
            rules.add(origin, text)?;
        }
        Ok(rules)
    }

    pub fn table(&self) -> &[kernel::Rule] {
        &self.table
    }

    /// The runtime and the role that an id stands for, unless it is a plain program's.
    pub fn describe(&self, id: RoleId) -> Option<(&Text, &Role)> {
        let state = self.states.get(usize::from(id.0).checked_sub(1)?)?;
        Some((&state.runtime, &state.role))
    }

    /// The roles of a runtime that have any trait, as a recording keeps them.
    pub(crate) fn traits(&self, runtime: &str) -> BTreeMap<Role, RoleTraits> {
        let file = self.file(runtime);
        let roles = self.states.iter().filter(|state| state.runtime == runtime);
        roles
            .filter_map(|state| Some((state.role.clone(), file?.traits(&state.role))))
            .filter(|(_, traits)| *traits != RoleTraits::default())
            .collect()
    }

    /// The launcher that a task in this role stands for.
    pub(crate) fn launcher(&self, id: RoleId) -> Option<&Text> {
        let (runtime, role) = self.describe(id)?;
        self.file(runtime)?.roles.get(&**role)?.is_launcher.then_some(&role.0)
    }

    /// The identity of the command that starts a sandbox of this runtime.
    pub(crate) fn start(&self, runtime: &str, sandbox: u16) -> Option<Identity> {
        let file = self.file(runtime)?;
        Some(self.identity(self.id(runtime, &file.start)?, sandbox))
    }

    /// The role that a program with this file name takes, if it opens a sandbox.
    pub(crate) fn opened_by(&self, program: &Name) -> Option<RoleId> {
        let opens =
            |rule: &&kernel::Rule| rule.matches(RoleId::ANY_PROGRAM, Trigger::EXEC, program);
        self.table.iter().find(opens).map(|rule| rule.to)
    }

    pub(crate) fn identity(&self, role: RoleId, sandbox: u16) -> Identity {
        let state = self.states.get(usize::from(role.0).wrapping_sub(1));
        Identity::new(sandbox, role, state.map_or(Traits::NONE, |state| state.traits))
    }

    pub(super) fn file(&self, runtime: &str) -> Option<&File> {
        self.files.iter().find(|file| file.runtime == runtime)
    }

    pub(super) fn id(&self, runtime: &str, role: &str) -> Option<RoleId> {
        let mut states = (1..).map(RoleId).zip(&self.states);
        states.find(|(_, state)| state.runtime == runtime && &*state.role == role).map(|(id, _)| id)
    }

    fn add(&mut self, origin: &str, text: &str) -> Result<()> {
        let file: File = input::parse_toml(text, origin)?;
        if self.file(&file.runtime).is_none() {
            self.compile(&file).with_context(|| origin.to_owned())?;
            self.files.push(file);
        }
        Ok(())
    }

    fn compile(&mut self, file: &File) -> Result<()> {
        let given =
            file.rules.iter().map(|rule| &rule.to).chain(file.late.iter().map(|rule| &rule.role));
        for role in given.chain([&file.start]) {
            if self.id(&file.runtime, role).is_none() {
                let traits = file.roles.get(role).copied().unwrap_or_default();
                let bits = u8::from(traits.untrusted) * Traits::UNTRUSTED.0
                    + u8::from(traits.intercepted) * Traits::INTERCEPTED.0;
                let (runtime, role) = (file.runtime.as_str().into(), role.as_str().into());
                self.states.push(State { runtime, role, traits: Traits(bits) });
            }
        }
        for role in file.roles.keys().chain(file.late.iter().flat_map(|rule| &rule.parents)) {
            self.known(file, role)?;
        }
        for rule in &file.rules {
            let entries = self.entries(file, rule)?;
            self.table.extend(entries);
        }
        ensure!(
            self.states.len() < RoleId::ANY_PROGRAM.0.into()
                && self.table.len() <= Shared::MAX_RULES,
            "all runtimes together may have {} roles and {} pairs of a role and a name; remove some",
            RoleId::ANY_PROGRAM.0 - 1,
            Shared::MAX_RULES
        );
        Ok(())
    }

    fn known(&self, file: &File, role: &str) -> Result<RoleId> {
        self.id(&file.runtime, role).with_context(|| {
            format!("no rule gives the role `{}`; check its spelling", Text::from(role))
        })
    }

    /// One entry for each pair of a role and a name.
    fn entries(&self, file: &File, rule: &file::Transition) -> Result<Vec<kernel::Rule>> {
        let on = match rule.on {
            On::Exec => Trigger::EXEC,
            On::ExecAs => Trigger::EXEC_AS,
            On::Rename => Trigger::RENAME,
            On::Fork | On::Filter | On::KvmRun | On::Confined | On::CreateVm
                if !rule.names.is_empty() =>
            {
                bail!("only exec, exec_as and rename rules take `names`")
            }
            On::Fork => Trigger::FORK,
            On::Filter => Trigger::FILTER,
            On::KvmRun => Trigger::KVM_RUN,
            On::Confined => Trigger::CONFINED,
            On::CreateVm => Trigger::CREATE_VM,
        };
        let mut sources =
            rule.from.iter().map(|role| self.known(file, role)).collect::<Result<Vec<_>>>()?;
        if sources.is_empty() {
            sources.push(RoleId::ANY_PROGRAM);
        }
        let mut patterns: Vec<_> = rule.names.iter().map(|name| pattern(name)).collect();
        if let Some(length) = rule.min_instructions {
            ensure!(on == Trigger::FILTER, "only filter rules take `min_instructions`");
            patterns.push((Name::of_length(length), Name::default()));
        }
        if patterns.is_empty() {
            patterns.push(pattern("*"));
        }
        let Identity { role: to, traits, .. } = self.identity(self.known(file, &rule.to)?, 0);
        let starts_guest = rule.starts_guest.into();
        let entry = |from, (name, mask)| kernel::Rule {
            name,
            mask,
            from,
            to,
            on,
            traits,
            starts_guest,
            is_oci: file.oci.into(),
        };
        Ok(sources
            .iter()
            .flat_map(|&from| patterns.iter().map(move |&pattern| entry(from, pattern)))
            .collect())
    }
}

/// A name, and the bytes of it that must match. Like the kernel, it keeps the first 15.
pub(crate) fn pattern(text: &str) -> (Name, Name) {
    match text.strip_suffix('*') {
        Some(start) => (Name::new(start.as_bytes()), Name::new(&vec![0xff; start.len()])),
        None => (Name::new(text.as_bytes()), Name([u64::MAX; 2])),
    }
}

fn read_folder(folder: &Path) -> Result<Vec<(String, String)>> {
    let entries = fs::read_dir(folder)
        .with_context(|| format!("cannot read the rules in {}", folder.display()))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")));
    ensure!(!paths.is_empty(), "{} has no .toml file of rules", folder.display());
    paths.sort();
    paths
        .iter()
        .map(|path| Ok((path.display().to_string(), input::read_text(path, MAX_FILE_BYTES)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runtime_opens_a_sandbox() {
        let rules = Rules::load(None).unwrap();
        let runtime = |name: &str| {
            Some(rules.describe(rules.opened_by(&Name::new(name.as_bytes()))?)?.0.to_string())
        };
        assert_eq!(runtime("runc").as_deref(), Some("runc"));
        assert_eq!(runtime("runc.amd64").as_deref(), Some("runc"));
        assert_eq!(runtime("runcon"), None);
        assert_eq!(runtime("firecracker-v1.9.0-x86_64").as_deref(), Some("firecracker"));
        assert_eq!(runtime("firecracker-containerd"), None);
    }

    #[test]
    fn no_rule_leads_out_of_the_guest() {
        let rules = Rules::load(None).unwrap();
        let from_guest = |rule: &kernel::Rule| {
            let traits = |(runtime, role): (&Text, &Role)| rules.traits(runtime).remove(role);
            rules.describe(rule.from).and_then(traits).is_some_and(|traits| traits.untrusted)
        };
        assert!(!rules.table().iter().any(from_guest));
    }

    #[test]
    fn old_recordings_are_read_with_the_traits_of_the_built_in_rules() {
        let rules = Rules::load(None).unwrap();
        let is_released = |state: &&State| {
            !["bubblewrap", "nsjail", "kata", "youki"].contains(&&*state.runtime)
                && &*state.role != "criu"
        };
        for State { runtime, role, .. } in rules.states.iter().filter(is_released) {
            let marked = rules.traits(runtime).remove(role).unwrap_or_default();
            assert_eq!(marked, RoleTraits::assumed(runtime, role), "{runtime} {role}");
        }
    }

    #[test]
    fn a_file_that_marks_its_roles_is_not_judged_by_their_names() {
        let traits = |tables: &str| {
            let mut rules = Rules::load(None).unwrap();
            let text = "runtime = 'x'\nstart = 'guest'\n[[rule]]\non = 'fork'\nto = 'init'\n";
            rules.add("x.toml", &format!("{text}{tables}")).unwrap();
            Vec::from_iter(rules.traits("x").into_values())
        };
        let serves = RoleTraits { serves_guest: true, ..RoleTraits::default() };
        assert_eq!(traits("[role.init]\nserves_guest = true"), [serves]);
        assert_eq!(traits(""), ["guest", "init"].map(|role| RoleTraits::assumed("x", role)));
    }

    #[test]
    fn a_misspelt_role_is_named() {
        let text = "runtime = 'x'\nstart = 'a'\n[[rule]]\nfrom = ['b']\non = 'fork'\nto = 'a'";
        let error = Rules::load(None).unwrap().add("x.toml", text).unwrap_err();
        assert_eq!(format!("{error:#}"), "x.toml: no rule gives the role `b`; check its spelling");
    }
}
