//! Holds the manual to the code: its links, the flags in its examples, and docs/flags.md.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use clap::{Arg, Command, CommandFactory};
use observatory::cli::Cli;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![every_link_leads_somewhere, examples_use_real_flags, the_page_of_flags_is_current]
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each Markdown file of the manual, and its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["", "docs", "docs/guides"].map(|it| fs::read_dir(root().join(it)).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let mut title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.retain(|it| it.is_alphanumeric() || "-_".contains(it));
    title
}

fn every_link_leads_somewhere() {
    let (mut checked, mut broken) = (0, Vec::new());
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !(target.exists() && (wanted.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 50 && broken.is_empty(), "of {checked} links, these are broken: {broken:#?}");
}

/// This also covers the examples that the tests of the guides cannot run.
fn examples_use_real_flags() {
    let mut cli = Cli::command();
    cli.build();
    let (mut checked, mut unknown) = (0, Vec::new());
    for (page, text) in pages() {
        for rest in text.replace("\\\n", "").split("observatory ").skip(1) {
            let mut words = rest.split(['\n', '`', '|', '#']).next().unwrap().split_whitespace();
            let Some(mut command) = words.next().and_then(|it| cli.find_subcommand(it)) else {
                continue;
            };
            for word in words.take_while(|&word| word != "--") {
                command = command.find_subcommand(word).unwrap_or(command);
                let Some(flag) = word.strip_prefix("--") else { continue };
                let flag = flag.split('=').next();
                if !command.get_arguments().any(|arg| arg.get_long() == flag) {
                    unknown.push(format!("{}: {} {word}", page.display(), command.get_name()));
                }
                checked += 1;
            }
        }
    }
    assert!(
        checked > 50 && unknown.is_empty(),
        "of {checked} flags, these are wrong: {unknown:#?}"
    );
}

fn the_page_of_flags_is_current() {
    let (path, page) = (root().join("docs/flags.md"), page_of_flags());
    if env::var_os("OBSERVATORY_UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/flags.md is stale; to rewrite it, run \
         `OBSERVATORY_UPDATE_DOCS=1 cargo test --profile ci --test e2e docs::`"
    );
}

/// What `--help` says, with each argument once: under its command, or under all that share it.
fn page_of_flags() -> String {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let commands = visible_commands(&cli, "");
    let users_of = |line: &String| {
        let users = commands.iter().filter(|(_, _, lines)| lines.contains(line));
        Vec::from_iter(users.map(|(name, ..)| format!("`{name}`")))
    };

    let mut page = String::from(
        "# Flags\n\nThis page is [generated](development.md#tests) from `--help`, which also has examples. \
         Flags that several\ncommands take are under [Shared flags](#shared-flags).\n",
    );
    let mut shared = Vec::<(Vec<String>, String)>::new();
    for (name, about, lines) in &commands {
        let mut own = String::new();
        for line in lines {
            let users = users_of(line);
            if users.len() == 1 {
                own += line;
            } else if let Some((_, list)) = shared.iter_mut().find(|(known, _)| *known == users) {
                if !list.contains(line) {
                    *list += line;
                }
            } else {
                shared.push((users, line.clone()));
            }
        }
        page += format!("\n## {name}\n\n{about}.\n\n{own}").trim_end();
        page += "\n";
    }
    page += "\n## Shared flags\n";
    for (users, list) in shared {
        let users =
            if users.len() == commands.len() { "every command".into() } else { users.join(", ") };
        page += &format!("\nFor {users}:\n\n{list}");
    }
    page
}

/// The name and summary of each command, and a line for each of its arguments.
fn visible_commands(parent: &Command, prefix: &str) -> Vec<(String, String, Vec<String>)> {
    let mut found = Vec::new();
    for command in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            found.extend(visible_commands(command, &format!("{name} ")));
        } else {
            let args =
                command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help");
            found.push((
                name,
                command.get_about().unwrap().to_string(),
                args.map(describe).collect(),
            ));
        }
    }
    found
}

fn describe(arg: &Arg) -> String {
    let mut notes = Vec::from_iter(arg.get_help().map(ToString::to_string));
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let values = Vec::from_iter(values.iter().map(|value| value.get_name()));
        if !values.is_empty() && !arg.is_hide_possible_values_set() {
            notes.push(format!("[one of: {}]", values.join(", ")));
        }
        let defaults = arg.get_default_values().iter();
        notes.extend(defaults.map(|value| format!("[default: {}]", value.display())));
        notes.extend(arg.get_env().map(|name| format!("[env: {}]", name.display())));
    }
    let short = arg.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    format!("- `{short}{arg}`: {}\n", notes.join(" "))
}
