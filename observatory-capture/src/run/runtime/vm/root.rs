//! The folder that becomes a microVM's root, with the scenario's tasks and mounts in place.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::mount::{MsFlags, mount};
use observatory_common::protocol::STORED_TASKS_PATH;

use super::PATIENCE;
use crate::run::{
    runtime::{Plan, RunDir, task},
    scenario::Mount,
};

const NONE: Option<&str> = None;

pub(crate) fn build(plan: &Plan, run_dir: &RunDir) -> Result<PathBuf> {
    let root = run_dir.root(&plan.scenario, true)?;
    store_tasks(plan, &root).context("cannot write the steps into the guest's root")?;
    for shared @ Mount { source, target, .. } in &plan.settings.mounts {
        bind(&run_dir.source_of(shared)?, &root, target).with_context(|| {
            format!("cannot mount {} at {} in the guest", source.display(), target.display())
        })?;
    }
    Ok(root)
}

/// Only root may read the file, since it holds the commands' environment.
fn store_tasks(plan: &Plan, root: &Path) -> Result<()> {
    let tasks = serde_json::to_vec(&task::of_steps(plan, plan.timeout_or(PATIENCE))?)?;
    let path = inside(root, STORED_TASKS_PATH.as_ref())?;
    // The user's root may have a file of this name.
    let _ = fs::remove_file(&path);
    Ok(File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(&tasks)?)
}

fn bind(source: &Path, root: &Path, target: &Path) -> Result<()> {
    let target = inside(root, target)?;
    if source.metadata()?.is_dir() {
        fs::create_dir_all(&target)?;
    } else if !target.exists() {
        fs::create_dir_all(target.parent().unwrap_or(root))?;
        File::create_new(&target)?;
    }
    Ok(mount(Some(source), &target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

/// The host's path for a guest's. A symlink in the user's root would lead to the host's files.
fn inside(root: &Path, target: &Path) -> Result<PathBuf> {
    ensure!(target.is_absolute(), "the target must start with /");
    let mut path = root.to_owned();
    for component in target.components().skip(1) {
        let Component::Normal(name) = component else { bail!("the target must not hold `..`") };
        path.push(name);
        ensure!(!path.is_symlink(), "{} is a symlink; name the real path", name.display());
    }
    ensure!(path != root, "the target must be below /");
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_target_cannot_leave_the_root() {
        let root = tempfile::tempdir().unwrap();
        symlink("/", root.path().join("out")).unwrap();
        let resolve = |target: &str| inside(root.path(), target.as_ref());
        assert_eq!(resolve("/data/./set").unwrap(), root.path().join("data/set"));
        for target in ["/out/etc", "/../etc", "/data/../../etc", "data", "/"] {
            assert!(resolve(target).is_err(), "{target}");
        }
    }
}
