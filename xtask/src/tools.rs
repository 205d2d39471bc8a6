//! Installs the system packages that a task needs and this machine lacks.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, as_root, search_path};

/// A program on PATH or an absolute path, and the Debian package that holds it.
pub type Tool = (&'static str, &'static str);

fn is_present(name: &str) -> bool {
    if name.starts_with('/') {
        return Path::new(name).exists();
    }
    which::which_in(name, Some(search_path()), "/").is_ok()
}

pub fn require(tools: &[Tool]) -> Result<()> {
    let missing = tools.iter().filter(|(name, _)| !is_present(name));
    let packages: Vec<&str> = missing.map(|&(_, package)| package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(" ");
    ensure!(is_present("apt-get"), "install these (Debian's names), then try again: {list}");

    eprintln!("Installing with apt: {list}");
    let apt = || {
        let mut apt = as_root("env");
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        apt.args(["-o", "DPkg::Lock::Timeout=120", "-o", "Acquire::Retries=3"]);
        apt
    };
    // One dead third-party source fails the update, though Debian's own lists did arrive.
    if let Err(error) = apt().arg("update").run() {
        eprintln!("warning: {error:#}");
    }
    let installed = apt().args(["install", "--no-install-recommends"]).args(packages).read();
    installed.map(drop).with_context(|| format!("install these, then try again: {list}"))
}
