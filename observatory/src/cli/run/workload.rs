//! The flags that say what runs in the sandbox. `run` and `study` share them.

use std::{env, path::PathBuf};

use anyhow::{Result, bail, ensure};
use observatory_capture::run::{
    image::Image,
    scenario::{Capability, Job, Mount, Scenario},
};
use observatory_support::files::input;

/// Each run keeps a copy in memory.
const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Your workload")]
pub(crate) struct WorkloadArgs {
    /// An OCI layout, a `docker save` archive, or an image that the local Docker or Podman has
    #[arg(long, value_name = "REF", conflicts_with = "rootfs")]
    image: Option<String>,
    /// A folder to use as the guest's root; the guest's writes never reach it. With /, the guest
    /// gets only this host's programs and libraries
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// Confine the guest as this OCI bundle's config.json says, without its hooks. A command runs in its root
    #[arg(long, value_name = "DIR", conflicts_with = "profile")]
    bundle: Option<PathBuf>,
    /// Run as this user of the guest, by name or number
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Set an environment variable; a name alone copies its value from this shell
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<String>,
    /// Start in this folder of the guest
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// Give each command this file as its standard input, in every run; - reads our own
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Let the guest read a file or folder of the host, or with :rw write to it too
    #[arg(long, value_name = "SRC:DST[:rw]")]
    mount: Vec<Mount>,
    /// Run this in place of the image's entry point; '' for none
    #[arg(long, value_name = "PROGRAM", conflicts_with = "scenario")]
    entrypoint: Option<String>,
    /// Give the guest these capabilities too, or ALL
    #[arg(long, value_name = "CAP,…", value_delimiter = ',')]
    cap_add: Vec<Capability>,
    /// Take these capabilities from the guest, or ALL
    #[arg(long, value_name = "CAP,…", value_delimiter = ',')]
    cap_drop: Vec<Capability>,
    /// The command to run [default: the image's own]
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "scenario")]
    command: Vec<String>,
}

fn variable(text: &str) -> Result<String, String> {
    match text.split_once('=') {
        Some(("", _)) => Err("name the variable, as in LANG=C".into()),
        Some(_) => Ok(text.to_owned()),
        None => env::var(text)
            .map(|value| format!("{text}={value}"))
            .map_err(|_| "it is not set here (sudo drops most variables); write NAME=VALUE".into()),
    }
}

impl WorkloadArgs {
    pub(crate) fn has_bundle(&self) -> bool {
        self.bundle.is_some()
    }

    /// The scenario in `file` or the command, with these flags laid over it. With neither, it is
    /// the built-in scenario `otherwise`.
    pub(crate) fn scenario(&self, file: Option<&PathBuf>, otherwise: &str) -> Result<Scenario> {
        let has_root = self.image.is_some() || self.rootfs.is_some();
        let mut scenario = match file {
            Some(file) => Scenario::load(file)?,
            None if has_root || self.bundle.is_some() && !self.command.is_empty() => {
                let words = |program: &String| {
                    Vec::from_iter((!program.is_empty()).then(|| program.clone()))
                };
                let job = Job {
                    entrypoint: self.entrypoint.as_ref().map(words),
                    command: self.command.clone(),
                };
                Scenario::of_job(job)
            }
            None if self.command.is_empty() && self.entrypoint.is_none() => {
                Scenario::load(otherwise)?
            }
            None => bail!(
                "a command needs files to run in: add --image REF, or --rootfs DIR (`--rootfs /` \
                 shows it this host's programs, and discards its writes)"
            ),
        };
        if let Some(root) = &self.rootfs {
            ensure!(root.is_dir(), "--rootfs must be a folder, and {} is not", root.display());
            ensure!(!scenario.steps.is_empty(), "name a command after `--`, as in `-- /bin/ls -l`");
        }
        if has_root {
            (scenario.image, scenario.rootfs) = (self.image.clone(), self.rootfs.clone());
        }
        if let Some(path) = &self.input {
            ensure!(
                scenario.is_job() || scenario.runs_commands(),
                "the scenario {} runs no command; leave out --input",
                scenario.name
            );
            let bytes = input::read_within(input::open(path)?, input::name(path), MAX_INPUT_BYTES)?;
            scenario.process.input = Some(bytes.into());
        }
        let process = &mut scenario.process;
        process.user = self.user.clone().or(process.user.take());
        process.workdir = self.workdir.clone().or(process.workdir.take());
        process.env.extend_from_slice(&self.env);
        process
            .cap_add
            .retain(|added| !self.cap_drop.iter().any(|it| it == added || *it == Capability::All));
        process.cap_add.extend_from_slice(&self.cap_add);
        process.cap_drop.extend_from_slice(&self.cap_drop);
        self.mount.iter().for_each(|mount| scenario.add_mount(mount));
        self.bundle.iter().try_for_each(|folder| scenario.adopt_bundle(folder))?;
        Ok(scenario)
    }
}

/// Unpacks the scenario's image, if it has one. That can take a while, so a terminal is told.
pub(crate) fn unpack(scenario: &mut Scenario) -> Result<Option<Image>> {
    if scenario.image.is_none() {
        return Ok(None);
    }
    let spinner = indicatif::ProgressBar::new_spinner().with_message("unpacking the image");
    spinner.enable_steady_tick(std::time::Duration::from_millis(120));
    let image = Image::unpack_for(scenario);
    spinner.finish_and_clear();
    image
}
