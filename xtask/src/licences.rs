//! Holds every dependency to a permissive licence, and gathers their notices for a release.

use std::{fmt::Write, fs};

use anyhow::{Result, ensure};
use spdx::{Expression, ParseMode};

use crate::{
    process::Run,
    workspace::{self, Metadata, Package, cargo},
};

const PERMITTED: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

/// Covers build and test dependencies too, so nothing hangs on telling them apart.
pub fn check() -> Result<()> {
    let packages = Metadata::of(workspace::root())?.packages;
    let refused: Vec<String> = packages
        .iter()
        .filter(|package| !package.license.as_deref().is_some_and(is_permitted))
        .map(heading)
        .collect();
    ensure!(refused.is_empty(), "not under a permitted licence: {}", refused.join("; "));
    Ok(())
}

/// Whether the expression can be met with permitted licences alone.
fn is_permitted(expression: &str) -> bool {
    Expression::parse_mode(expression, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|need| need.license.id().is_some_and(|id| PERMITTED.contains(&id.name)))
    })
}

fn heading(Package { name, version, license, .. }: &Package) -> String {
    format!("{name} {version} ({})", license.as_deref().unwrap_or("no licence stated"))
}

/// The licence files of the crates in the binary, its guest agent and its kernel programs.
pub fn notices() -> Result<String> {
    let linked = cargo()
        .args(["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"])
        .args(["-p=observatory", "-p=observatory-guest", "-p=observatory-ebpf"])
        .text()?;
    let is_linked = |Package { name, version, .. }: &&Package| {
        linked.lines().any(|line| line.trim_end_matches(" (*)") == format!("{name} v{version}"))
    };
    let mut notices = String::new();
    for package in Metadata::of(workspace::root())?.packages.iter().filter(is_linked) {
        writeln!(notices, "==== {} ====\n", heading(package))?;
        let folder = fs::read_dir(package.manifest_path.with_file_name(""))?;
        let mut files: Vec<_> = folder.flatten().map(|file| file.path()).collect();
        files.sort();
        for file in files.iter().filter(|file| file.is_file()) {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start)) {
                writeln!(notices, "{}", String::from_utf8_lossy(&fs::read(file)?))?;
            }
        }
    }
    Ok(notices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copyleft_passes_only_as_a_choice() {
        for expression in ["MIT OR GPL-2.0-only", "Unlicense/MIT", "(MIT OR MPL-2.0) AND Zlib"] {
            assert!(is_permitted(expression), "{expression}");
        }
        for expression in ["LGPL-2.1-or-later", "MIT AND GPL-2.0-only", "MPL-2.0", "ask us", ""] {
            assert!(!is_permitted(expression), "{expression}");
        }
    }
}
