//! Unpacks Debian packages into a folder. apt checks their signatures, with lists and sources of
//! its own: the machine's are neither read nor changed, and nothing is installed.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    cache,
    process::{Run, command},
    tools::Tool,
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub const TOOLS: &[Tool] = &[("apt-get", "apt"), (KEYRING, "debian-archive-keyring")];

#[derive(Clone, Copy)]
pub enum Suite {
    Bookworm,
    Backports,
    Sid,
}

impl Suite {
    fn sources(self) -> &'static [&'static str] {
        match self {
            Self::Bookworm => &["debian bookworm", "debian-security bookworm-security"],
            Self::Backports => &["debian bookworm-backports"],
            Self::Sid => &["debian sid"],
        }
    }
}

/// The packages of one suite.
pub struct Archive(TempDir);

impl Archive {
    pub fn open(suite: Suite) -> Result<Self> {
        let archive = Self(cache::scratch()?);
        let folder = archive.0.path();
        for name in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(folder.join(name))?;
        }
        let line =
            |source| format!("deb [signed-by={KEYRING}] http://deb.debian.org/{source} main\n");
        fs::write(
            folder.join("sources.list"),
            suite.sources().iter().map(line).collect::<String>(),
        )?;
        fs::write(folder.join("apt.conf"), configuration(folder))?;
        archive.apt("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        Ok(archive)
    }

    /// The package that a metapackage stands for.
    pub fn resolve(&self, metapackage: &str) -> Result<String> {
        let relations = self.apt("apt-cache").args(["depends", metapackage]).text()?;
        let first = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(first.with_context(|| format!("{metapackage} depends on nothing"))?.to_owned())
    }

    pub fn unpack(&self, package: &str, into: &Path) -> Result<()> {
        let download = TempDir::new_in(self.0.path())?;
        self.apt("apt-get").args(["-qq", "download", package]).current_dir(&download).run()?;
        let file = fs::read_dir(&download)?.next().context("apt downloaded nothing")??.path();
        command("dpkg-deb").arg("--extract").arg(file).arg(into).run()
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = command(program);
        apt.env("LC_ALL", "C").arg("-c").arg(self.0.path().join("apt.conf"));
        apt
    }
}

/// Read after the machine's own settings, so its proxy still applies and its hooks do not.
fn configuration(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        r#"
        #clear APT::Update;
        #clear APT::Architectures;
        #clear APT::Default-Release;
        #clear Acquire::IndexTargets::deb::DEP-11;
        APT::Architecture "amd64";
        APT::Sandbox::User "root";
        Acquire::Languages "none";
        Acquire::Retries "3";
        Dir::Cache "{folder}";
        Dir::State::lists "{folder}/lists";
        Dir::State::status "/dev/null";
        Dir::Etc::sourcelist "{folder}/sources.list";
        Dir::Etc::sourceparts "{folder}/empty";
        Dir::Etc::preferences "{folder}/none";
        Dir::Etc::preferencesparts "{folder}/empty";
        "#
    )
}
