//! What must hold for the help and the JSON of every command.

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

#[test]
#[cfg(feature = "capture")]
fn the_schemas_in_the_manual_are_those_of_the_types() {
    use std::{collections::BTreeMap, env, fs, path::Path};

    use observatory_core::{model::Occurrence, output};

    use super::{advisories, agent, doctor};
    use crate::{service::event::EventLine, study::Study};

    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    let generator = || settings.clone().into_generator();
    let own = [
        ("advisories", generator().into_root_schema_for::<advisories::Answer>()),
        ("agent", generator().into_root_schema_for::<agent::Answer>()),
        ("doctor", generator().into_root_schema_for::<doctor::Findings>()),
        ("study", generator().into_root_schema_for::<Study>()),
        ("trace", generator().into_root_schema_for::<Occurrence>()),
        ("watch", generator().into_root_schema_for::<EventLine>()),
    ];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/schemas");
    let wanted =
        BTreeMap::from_iter(output::schemas().into_iter().chain(own).map(|(name, schema)| {
            (
                folder.join(format!("{name}.json")),
                serde_json::to_string_pretty(&schema).unwrap() + "\n",
            )
        }));
    if env::var_os("OBSERVATORY_UPDATE_DOCS").is_some() {
        wanted.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
    }
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let found =
        BTreeMap::from_iter(paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())));
    assert!(found == wanted, "docs/schemas is stale; run this test with OBSERVATORY_UPDATE_DOCS=1");
}
