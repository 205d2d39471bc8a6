//! Works out how the agent is to start a scenario's commands.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use observatory_common::protocol::Program;

use super::{GUEST_ENVIRONMENT, Plan, user};
use crate::run::{
    root_path::{HOST_NAME, resolve},
    scenario::ProcessSettings,
};

/// `None` for a command with no settings, which inherits all from the agent.
pub(crate) fn program(plan: &Plan, words: &[String]) -> Result<Option<Program>> {
    let (process, is_job) = (&plan.scenario.process, plan.scenario.is_job());
    if !is_job && *process == ProcessSettings::default() {
        return Ok(None);
    }
    let root = plan.scenario.rootfs.as_deref();
    let (_, home) = user::look_up(root, process.user.as_deref().unwrap_or("0"))?;
    let usual = GUEST_ENVIRONMENT.map(String::from).into_iter();
    let usual = usual.chain([format!("HOSTNAME={HOST_NAME}")]);
    let variables = usual.chain(home.map(|home| format!("HOME={home}"))).chain(process.env.clone());
    let env = variables.filter_map(|it| it.split_once('=').map(|(k, v)| (k.into(), v.into())));
    let mut program = Program {
        path: words.first().cloned().unwrap_or_default(),
        words: words.to_vec(),
        env: env.collect(),
        folder: process.workdir.clone().unwrap_or("/".into()),
        user: None,
        capabilities: None,
        has_input: process.input.is_some(),
        relays_output: is_job,
    };
    ensure!(program.folder.starts_with('/'), "the folder {} must start with /", program.folder);
    // A container's runtime has given it to the agent itself.
    if plan.runtime.is_microvm() {
        program.user = user::identity(plan)?;
    }
    // A scenario's earlier step may yet make its program, so only a job's is looked for.
    if let Some(root) = root.filter(|_| is_job) {
        program.path = find(plan, root, &program)?;
    }
    Ok(Some(program))
}

/// The program's full path in the guest.
fn find(
    plan: &Plan,
    root: &Path,
    Program { path: name, env, folder, .. }: &Program,
) -> Result<String> {
    let search_path = env.get("PATH").map_or("", String::as_str);
    let folders = if name.contains('/') { "" } else { search_path };
    let candidates = folders.split(':').map(|searched| Path::new(folder).join(searched).join(name));
    let mut is_there = false;
    for candidate in candidates {
        match on_host(plan, root, &candidate).and_then(|path| path.metadata().ok()) {
            Some(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => {
                return Ok(candidate.display().to_string());
            }
            other => is_there |= other.is_some(),
        }
    }
    let place = match &plan.scenario.image {
        Some(image) => format!("the image {image}"),
        None => format!("the root {}", root.display()),
    };
    match (is_there, name.contains('/')) {
        (true, _) => bail!("`{name}` in {place} is not an executable file"),
        (false, true) => bail!("`{name}` is not in {place}; add it with --mount SRC:DST"),
        (false, false) => bail!("`{name}` is not in {place}, on its PATH ({search_path})"),
    }
}

fn on_host(plan: &Plan, root: &Path, path: &Path) -> Option<PathBuf> {
    let in_root = resolve(root, path).ok()?.path;
    let of_bundle =
        plan.bundle().ok()?.map(|it| Vec::from_iter(it.binds().map(|(_, mount)| mount)));
    for mount in of_bundle.iter().flatten().chain(&plan.settings.mounts).rev() {
        match in_root.strip_prefix(resolve(root, &mount.target).ok()?.path) {
            Ok(rest) if rest.as_os_str().is_empty() => return Some(mount.source.clone()),
            Ok(rest) => return Some(mount.source.join(rest)),
            Err(_) => {}
        }
    }
    Some(in_root)
}
