//! Builds for this machine or, on x86, for aarch64.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::Arch,
    cache,
    process::{Run, command},
    tools::{self, Tool},
    workspace,
};

pub const COMPILER: &str = "aarch64-linux-gnu-gcc";
const TOOLS: &[Tool] = &[
    (COMPILER, "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
];

/// [`workspace::cargo`], set up to build for this architecture.
pub fn cargo(arch: Arch) -> Result<Command> {
    let mut cargo = workspace::cargo();
    if arch == Arch::HOST {
        return Ok(cargo);
    }
    ensure!(arch == Arch::Aarch64, "build for {0} on an {0} machine", arch.name());
    tools::require(TOOLS)?;
    let target = arch.rust_target();
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    cargo.env("CARGO_BUILD_TARGET", &target).env(setting("LINKER"), COMPILER);
    if let Some(sysroot) = sysroot(&target)? {
        cargo.env(setting("RUSTFLAGS"), format!("--sysroot={}", sysroot.display()));
    }
    Ok(cargo)
}

/// Builds observatory for release, and returns its path.
pub fn build_release(arch: Arch) -> Result<PathBuf> {
    let words = ["build", "--locked", "--release", "--bin", "observatory"];
    workspace::build_with(cargo(arch)?.args(words), "observatory")
}

/// A folder with Rust's standard library for the target, or `None` if rustup provides that.
fn sysroot(target: &str) -> Result<Option<PathBuf>> {
    let in_checkout = |program: &str| {
        let mut command = command(program);
        command.current_dir(workspace::root());
        command
    };
    let version = in_checkout("rustc").arg("--version").text()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let name = format!("rust-std-{version}-{target}");
    let mut add = in_checkout("rustup");
    add.args(["target", "add", target]).stdout(Stdio::null()).stderr(Stdio::null());
    if !cache::root()?.join(&name).exists() && add.status().is_ok_and(|it| it.success()) {
        return Ok(None);
    }
    let built = cache::entry(&name, |sysroot| build_std(version, target, sysroot));
    built
        .map(Some)
        .with_context(|| format!("`rustup target add {target}` failed too; run it to see why"))
}

/// For a machine from which rustup's downloads are out of reach. conda-forge has the library's source.
fn build_std(version: &str, target: &str, sysroot: &Path) -> Result<()> {
    let work = cache::scratch()?;
    let source = work.path().join("source");
    command("micromamba")
        .args(["create", "--yes", "--quiet", "--no-deps", "--channel=conda-forge", "--prefix"])
        .arg(&source)
        .arg(format!("rust-src={version}"))
        .run()?;
    let manifest =
        "package = { name = 'empty', edition = '2024' }\nlib.path = 'lib.rs'\n[workspace]";
    fs::write(work.path().join("Cargo.toml"), manifest)?;
    fs::write(work.path().join("lib.rs"), "")?;
    // Both variables are unstable, so they are used only here, and with a pinned toolchain.
    workspace::cargo()
        .args(["build", "--quiet", "--release", "-Zbuild-std=std,panic_abort,panic_unwind,test"])
        .args(["--target", target, "--manifest-path"])
        .arg(work.path().join("Cargo.toml"))
        .arg("--target-dir")
        .arg(work.path())
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source.join("lib/rustlib/src/rust/library"))
        .run()?;
    let libraries = sysroot.join("lib/rustlib").join(target).join("lib");
    fs::create_dir_all(&libraries)?;
    for file in fs::read_dir(work.path().join(target).join("release/deps"))? {
        let file = file?;
        if file.path().extension().is_some_and(|ending| ending == "rlib" || ending == "rmeta") {
            fs::rename(file.path(), libraries.join(file.file_name()))?;
        }
    }
    Ok(())
}
