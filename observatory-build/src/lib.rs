//! Builds the two things that the `observatory` binary embeds, from its build script.
//!
//! Stable Rust ships no BPF target. So the kernel programs are compiled for the binary's own target as far as
//! LLVM IR, the IR is retargeted, and `bpf-linker` makes the object from it.

mod link;
mod retarget;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// Writes the kernel programs to `$OUT_DIR/programs.o`.
pub fn kernel_programs(workspace: &Path) -> Result<()> {
    let ir = shared_dir()?.join(format!("programs-{}.ll", env::var("TARGET")?));
    let flags = [
        // Optimising for the host would make code that the verifier cannot follow.
        "-Cno-prepopulate-passes",
        "-Crelocation-model=static",
        "-Cforce-unwind-tables=no",
    ];
    let mut cargo = nested_cargo(workspace, "observatory-ebpf", "ebpf", &flags)?;
    cargo
        .args(["--lib", "--crate-type=staticlib", "--features=program", "--"])
        .arg(format!("--emit=llvm-ir={}", ir.display()));
    run(cargo)?;
    let module = retarget::to_bpf(&fs::read_to_string(&ir)?);
    link::link(&module, &out_dir()?.join("programs.o"))
}

/// Writes the guest agent, linked statically so that it runs in an empty root, to `$OUT_DIR/agent`.
pub fn guest_agent(workspace: &Path) -> Result<()> {
    let flags = ["-Ctarget-feature=+crt-static"];
    run(nested_cargo(workspace, "observatory-guest", "guest", &flags)?)?;
    let built = shared_dir()?.join(env::var("TARGET")?);
    fs::copy(built.join("guest/observatory-guest"), out_dir()?.join("agent"))?;
    Ok(())
}

fn out_dir() -> Result<PathBuf> {
    Ok(env::var_os("OUT_DIR").context("not in a build script")?.into())
}

/// The target folder of the nested builds: `target/embedded`. Their results do not depend on the
/// outer build, so every profile, and clippy, shares them.
fn shared_dir() -> Result<PathBuf> {
    let out = out_dir()?;
    // OUT_DIR is below target/PROFILE/build or, in a cross-build, target/TRIPLE/PROFILE/build, unless
    // something other than cargo runs us.
    let build = out.ancestors().take(4).find(|folder| folder.ends_with("build"));
    let triple = env::var("TARGET")?;
    let target =
        build.and_then(|it| it.ancestors().skip(2).find(|folder| !folder.ends_with(&triple)));
    Ok(target.unwrap_or(&out).join("embedded"))
}

fn nested_cargo(workspace: &Path, package: &str, profile: &str, flags: &[&str]) -> Result<Command> {
    for source in [package, "observatory-common"] {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    // A cross-build may have a standard library of its own.
    let outer = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let sysroot = Vec::from_iter(outer.split('\x1f').filter(|flag| flag.starts_with("--sysroot=")));
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(workspace)
        .args(["rustc", "--package", package, "--profile", profile])
        // Naming the target keeps the flags away from build scripts and macros.
        .args(["--target", &env::var("TARGET")?])
        // The outer cargo holds the lock on its own target folder.
        .arg("--target-dir")
        .arg(shared_dir()?)
        .env("CARGO_ENCODED_RUSTFLAGS", [flags, &sysroot].concat().join("\x1f"))
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    Ok(cargo)
}

fn run(mut command: Command) -> Result<()> {
    ensure!(command.status()?.success(), "a nested build failed; its errors are above");
    Ok(())
}
