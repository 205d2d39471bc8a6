//! The config.json of a bundle.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nix::sys::stat::{major, minor};
use observatory_core::analysis::seccomp::Profile as SeccompProfile;
use serde_json::{Value, json};

use super::{cgroups, profile::Confines};
use crate::run::{
    root_path::HOST_NAME,
    runtime::{AGENT_PATH, GUEST_ENVIRONMENT, Plan, RunDir, run_dir::SCRATCH_PATH, user},
    scenario::{Mount, Network, Profile},
};

pub(crate) fn build(plan: &Plan, run_dir: &RunDir) -> Result<Value> {
    let settings = &plan.settings;
    let confines = Confines::of(&settings.profile, &plan.scenario.process)?;
    let user = user::identity(plan)?.unwrap_or_default();
    // As under Docker, another user holds none, but a setuid program may still gain them.
    let held = if user.uid == 0 { confines.capabilities.as_slice() } else { &[] };
    let privileged = settings.profile == Profile::Privileged;
    let mut mounts = usual_mounts(privileged);
    let resolver = settings.network.resolver_file();
    let resolver =
        resolver.map(|source| Mount { source, target: "/etc/resolv.conf".into(), writable: false });
    for mount in resolver.iter().chain(&settings.mounts) {
        mounts.push(bind(mount, run_dir)?);
    }
    let mut namespaces =
        Vec::from(["pid", "ipc", "uts", "mount"].map(|kind| json!({"type": kind})));
    match &settings.network {
        Network::None => namespaces.push(json!({"type": "network"})),
        Network::Host => {}
        Network::Namespace(path) => namespaces.push(json!({"type": "network", "path": path})),
    }
    let mut spec = json!({
        "ociVersion": "1.0.2",
        "hostname": HOST_NAME,
        "root": {"path": run_dir.root(&plan.scenario)?},
        "mounts": mounts,
        "process": {
            "args": [AGENT_PATH, "serve"],
            "cwd": SCRATCH_PATH,
            "env": GUEST_ENVIRONMENT,
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
            "capabilities": {
                "bounding": confines.capabilities,
                "permitted": held,
                "effective": held,
            },
            "noNewPrivileges": settings.no_new_privileges.unwrap_or(confines.no_new_privileges),
        },
        "linux": {
            "namespaces": namespaces,
            "cgroupsPath": cgroups::path(run_dir.name())?,
            "resources": {"devices": [{"allow": privileged, "access": "rwm"}]},
            "maskedPaths": confines.masked_paths,
            "readonlyPaths": confines.readonly_paths,
        },
    });
    if let Some(seccomp) = seccomp(plan)? {
        spec["linux"]["seccomp"] = serde_json::to_value(seccomp)?;
    }
    if plan.scenario.image.is_some() && settings.network == Network::None {
        // As under Docker, any user may bind any port of the container's own network.
        spec["linux"]["sysctl"] = json!({"net.ipv4.ip_unprivileged_port_start": "0"});
    }
    if privileged {
        spec["linux"]["devices"] = host_devices().into();
    }
    Ok(spec)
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
