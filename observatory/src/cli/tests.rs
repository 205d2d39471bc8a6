//! What must hold for the help of every command.

use clap::{Command, CommandFactory};

use super::Cli;

/// Each command that help lists, with the words that start it.
fn commands(words: String, command: &Command) -> Vec<(String, Command)> {
    let listed = command.get_subcommands().filter(|it| !it.is_hide_set());
    let below = listed.flat_map(|it| commands(format!("{words} {}", it.get_name()), it));
    below.chain([(words.clone(), command.clone())]).collect()
}

/// The command lines in a command's help, without `sudo` and without the remark after each.
fn examples(command: &Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let lines = help.lines().map(|line| line.trim().trim_start_matches("sudo "));
    let lines = lines.filter(|line| line.starts_with("observatory "));
    lines.filter_map(|line| line.split("  ").next()).map(String::from).collect()
}

#[test]
fn every_command_has_an_example_of_itself() {
    for (words, command) in commands("observatory".into(), &Cli::command()) {
        assert!(examples(&command).iter().any(|it| it.starts_with(&words)), "{words} has none");
    }
}

#[test]
#[cfg(feature = "capture")]
fn every_example_parses() {
    for (_, command) in commands("observatory".into(), &Cli::command()) {
        for example in examples(&command) {
            let parsed = Cli::command().try_get_matches_from(example.split(' '));
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}

#[test]
fn every_argument_is_explained() {
    for (words, command) in commands("observatory".into(), &Cli::command()) {
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{words}: {}", argument.get_id());
        }
    }
}
