//! The runtimes that the lab brings along, so that the host need not have them.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    cache,
    debian::{Archives, Suite},
    process::Run,
    workspace::{Metadata, cargo},
};

const LIBKRUN_VERSION: &str = "1.19.7";

/// Unpacked only, so that no daemon is installed on the host.
const DOCKER: [&str; 3] = ["docker.io", "containerd", "libdevmapper1.02.1"];

pub struct Runtimes {
    /// Folders for PATH.
    pub programs: Vec<PathBuf>,
    /// Folders of shared libraries.
    pub libraries: Vec<PathBuf>,
}

impl Runtimes {
    pub fn fetch(archives: &mut Archives) -> Result<Self> {
        let runsc = package("runsc", Suite::Backports, archives)?;
        let firmware = package("libkrunfw5", Suite::Sid, archives)?;
        let libkrun = cache::entry(&format!("libkrun-{LIBKRUN_VERSION}"), build_libkrun)?;
        let docker = cache::entry("docker", |root| {
            let archive = archives.of(Suite::Bookworm)?;
            DOCKER.iter().try_for_each(|package| archive.unpack(package, root))
        })?;
        Ok(Self {
            programs: vec![runsc.join("usr/bin"), docker.join("usr/bin"), docker.join("usr/sbin")],
            libraries: vec![
                libkrun,
                firmware.join("usr/lib/x86_64-linux-gnu"),
                docker.join("lib/x86_64-linux-gnu"),
            ],
        })
    }
}

/// The folder that holds a package's files.
pub fn package(name: &str, suite: Suite, archives: &mut Archives) -> Result<PathBuf> {
    cache::entry(name, |root| archives.of(suite)?.unpack(name, root))
}

fn build_libkrun(into: &Path) -> Result<()> {
    let work = cache::scratch()?;
    let manifest = download_libkrun(work.path())?;
    // A release build, since debug assertions make syscalls of their own. Left unoptimised, since
    // that builds several times sooner and makes the same calls.
    cargo()
        .args(["build", "--quiet", "--locked", "--release", "--manifest-path"])
        .arg(manifest)
        .args(["--config", "profile.release.opt-level=0", "--target-dir"])
        .arg(work.path())
        .env("RUSTFLAGS", "--cap-lints=allow")
        .run()?;
    // libkrun has no version call: its file name is all that tells.
    let file = format!("libkrun.so.{LIBKRUN_VERSION}");
    fs::copy(work.path().join("release/libkrun.so"), into.join(&file))?;
    Ok(symlink(file, into.join("libkrun.so.1"))?)
}

/// Has cargo download the crate, as the dependency of an empty one. Returns its manifest.
fn download_libkrun(folder: &Path) -> Result<PathBuf> {
    let contents = format!(
        r#"
        package = {{ name = "download", edition = "2024" }}
        lib.path = "lib.rs"
        dependencies.libkrun = "={LIBKRUN_VERSION}"
        [workspace]
        "#
    );
    fs::write(folder.join("Cargo.toml"), contents)?;
    Ok(Metadata::of(folder)?.package("libkrun")?.manifest_path.clone())
}
