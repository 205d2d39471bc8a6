//! The config.json of a bundle.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nix::sys::stat::{major, minor};
use observatory_common::protocol::Program;
use observatory_core::analysis::seccomp::Profile as SeccompProfile;
use serde_json::{Value, json};

use super::{Bundle, cgroups, profile::Confines};
use crate::run::{
    root_path::HOST_NAME,
    runtime::{AGENT_PATH, GUEST_ENVIRONMENT, Plan, RunDir, program, run_dir::SCRATCH_PATH, user},
    scenario::{Mount, Network, Profile},
};

pub(crate) fn build(plan: &Plan, run_dir: &RunDir) -> Result<Value> {
    let Plan { settings, scenario, .. } = plan;
    let (confines, bundle) = (Confines::of(&settings.profile, &scenario.process)?, plan.bundle()?);
    let mut spec = bundle.as_ref().map_or_else(|| usual(plan, &confines), Bundle::spec);
    spec["root"]["path"] = json!(run_dir.root(scenario, plan.own_process().is_none())?);
    spec["linux"]["cgroupsPath"] = cgroups::path(run_dir.name())?.into();
    if let Some(seccomp) = seccomp(plan)? {
        spec["linux"]["seccomp"] = serde_json::to_value(seccomp)?;
    }

    let mut mounts = spec["mounts"].as_array().cloned().unwrap_or_default();
    let resolver = settings.network.resolver_file();
    let resolver =
        resolver.map(|source| Mount { source, target: "/etc/resolv.conf".into(), writable: false });
    for mount in resolver.iter().chain(&settings.mounts) {
        mounts.push(bind(mount, run_dir)?);
    }
    if spec["root"]["readonly"] == true && plan.own_process().is_none() {
        mounts.push(json!({"destination": SCRATCH_PATH, "type": "tmpfs", "source": "tmpfs", "options": ["mode=1777"]}));
    }
    spec["mounts"] = mounts.into();
    if let Some(namespaces) =
        spec["linux"]["namespaces"].as_array_mut().filter(|_| settings.network != Network::None)
    {
        namespaces.retain(|it| it["type"] != "network");
        if let Network::Namespace(path) = &settings.network {
            namespaces.push(json!({"type": "network", "path": path}));
        }
    }

    let process = &mut spec["process"];
    if let Some(user) = user::identity(plan)? {
        process["user"] = json!({"uid": user.uid, "gid": user.gid, "additionalGids": user.groups});
    }
    if bundle.is_none() || scenario.process.changes_capabilities() {
        // As under Docker, another user holds none, but a setuid program may still gain them.
        let held = if process["user"]["uid"] == 0 { confines.capabilities.as_slice() } else { &[] };
        process["capabilities"] =
            json!({"bounding": confines.capabilities, "permitted": held, "effective": held});
    }
    process["noNewPrivileges"] =
        settings.no_new_privileges.unwrap_or(confines.no_new_privileges).into();
    let own =
        plan.own_process().map(|(_, words)| program::program(plan, words)).transpose()?.flatten();
    (process["args"], process["cwd"], process["env"]) = match own {
        Some(Program { words, folder, env, .. }) => (
            json!(words),
            json!(folder),
            env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        ),
        None => (json!([AGENT_PATH, "serve"]), json!(SCRATCH_PATH), json!(GUEST_ENVIRONMENT)),
    };
    Ok(spec)
}

/// A container as Docker would confine it.
fn usual(plan: &Plan, confines: &Confines) -> Value {
    let privileged = plan.settings.profile == Profile::Privileged;
    let mut spec = json!({
        "ociVersion": "1.0.2",
        "hostname": HOST_NAME,
        "mounts": usual_mounts(privileged),
        "process": {"user": {"uid": 0, "gid": 0}},
        "linux": {
            "namespaces": (["pid", "ipc", "uts", "mount", "network"].map(|kind| json!({"type": kind}))),
            "resources": {"devices": [{"allow": privileged, "access": "rwm"}]},
            "maskedPaths": confines.masked_paths,
            "readonlyPaths": confines.readonly_paths,
        },
    });
    if plan.scenario.image.is_some() && plan.settings.network == Network::None {
        // Any user may bind any port of the container's own network.
        spec["linux"]["sysctl"] = json!({"net.ipv4.ip_unprivileged_port_start": "0"});
    }
    if privileged {
        spec["linux"]["devices"] = host_devices().into();
    }
    spec
}

/// The seccomp profile as the runtime gets it.
pub(crate) fn seccomp(plan: &Plan) -> Result<Option<SeccompProfile>> {
    let mut seccomp = Confines::of(&plan.settings.profile, &plan.scenario.process)?.seccomp;
    if let Some(profile) = seccomp.as_mut().filter(|_| plan.settings.log_refusals) {
        profile.log_refusals();
    }
    Ok(seccomp)
}

fn usual_mounts(privileged: bool) -> Vec<Value> {
    let sysfs = if privileged { "nosuid,noexec,nodev,rw" } else { "nosuid,noexec,nodev,ro" };
    let mounts = [
        ("/proc", "proc", "nosuid,noexec,nodev"),
        ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
        ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k"),
        ("/sys", "sysfs", sysfs),
    ];
    let mount = |(target, kind, options): (&str, &str, &str)| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": target, "type": kind, "source": kind, "options": options})
    };
    mounts.map(mount).into()
}

fn bind(mount @ Mount { target, writable, .. }: &Mount, run_dir: &RunDir) -> Result<Value> {
    ensure!(target.is_absolute(), "the mount target {} must start with /", target.display());
    let access = if *writable { "rw" } else { "ro" };
    let (source, options) = (run_dir.source_of(mount)?, ["rbind", access, "nosuid", "nodev"]);
    Ok(json!({"destination": target, "type": "bind", "source": source, "options": options}))
}

/// The host's disks and the nodes that the probes look for. Docker would add every other too.
fn host_devices() -> Vec<Value> {
    let disks = fs::read_dir("/dev").into_iter().flatten().flatten();
    let disks = disks.filter(|node| node.file_type().is_ok_and(|kind| kind.is_block_device()));
    let others = ["/dev/kvm", "/dev/fuse", "/dev/net/tun", "/dev/kmsg"].map(PathBuf::from);
    disks.map(|disk| disk.path()).chain(others).filter_map(|path| device(&path)).collect()
}

fn device(path: &Path) -> Option<Value> {
    let node = fs::metadata(path).ok()?;
    Some(json!({
        "path": path.to_str()?,
        "type": if node.file_type().is_block_device() { "b" } else { "c" },
        "major": major(node.rdev()),
        "minor": minor(node.rdev()),
        "fileMode": node.mode() & 0o777,
    }))
}
