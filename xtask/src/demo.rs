//! `cargo xtask demo`: from a fresh clone to the footprints of runc and runsc.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::{process::as_root, tools, workspace};

pub fn run() -> Result<ExitCode> {
    tools::require(&[("runc", "runc"), ("runsc", "runsc")])?;
    // Unoptimised, since that builds in half the time and gives the same footprints.
    let observatory = workspace::build(&["build", "--bin", "observatory"], "observatory")?;
    eprintln!("Running as root: {} run sweep --runtime runc,runsc", observatory.display());
    let status = as_root(observatory).args(["run", "sweep", "--runtime", "runc,runsc"]).status();
    let success = status.context("cannot start sudo; run this as root")?.success();
    Ok(if success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
