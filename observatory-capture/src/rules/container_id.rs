//! Reads a container's id from the command line of an OCI runtime.

use observatory_common::kernel::RoleId;
use observatory_core::model::text::Text;

use super::Rules;

/// The commands that make a container. Its id is their one argument that is no option.
const COMMANDS: [&[u8]; 3] = [b"create", b"run", b"restore"];
/// Their options that take a value, in runc, crun and runsc.
const TAKE_A_VALUE: [&str; 14] = [
    "b",
    "bundle",
    "config",
    "console-socket",
    "empty-ns",
    "f",
    "image-path",
    "lsm-profile",
    "manage-cgroups-mode",
    "pid-file",
    "pidfd-socket",
    "preserve-fds",
    "user-log",
    "work-path",
];

impl Rules {
    /// The container that a program in this role makes with these arguments, if it makes one.
    pub(crate) fn container_id(&self, role: RoleId, arguments: &[&[u8]]) -> Option<Text> {
        let (runtime, role) = self.describe(role)?;
        let file =
            self.files.iter().find(|file| file.runtime == **runtime && file.start == **role)?;
        let is_command = |word: &[u8]| {
            COMMANDS.contains(&word)
                && file.start_words.iter().any(|known| known.as_bytes() == word)
        };
        let mut words = arguments.iter().skip(1).skip_while(|word| !is_command(word)).skip(1);
        loop {
            let word = words.next()?;
            let Some(option) = word.strip_prefix(b"--").or(word.strip_prefix(b"-")) else {
                return Some(Text::from_bytes(word));
            };
            if TAKE_A_VALUE.iter().any(|known| known.as_bytes() == option) {
                words.next();
            }
        }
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
            ["runc run web", "runc --root /r create -b dir --no-pivot web", "runc run web -b dir"]
        {
            assert_eq!(id(line), Some("web".into()), "{line}");
        }
        assert_eq!([id("runc state web"), id("runc init"), id("runc run")], [None, None, None]);
    }
}
