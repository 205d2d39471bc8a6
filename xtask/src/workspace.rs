//! Where the checkout is, and how to build in it.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::{Run, command};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// The cargo that started us, in the checkout, so that the pinned toolchain applies.
pub fn cargo() -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// Builds observatory for release, and returns its path.
pub fn build_release() -> Result<PathBuf> {
    build(&["build", "--release", "--bin", "observatory"], "observatory")
}

/// Runs a cargo command that builds, and returns the executable of the target `name`.
pub fn build(args: &[&str], name: &str) -> Result<PathBuf> {
    let mut own = artifacts(args)?.into_iter().filter(|artifact| artifact.target.name == name);
    let executable = own.find_map(|artifact| artifact.executable);
    executable.with_context(|| format!("cargo built no {name}"))
}

/// Runs a cargo command that builds or checks, and returns all that it made or found up to date.
pub fn artifacts(args: &[&str]) -> Result<Vec<Artifact>> {
    let (subcommand, rest) = args.split_at(1);
    let format = "--message-format=json-render-diagnostics";
    let messages = cargo().arg("--locked").args(subcommand).arg(format).args(rest).text()?;
    Ok(messages.lines().flat_map(serde_json::from_str).collect())
}

#[derive(Deserialize)]
pub struct Artifact {
    pub package_id: String,
    target: Target,
    profile: Profile,
    filenames: Vec<PathBuf>,
    executable: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

impl Artifact {
    /// Its metadata file, if it is a library that was checked and not compiled for a build script.
    pub fn checked_library(&self) -> Option<&PathBuf> {
        let [file] = &self.filenames[..] else { return None };
        let is_library = self.target.kind.iter().any(|kind| kind.ends_with("lib"));
        (is_library && !self.profile.test && file.extension()? == "rmeta").then_some(file)
    }
}

/// What `cargo metadata` says, for this platform.
#[derive(Deserialize)]
pub struct Metadata {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
    resolve: Resolve,
}

#[derive(Deserialize)]
struct Resolve {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    deps: Vec<Dependency>,
}

#[derive(Deserialize)]
pub struct Dependency {
    /// As code names it.
    pub name: String,
    /// The id of its package.
    pub pkg: String,
}

#[derive(Deserialize)]
pub struct Package {
    pub id: String,
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
}

impl Metadata {
    /// Of the workspace or package in `folder`. It downloads the dependencies.
    pub fn of(folder: &Path) -> Result<Self> {
        Self::with_features(folder, "")
    }

    /// As [`Self::of`], with the optional dependencies that these features turn on.
    pub fn with_features(folder: &Path, features: &str) -> Result<Self> {
        let json = cargo()
            .args(["metadata", "--quiet", "--format-version=1", "--filter-platform=host-tuple"])
            .args(["--features", features, "--manifest-path"])
            .arg(folder.join("Cargo.toml"))
            .read()?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn package(&self, name: &str) -> Result<&Package> {
        let found = self.packages.iter().find(|package| package.name == name);
        found.with_context(|| format!("cargo knows no package {name}"))
    }

    /// What a package depends on directly, for its tests too.
    pub fn dependencies(&self, name: &str) -> Result<&[Dependency]> {
        let id = &self.package(name)?.id;
        let node = self.resolve.nodes.iter().find(|node| node.id == *id);
        Ok(&node.with_context(|| format!("cargo did not resolve {name}"))?.deps)
    }
}
