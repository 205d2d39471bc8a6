//! Reads a runtime's command line: which container it is about, and what its sandbox is called.

use observatory_common::kernel::{RoleId, Word};
use observatory_core::model::Text;

use super::{
    Rules,
    file::{On, Transition},
};

/// The commands of runc, crun, youki and runsc. A container's id is their first argument that is no
/// option. Queries are listed so that a container named `run` is not taken for a command.
const COMMANDS: [(Word, &str); 6] = [
    (Word::CREATE, "create"),
    (Word::RUN, "run restore do"),
    (Word::CONTROL, "start kill"),
    (Word::EXEC, "exec"),
    (Word::DELETE, "delete"),
    (Word::QUERY, "state ps list events pause resume update checkpoint wait debug spec help"),
];

/// Their options that take a value. Go's flags have one dash or two.
const OPTIONS: [(Word, &str); 3] = [
    (Word::ROOT, "r root"),
    (Word::KILL_TAKES_VALUE, "pgid pid"),
    (
        Word::TAKES_VALUE,
        "additional-gids apparmor b bundle c cap cgroup cgroup-manager config console-socket criu cwd \
        e empty-ns env exec-fd f g image-path internal-pid-file l log log-format log-level \
        lsm-mount-context lsm-profile manage-cgroups-mode network-lock p pass-fd pid-file pidfd-socket \
        preserve-fds process process-label rootless u user user-log work-path",
    ),
];

fn listed(table: &'static [(Word, &str)]) -> impl Iterator<Item = (&'static str, Word)> {
    table.iter().flat_map(|&(meaning, words)| words.split(' ').map(move |word| (word, meaning)))
}

fn meaning(table: &'static [(Word, &str)], word: &[u8]) -> Word {
    listed(table).find(|(known, _)| known.as_bytes() == word).map_or(Word::UNKNOWN, |it| it.1)
}

/// Every word that has a meaning, for the kernel programs, which read command lines the same way.
pub(crate) fn words() -> impl Iterator<Item = (String, Word)> {
    let options = listed(&OPTIONS).flat_map(|(name, meaning)| {
        [(format!("-{name}"), meaning), (format!("--{name}"), meaning)]
    });
    listed(&COMMANDS).map(|(word, meaning)| (word.to_owned(), meaning)).chain(options)
}

fn without_dashes(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(b"--").or(word.strip_prefix(b"-"))
}

/// The value of the first `--name VALUE` or `--name=VALUE`, with one dash or two.
pub(crate) fn option_value<'a>(arguments: &'a [impl AsRef<[u8]>], name: &str) -> Option<&'a [u8]> {
    arguments.iter().enumerate().find_map(|(index, word)| {
        match without_dashes(word.as_ref())?.strip_prefix(name.as_bytes())? {
            [] => arguments.get(index + 1).map(AsRef::as_ref),
            [b'=', value @ ..] => Some(value),
            _ => None,
        }
    })
}

/// A command of an OCI runtime about one container.
pub(crate) struct OciCommand<'a> {
    meaning: Word,
    pub id: &'a [u8],
}

impl<'a> OciCommand<'a> {
    pub(crate) fn parse(arguments: &'a [impl AsRef<[u8]>]) -> Option<Self> {
        let (mut words, mut command) = (arguments.iter().skip(1).map(AsRef::as_ref), Word::UNKNOWN);
        loop {
            let word = words.next()?;
            match without_dashes(word) {
                Some(option) if meaning(&OPTIONS, option).takes_value(command) => {
                    words.next();
                }
                Some(_) => {}
                None if command != Word::UNKNOWN => {
                    return Some(Self { meaning: command, id: word });
                }
                // `runsc do` is followed by a program, and makes up an id of its own.
                None if word == b"do" => return None,
                None => command = meaning(&COMMANDS, word),
            }
        }
    }

    pub(crate) fn makes_container(&self) -> bool {
        [Word::CREATE, Word::RUN].contains(&self.meaning)
    }

    pub(crate) fn is_query(&self) -> bool {
        self.meaning == Word::QUERY
    }
}

impl Rules {
    pub(crate) fn is_oci(&self, runtime: &str) -> bool {
        self.file(runtime).is_some_and(|file| file.oci)
    }

    /// Whether it has no program of its own.
    pub(crate) fn is_library(&self, runtime: &str) -> bool {
        let is_exec = |rule: &Transition| matches!(rule.on, On::Exec | On::ExecAs);
        self.file(runtime).is_some_and(|file| !file.rules.iter().any(is_exec))
    }

    /// The container that a program in this role makes with these arguments, if it makes one.
    pub(crate) fn container_id(&self, role: RoleId, arguments: &[&[u8]]) -> Option<Text> {
        let (runtime, role) = self.describe(role)?;
        self.file(runtime)
            .filter(|file| file.start == **role && (file.oci || !file.start_words.is_empty()))?;
        let command = OciCommand::parse(arguments).filter(OciCommand::makes_container)?;
        Some(Text::from_bytes(command.id))
    }

    /// The name that a runtime's own options give its sandbox, as a microVM's id.
    pub(crate) fn name_given(&self, runtime: &str, arguments: &[Vec<u8>]) -> Option<Text> {
        let options = &self.file(runtime)?.name_options;
        let value = options.iter().find_map(|name| option_value(arguments, name))?;
        // QEMU's is a list, as in `guest=web,debug-threads=on`.
        let first = value.split(|&byte| byte == b',').next()?;
        let name = first.strip_prefix(b"guest=").unwrap_or(first);
        (!name.is_empty() && !name.contains(&b'=')).then(|| Text::from_bytes(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_among_options_and_only_for_a_command_that_makes_a_container() {
        let rules = Rules::load(None).unwrap();
        let id = |line: &str| {
            let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
            rules.container_id(rules.start("runc", 0).unwrap().role, &words)
        };
        for line in
            ["runc run web", "runc --root run create -b dir --no-pivot web", "runc run web -b dir"]
        {
            assert_eq!(id(line), Some("web".into()), "{line}");
        }
        for line in ["runc state web", "runc init", "runc run", "runc exec run sh", "runc do sh"] {
            assert_eq!(id(line), None, "{line}");
        }
    }

    #[test]
    fn an_option_means_what_its_command_takes_it_for() {
        for line in [
            "runc delete -f web",
            "crun delete -r web",
            "crun create -f config.json web",
            "runsc kill --pid 5 web KILL",
            "youki -r state -l run kill -a web 9",
        ] {
            let words = Vec::from_iter(line.split(' '));
            assert_eq!(OciCommand::parse(&words).unwrap().id, b"web", "{line}");
        }
    }

    #[test]
    fn a_state_folder_is_known_however_its_path_is_spelt() {
        use observatory_common::kernel::StateFolder;
        let of = |path: &str| StateFolder::of(path.as_bytes());
        assert_eq!(
            of("/var/run/docker//runtime-runc/./moby/"),
            of("/run/docker/runtime-runc/moby")
        );
        for (one, other) in [("/run/runc/a", "/run/runc/b"), ("/a/state", "/b/state")] {
            assert!(of(one) != of(other) && !of(one).may_be(of(other)));
        }
        assert!(of("/run/user/1000/runc").may_be(StateFolder::DEFAULT));
        assert!(!of("/run/containerd/runc/k8s.io").may_be(StateFolder::DEFAULT));
    }

    #[test]
    fn a_virtual_machine_is_named_by_its_options() {
        let rules = Rules::load(None).unwrap();
        let name = |runtime, line: &str| {
            rules.name_given(runtime, &Vec::from_iter(line.split(' ').map(Vec::from)))
        };
        assert_eq!(name("firecracker", "jailer --id vm-a --uid 1"), Some("vm-a".into()));
        assert_eq!(name("firecracker", "firecracker --identity x --id=b"), Some("b".into()));
        assert_eq!(name("qemu", "qemu -name guest=web,debug-threads=on"), Some("web".into()));
        assert_eq!(name("qemu", "qemu -name debug-threads=on"), None);
    }
}
