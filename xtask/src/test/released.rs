//! Checks that programs written against the released library still compile. The programs are that
//! release's own tests, examples and fuzz targets, taken unchanged from git history.
//!
//! rustc is called directly, on the crates that clippy has just checked. As a package of their own,
//! they would have cargo check the library and build its kernel programs once more.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{
    process::{Run, command},
    workspace::{self, Artifact, Metadata},
};

const RELEASE: &str = "c9298d1";
const FOLDERS: [&str; 4] = ["tests", "observatory/examples", "fuzz", "scenarios"];
const TESTS_AND_EXAMPLES: [&str; 3] = [
    "tests/main.rs",
    "observatory/examples/picture.rs",
    "observatory/examples/bench-helper/main.rs",
];

/// `clippy` is a cargo command that checks every target of the workspace.
pub fn check(clippy: &[&str]) -> Result<()> {
    let sources = tempfile::tempdir()?;
    let sources = sources.path();
    extract(sources)?;
    let metadata = Metadata::with_features(workspace::root(), "observatory-fuzz/targets")?;
    let artifacts = workspace::artifacts(clippy)?;

    let crates = externs(&metadata, &artifacts, "observatory")?;
    for program in TESTS_AND_EXAMPLES {
        rustc(sources, &crates).arg(program).run()?;
    }
    let crates = externs(&metadata, &artifacts, "observatory-fuzz")?;
    let library = ["--crate-type=lib", "--crate-name=observatory_fuzz", "fuzz/src/lib.rs"];
    rustc(sources, &crates).args(library).run()?;
    for target in fs::read_dir(sources.join("fuzz/fuzz_targets"))? {
        let library = "--extern=observatory_fuzz=libobservatory_fuzz.rmeta";
        rustc(sources, &crates).arg(library).arg(target?.path()).run()?;
    }
    Ok(())
}

fn extract(into: &Path) -> Result<()> {
    let git = || {
        let mut git = command("git");
        git.current_dir(workspace::root());
        git
    };
    let found = git().args(["cat-file", "-e", RELEASE]).stderr(Stdio::null()).status();
    ensure!(
        found.is_ok_and(|status| status.success()),
        "this checkout's git history lacks the released commit {RELEASE}, so its programs were not \
         checked; use a full clone, or run `git fetch --unshallow`"
    );
    let archive = into.join("released.tar");
    git().args(["archive", "--output"]).arg(&archive).arg(RELEASE).args(FOLDERS).run()?;
    command("tar").arg("-xf").arg(archive).current_dir(into).run()?;
    // rustup picks the compiler by the current folder.
    fs::copy(workspace::root().join("rust-toolchain.toml"), into.join("rust-toolchain.toml"))?;
    Ok(())
}

fn rustc(sources: &Path, crates: &[OsString]) -> Command {
    let mut rustc = command("rustc");
    rustc.args(["--edition=2024", "--emit=metadata", "--cap-lints=allow"]).args(crates);
    // The tests name these, and are not run.
    rustc.env("CARGO_BIN_EXE_observatory", "").env("CARGO_MANIFEST_DIR", "");
    rustc.current_dir(sources);
    rustc
}

/// The arguments that give rustc the library, and all that `package` depends on today.
fn externs(metadata: &Metadata, artifacts: &[Artifact], package: &str) -> Result<Vec<OsString>> {
    let file_of = |id: &str| {
        let mut own = artifacts.iter().filter(|artifact| artifact.package_id == id);
        own.find_map(Artifact::checked_library).cloned()
    };
    let library = file_of(&metadata.package("observatory")?.id);
    let library: PathBuf = library.context("clippy did not check the library")?;
    let mut arguments = vec![flag("-Ldependency=", &library.with_file_name(""))];
    arguments.push(flag("--extern=observatory=", &library));
    for dependency in metadata.dependencies(package)? {
        let start = format!("--extern={}=", dependency.name);
        arguments.extend(file_of(&dependency.pkg).map(|file| flag(&start, &file)));
    }
    Ok(arguments)
}

fn flag(start: &str, path: &Path) -> OsString {
    OsString::from_iter([start.as_ref(), path.as_os_str()])
}
