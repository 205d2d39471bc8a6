//! Downloads and builds that outlive `cargo clean` and that all checkouts share.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub fn root() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = base.context("set HOME or XDG_CACHE_HOME")?.join("observatory-lab");
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    Ok(root.canonicalize()?)
}

/// The folder `name`, which `fill` makes on first use. It appears whole or not at all.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = root()?;
    let entry = root.join(name);
    let lock = File::create(root.join(format!(".{name}.lock")))?;
    lock.lock()?;
    if !entry.exists() {
        eprintln!("Preparing {} (first use only)", entry.display());
        let partial = root.join(format!(".{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir(&partial)?;
        fill(&partial).with_context(|| format!("cannot prepare {name}"))?;
        fs::rename(&partial, &entry)?;
    }
    Ok(entry)
}

/// A folder for work in progress, on the cache's disk.
pub fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix_in(".scratch-", root()?)?)
}
