//! Unpacks Debian packages into a folder. apt checks their signatures, with lists and sources of
//! its own: the machine's are neither read nor changed, and nothing is installed.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{
    arch::Arch,
    cache,
    process::{Run, command},
    tools::Tool,
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub const TOOLS: &[Tool] = &[("apt-get", "apt"), (KEYRING, "debian-archive-keyring")];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Suite {
    Bookworm,
    Backports,
    Sid,
    /// Sid, but for the packages of which Debian is trying out a later version.
    Experimental,
}

impl Suite {
    /// The release to take a package from, when it is not simply the newest.
    fn preferred(self) -> &'static str {
        match self {
            Self::Backports => "bookworm-backports",
            Self::Experimental => "experimental",
            Self::Bookworm | Self::Sid => "",
        }
    }

    fn sources(self) -> &'static [&'static str] {
        match self {
            Self::Bookworm => &["debian bookworm", "debian-security bookworm-security"],
            Self::Backports => &["debian bookworm-backports", "debian bookworm"],
            Self::Sid => &["debian sid"],
            Self::Experimental => &["debian experimental", "debian sid"],
        }
    }
}

/// Opens each suite at most once, since its lists take seconds to fetch and to read.
#[derive(Default)]
pub struct Archives(HashMap<(Suite, Arch), Archive>);

impl Archives {
    pub fn of(&mut self, suite: Suite, arch: Arch) -> Result<&Archive> {
        Ok(match self.0.entry((suite, arch)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => slot.insert(Archive::open(suite, arch)?),
        })
    }
}

/// The packages of one suite.
pub struct Archive(TempDir);

impl Archive {
    pub fn open(suite: Suite, arch: Arch) -> Result<Self> {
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
        fs::write(folder.join("apt.conf"), configuration(folder, suite, arch))?;
        archive.apt("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        Ok(archive)
    }

    /// The package that a metapackage stands for: its dependency whose name starts with `prefix`.
    pub fn resolve(&self, metapackage: &str, prefix: &str) -> Result<String> {
        let relations = self.apt("apt-cache").args(["depends", metapackage]).text()?;
        let mut needs = relations.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let found = needs.find(|package| package.starts_with(prefix));
        Ok(found.with_context(|| format!("{metapackage} depends on no {prefix}*"))?.to_owned())
    }

    pub fn unpack(&self, package: &str, into: &Path) -> Result<()> {
        self.apt("apt-get")
            .args(["-qq", "download", package])
            .current_dir(self.downloads())
            .run()?;
        self.extract_downloads(into)
    }

    /// Unpacks every package that they need as well, down to the C library.
    pub fn unpack_with_dependencies(&self, packages: &[&str], into: &Path) -> Result<()> {
        let only_download = ["-qq", "install", "--download-only", "--no-install-recommends"];
        self.apt("apt-get").args(only_download).args(packages).run()?;
        self.extract_downloads(into)
    }

    fn downloads(&self) -> PathBuf {
        self.0.path().join("archives")
    }

    fn extract_downloads(&self, into: &Path) -> Result<()> {
        for file in fs::read_dir(self.downloads())? {
            let file = file?.path();
            if file.extension().is_some_and(|ending| ending == "deb") {
                command("dpkg-deb").arg("--extract").args([&file, into]).run()?;
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = command(program);
        apt.env("LC_ALL", "C").arg("-c").arg(self.0.path().join("apt.conf"));
        apt
    }
}

/// Read after the machine's own settings, so its proxy still applies and its hooks do not.
fn configuration(folder: &Path, suite: Suite, arch: Arch) -> String {
    let (folder, preferred, arch) = (folder.display(), suite.preferred(), arch.debian());
    format!(
        r#"
        #clear APT::Update;
        #clear APT::Architectures;
        #clear Acquire::IndexTargets::deb::DEP-11;
        APT::Architecture "{arch}";
        APT::Default-Release "{preferred}";
        APT::Sandbox::User "root";
        Acquire::Languages "none";
        Acquire::Retries "3";
        Dir::Cache "{folder}";
        Dir::Cache::pkgcache "pkgcache.bin";
        Dir::Cache::srcpkgcache "srcpkgcache.bin";
        Dir::State::lists "{folder}/lists";
        Dir::State::extended_states "{folder}/extended_states";
        Debug::NoLocking "true";
        Dir::State::status "/dev/null";
        Dir::Etc::sourcelist "{folder}/sources.list";
        Dir::Etc::sourceparts "{folder}/empty";
        Dir::Etc::preferences "{folder}/none";
        Dir::Etc::preferencesparts "{folder}/empty";
        "#
    )
}
