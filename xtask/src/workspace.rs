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

/// Runs a cargo command that builds, and returns the executable of the target `name`.
pub fn build(args: &[&str], name: &str) -> Result<PathBuf> {
    build_with(cargo().arg("--locked").args(args), name)
}

/// [`build`], for a cargo command that is ready to start.
pub fn build_with(cargo: &mut Command, name: &str) -> Result<PathBuf> {
    let messages = cargo.arg("--message-format=json-render-diagnostics").text()?;
    let artifacts = messages.lines().flat_map(serde_json::from_str::<Artifact>);
    let executable = artifacts.filter(|it| it.target.name == name).find_map(|it| it.executable);
    executable.with_context(|| format!("cargo built no {name}"))
}

#[derive(Deserialize)]
struct Artifact {
    target: Target,
    executable: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

/// What `cargo metadata` says, for this platform.
#[derive(Deserialize)]
pub struct Metadata {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
}

impl Metadata {
    /// Of the workspace or package in `folder`. It downloads the dependencies.
    pub fn of(folder: &Path) -> Result<Self> {
        let json = cargo()
            .args(["metadata", "--quiet", "--format-version=1", "--filter-platform=host-tuple"])
            .arg("--manifest-path")
            .arg(folder.join("Cargo.toml"))
            .read()?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn package(&self, name: &str) -> Result<&Package> {
        let found = self.packages.iter().find(|package| package.name == name);
        found.with_context(|| format!("cargo knows no package {name}"))
    }
}
