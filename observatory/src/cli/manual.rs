//! `observatory manual`: writes the man pages and shell completions, for a package.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to make the folders `man` and `completions`
    folder: PathBuf,
}

pub(crate) fn run(args: Args, cli: Command) -> Result<ExitCode> {
    let write = || {
        let (man, completions) = (args.folder.join("man"), args.folder.join("completions"));
        fs::create_dir_all(&man)?;
        fs::create_dir_all(&completions)?;
        clap_mangen::generate_to(cli.clone().disable_help_subcommand(true), man)?;
        [Shell::Bash, Shell::Fish, Shell::Zsh].into_iter().try_for_each(|shell| {
            clap_complete::generate_to(shell, &mut cli.clone(), "observatory", &completions)
                .map(drop)
        })
    };
    write().with_context(|| format!("cannot write to {}", args.folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
