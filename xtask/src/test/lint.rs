//! rustfmt, clippy and the dependencies' licences.

use std::{io::Write, process::Command};

use anyhow::{Result, ensure};

use super::{PACKAGES, tally::Check, verdict};
use crate::{
    arch::Arch,
    cross, licences,
    workspace::{self, Metadata, cargo},
};

pub fn run() -> Vec<Check> {
    let clippy_for = |arch, words: &[&str]| {
        let mut clippy = cross::cargo(arch)?;
        quietly(clippy.args(["clippy", "--locked"]).args(words).args(["--", "-D", "warnings"]))
    };
    let clippy = |words: &[&str]| clippy_for(Arch::HOST, words);
    // In the tests' profile, so that build scripts and macros are compiled once for both.
    let all = [&PACKAGES[..], &["--profile=ci", "--all-targets", "--features=targets"]].concat();
    let no_capture = ["--profile=ci", "--package=observatory", "--no-default-features"];
    // This also builds the kernel programs and the agent for Arm.
    let arm = ["--profile=ci", "--package=observatory", "--bin=observatory", "--test=e2e"];
    let ebpf = || {
        // Where observatory-build has compiled the same build scripts and macros.
        let folder = Metadata::of(workspace::root())?.target_directory.join("embedded");
        let folder = format!("--target-dir={}", folder.display());
        let program = ["--package=observatory-ebpf", "--features=program", "--profile=ebpf"];
        clippy(&[&program[..], &["--target=host-tuple", &folder]].concat())
    };
    vec![
        verdict("rustfmt", quietly(cargo().args(["fmt", "--all", "--check"]))),
        verdict("clippy", clippy(&all)),
        verdict("clippy-no-capture", clippy(&no_capture)),
        verdict("clippy-ebpf", ebpf()),
        verdict("clippy-aarch64", clippy_for(Arch::Aarch64, &arm)),
        verdict("licences", licences::check()),
    ]
}

/// Shows what the command printed only if it fails, and in one piece, since tests print meanwhile.
fn quietly(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if !output.status.success() {
        std::io::stderr().write_all(&[output.stdout, output.stderr].concat())?;
    }
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(())
}
