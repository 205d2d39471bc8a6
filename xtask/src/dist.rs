//! `cargo xtask dist`: a tarball and a .deb, each with the man pages and shell completions.

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};

use crate::{
    arch::Arch,
    cross, licences,
    process::{Run, command},
    tools,
    workspace::{self, Metadata},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCUMENTS: [&str; 6] =
    ["README.md", "CHANGELOG.md", "LICENSE-APACHE", "LICENSE-MIT", "docs", "deploy"];
/// Only the .deb installs it, since it names /usr/bin/observatory. It is not enabled.
const UNIT: &str = "observatory.service";
/// Stops the service before its program goes, and has systemd notice the change to its unit.
const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", "systemctl daemon-reload && systemctl try-restart observatory.service"),
    ("prerm", "[ \"$1\" != remove ] || systemctl disable --now observatory.service"),
    ("postrm", "systemctl daemon-reload"),
];

/// What `observatory manual` writes, and where each belongs under `share`.
const MANUAL: [(&str, &str); 4] = [
    ("man", "man/man1"),
    ("completions/observatory.bash", "bash-completion/completions/observatory"),
    ("completions/observatory.fish", "fish/vendor_completions.d/observatory.fish"),
    ("completions/_observatory", "zsh/vendor-completions/_observatory"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The architecture to build for
    #[arg(long, default_value = Arch::HOST.name())]
    arch: Arch,
}

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let Packages { tarball, deb } = build(args.arch)?;
    println!("{}\n{}", tarball.display(), deb.display());
    Ok(ExitCode::SUCCESS)
}

pub fn build(arch: Arch) -> Result<Packages> {
    tools::require(&[("dpkg-deb", "dpkg"), ("readelf", "binutils")])?;
    let binary = cross::build_release(arch)?;
    let output = Metadata::of(workspace::root())?.target_directory.join("dist");
    fs::create_dir_all(&output)?;

    let stage = tempfile::tempdir()?;
    let root = stage.path().join("root");
    install(&binary, &root.join("usr"))?;
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root).run()?;
    Ok(Packages {
        tarball: tarball(&root, arch, &output)?,
        deb: deb(&root, arch, &binary, &output)?,
    })
}

/// Lays out `bin` and `share` under a prefix.
fn install(binary: &Path, prefix: &Path) -> Result<()> {
    let documents = prefix.join("share/doc/observatory");
    fs::create_dir_all(&documents)?;
    fs::create_dir(prefix.join("bin"))?;
    fs::copy(binary, prefix.join("bin/observatory"))?;
    command("cp").arg("-R").args(DOCUMENTS).arg(&documents).current_dir(workspace::root()).run()?;
    fs::write(documents.join("THIRD-PARTY-LICENSES"), licences::notices()?)?;

    let manual = tempfile::tempdir_in(prefix)?;
    // The packaged binary may be one that this machine cannot run.
    command(cross::build_release(Arch::HOST)?).arg("manual").arg(manual.path()).run()?;
    for (made, place) in MANUAL {
        let place = prefix.join("share").join(place);
        fs::create_dir_all(place.with_file_name(""))?;
        fs::rename(manual.path().join(made), place)
            .with_context(|| format!("no {made} was made"))?;
    }
    Ok(())
}

/// Its one folder is a prefix, so it can be unpacked into /usr/local or used where it lies.
fn tarball(root: &Path, arch: Arch, output: &Path) -> Result<PathBuf> {
    let name = format!("observatory-{VERSION}-{}-linux", arch.name());
    let tarball = output.join(format!("{name}.tar.gz"));
    command("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .args(["--transform", &format!("s,^usr,{name},"), "--file"])
        .arg(&tarball)
        .arg("usr")
        .current_dir(root)
        .run()?;
    Ok(tarball)
}

fn deb(root: &Path, arch: Arch, binary: &Path, output: &Path) -> Result<PathBuf> {
    let arch = arch.debian();
    let needs = command("readelf").arg("--version-info").arg(binary).text()?;
    let (major, minor) = newest_glibc(&needs).context("the binary names no version of glibc")?;
    let control = format!(
        "Package: observatory\n\
         Version: {VERSION}\n\
         Architecture: {arch}\n\
         Maintainer: The observatory project\n\
         Section: admin\n\
         Priority: optional\n\
         Depends: libc6 (>= {major}.{minor}), libgcc-s1\n\
         Recommends: runc\n\
         Suggests: runsc, e2fsprogs\n\
         Description: shows what a sandbox lets untrusted code touch in the host kernel\n"
    );
    let folder = root.join("DEBIAN");
    command("mkdir").arg("--mode=755").arg(&folder).run()?;
    fs::write(folder.join("control"), control)?;
    for (name, line) in SCRIPTS {
        let script = format!("#!/bin/sh\n[ -d /run/systemd/system ] || exit 0\n{line} || true\n");
        fs::write(folder.join(name), script)?;
        command("chmod").arg("755").arg(folder.join(name)).run()?;
    }
    command("install")
        .args(["-D", "--mode=644"])
        .arg(workspace::root().join("deploy").join(UNIT))
        .arg(root.join("usr/lib/systemd/system").join(UNIT))
        .run()?;
    let deb = output.join(format!("observatory_{VERSION}_{arch}.deb"));
    command("dpkg-deb").args(["--root-owner-group", "--build"]).args([root, &deb]).run()?;
    Ok(deb)
}

fn newest_glibc(needs: &str) -> Option<(u32, u32)> {
    let version = |word: &str| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    needs.split_whitespace().filter_map(version).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glibc_versions_compare_as_numbers() {
        assert_eq!(newest_glibc("GLIBC_2.9 GLIBC_2.34\nGLIBC_2.2.5 GCC_4.2.0"), Some((2, 34)));
    }
}
