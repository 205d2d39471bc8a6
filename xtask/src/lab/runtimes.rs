//! The runtimes that the lab brings along, so that the host need not have them.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    arch::Arch,
    cache, cross,
    debian::{Archives, Suite},
    process::Run,
    workspace::Metadata,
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
    pub fn fetch(arch: Arch, archives: &mut Archives) -> Result<Self> {
        let runsc = package("runsc", Suite::Backports, arch, archives)?;
        let firmware = package("libkrunfw5", Suite::Sid, arch, archives)?;
        let libkrun = arch.cached(&format!("libkrun-{LIBKRUN_VERSION}"));
        let libkrun = cache::entry(&libkrun, |into| build_libkrun(arch, into))?;
        let mut runtimes = Self {
            programs: vec![runsc.join("usr/bin")],
            libraries: vec![libkrun, firmware.join("usr/lib").join(arch.triplet())],
        };
        if arch == Arch::HOST {
            let docker = cache::entry("docker", |root| {
                let archive = archives.of(Suite::Bookworm, arch)?;
                DOCKER.iter().try_for_each(|package| archive.unpack(package, root))
            })?;
            runtimes.programs.extend([docker.join("usr/bin"), docker.join("usr/sbin")]);
            runtimes.libraries.push(docker.join("lib").join(arch.triplet()));
        }
        Ok(runtimes)
    }
}

/// The folder that holds a package's files.
pub fn package(name: &str, suite: Suite, arch: Arch, archives: &mut Archives) -> Result<PathBuf> {
    cache::entry(&arch.cached(name), |root| archives.of(suite, arch)?.unpack(name, root))
}

fn build_libkrun(arch: Arch, into: &Path) -> Result<()> {
    let work = cache::scratch()?;
    let manifest = download_libkrun(work.path())?;
    // A release build, since debug assertions make syscalls of their own. Left unoptimised, since
    // that builds several times sooner and makes the same calls.
    let mut cargo = cross::cargo(arch)?;
    cargo
        .args(["build", "--quiet", "--locked", "--release", "--manifest-path"])
        .arg(manifest)
        .args(["--config", "profile.release.opt-level=0", "--target-dir"])
        .arg(work.path())
        .args(["--config", "target.'cfg(unix)'.rustflags=['--cap-lints=allow']"]);
    let mut built = work.path().to_owned();
    if arch != Arch::HOST {
        // It compiles its guests' init with this.
        cargo.env("CC_LINUX", cross::COMPILER);
        built.push(arch.rust_target());
    }
    cargo.run()?;
    // libkrun has no version call: its file name is all that tells.
    let file = format!("libkrun.so.{LIBKRUN_VERSION}");
    fs::copy(built.join("release/libkrun.so"), into.join(&file))?;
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
