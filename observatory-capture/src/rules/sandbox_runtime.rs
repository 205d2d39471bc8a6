//! Knows the bwrap that Anthropic's sandbox-runtime starts, by its command line.
//!
//! That bwrap runs a shell and two relays with no filter. `apply-seccomp` then confines the command in a
//! sandbox of its own. The command is itself part of the line, so only words that come before it are trusted.

pub(crate) const NAME: &str = "sandbox-runtime";

/// Whether bwrap's options set the variable that it always sets. The start of the line is enough.
pub(crate) fn has_started(arguments: &[&[u8]]) -> bool {
    let mut words = arguments.iter().skip(1).copied();
    while let Some(word) = words.next() {
        let values = match word {
            b"--new-session" | b"--die-with-parent" | b"--unshare-net" => 0,
            b"--unsetenv" => 1,
            b"--bind" | b"--setenv" => 2,
            _ => return false,
        };
        if words.clone().next() == Some(b"SANDBOX_RUNTIME") && word == b"--setenv" {
            return true;
        }
        words.by_ref().take(values).for_each(drop);
    }
    false
}

/// Whether its script hands the command to `apply-seccomp`. If not, the shell runs the command itself.
pub(crate) fn confines_the_command(script: &[u8]) -> bool {
    let script = String::from_utf8_lossy(script);
    script.find("apply-seccomp").is_some_and(|at| !script[..at].contains("\neval "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_cannot_supply_the_words() {
        let started = |line: &str| has_started(&Vec::from_iter(line.split(' ').map(str::as_bytes)));
        assert!(started(
            "bwrap --new-session --bind /a /a --setenv A b --setenv SANDBOX_RUNTIME 1 -- sh"
        ));
        assert!(!started("bwrap --bind / / sh --setenv SANDBOX_RUNTIME 1"));
        assert!(!started("bwrap --bind --setenv SANDBOX_RUNTIME sh"));
        assert!(confines_the_command(b"socat &\n/v/apply-seccomp bash -c 'x\neval y'"));
        assert!(!confines_the_command(b"socat &\neval './apply-seccomp x'"));
    }
}
