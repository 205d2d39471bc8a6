//! Guesses the roles of threads that were running before we looked.

use observatory_common::kernel::{Name, RoleId};

use super::{Rules, file::LateRule, table::pattern};

/// What /proc says of one thread.
pub(crate) struct Facts<'a> {
    pub name: &'a [u8],
    pub process: &'a [u8],
    /// argv[0], without any folder.
    pub command: &'a [u8],
    pub parent: Option<RoleId>,
    pub has_own_pid_namespace: bool,
}

fn is_one_of(patterns: &[String], text: &[u8]) -> bool {
    let name = Name::new(text);
    let matches = |(wanted, mask): (Name, Name)| {
        (0..2).all(|word| name.0[word] & mask.0[word] == wanted.0[word])
    };
    patterns.is_empty() || patterns.iter().map(|text| pattern(text)).any(matches)
}

impl Rules {
    fn holds(&self, rule: &LateRule, facts: &Facts) -> bool {
        let parent = facts.parent.and_then(|id| self.describe(id)).map(|(_, role)| role);
        is_one_of(&rule.names, facts.name)
            && is_one_of(&rule.processes, facts.process)
            && is_one_of(&rule.commands, facts.command)
            && (rule.parents.is_empty()
                || rule
                    .parents
                    .iter()
                    .any(|role| Some(role.as_str()) == parent.map(|role| &**role)))
            && rule.own_pid_namespace.is_none_or(|own| own == facts.has_own_pid_namespace)
    }

    /// The runtime that a thread outside any known sandbox belongs to. It takes a name to tell:
    /// many programs have a pid namespace of their own.
    pub(crate) fn recognise(&self, facts: &Facts) -> Option<&str> {
        let is_by_name = |rule: &&LateRule| {
            !(rule.names.is_empty() && rule.processes.is_empty() && rule.commands.is_empty())
        };
        let knows = |rules: &[LateRule]| {
            rules.iter().filter(is_by_name).any(|rule| self.holds(rule, facts))
        };
        self.files.iter().find(|file| knows(&file.late)).map(|file| file.runtime.as_str())
    }

    /// The role of a thread in a sandbox of this runtime.
    pub(crate) fn guess(&self, runtime: &str, facts: &Facts) -> Option<RoleId> {
        let rules = &self.file(runtime)?.late;
        self.id(runtime, &rules.iter().find(|rule| self.holds(rule, facts))?.role)
    }

    /// Whether a thread in this role means that the guest has started, and lives as long as it.
    pub(crate) fn runs_guest(&self, role: RoleId) -> bool {
        self.table.iter().any(|rule| rule.to == role && rule.starts_guest != 0)
    }

    /// Whether one sandbox of this runtime is several process trees, with its id as their last argument.
    pub(crate) fn is_joined_by_id(&self, runtime: &str) -> bool {
        self.file(runtime).is_some_and(|file| file.joined_by_id)
    }

    /// Whether this command line, of a program that took this role, is one that starts a sandbox.
    pub(crate) fn may_start_sandbox(&self, role: RoleId, command: &str) -> bool {
        let file = self.describe(role).and_then(|(runtime, _)| self.file(runtime));
        let words = file.map_or(&[][..], |file| &file.start_words);
        words.is_empty()
            || command.split(' ').skip(1).any(|word| words.iter().any(|wanted| wanted == word))
    }
}
