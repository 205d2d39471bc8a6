//! Adds one layer to a sandbox, the way an operator would.
//!
//! A container gets it in its OCI configuration. A VMM gets it around its process, and so does
//! runsc where the configuration would speak only of the guest inside the Sentry.

use std::{
    ffi::{CStr, CString},
    fs, io,
    os::unix::process::CommandExt,
    process::Command,
};

use anyhow::Result;
use nix::{
    fcntl::{OFlag, open},
    sched::{CloneFlags, unshare},
    sys::{prctl, stat::Mode},
    unistd::write,
};
use rustix::{
    io::Errno,
    thread::{CapabilitySet, remove_capability_from_bounding_set},
};
use serde_json::{Value, json};

use super::{Layer, apparmor, pids, seccomp};
use crate::{
    host::{cgroup, kernel, process},
    run::{runtime::RunDir, scenario::Runtime},
};

/// Root in the container is this user on the host, as under Docker's `userns-remap`.
const FIRST_HOST_ID: u32 = 100_000;
const SELINUX: &str = "/sys/fs/selinux";

/// What this host lacks for a trial of the layer, if anything.
pub fn host_lacks(layer: Layer, runtime: Runtime) -> Option<&'static str> {
    let reads = |path: &str, value| fs::read_to_string(path).is_ok_and(|text| text.trim() == value);
    match layer {
        Layer::AppArmor if !reads("/sys/module/apparmor/parameters/enabled", "Y") => {
            Some("this host does not run AppArmor")
        }
        Layer::AppArmor => {
            apparmor::parser().is_none().then_some("apparmor_parser is not installed")
        }
        Layer::SeLinux if !reads(&format!("{SELINUX}/enforce"), "1") => {
            Some("this host does not enforce SELinux")
        }
        // The kernel refuses the write if its policy has no such label.
        Layer::SeLinux => fs::write(format!("{SELINUX}/context"), selinux_label(runtime))
            .is_err()
            .then_some("the host's SELinux policy has no domain for it, and we load none"),
        Layer::UserNamespace => {
            let has_none = kernel::sysctl("user.max_user_namespaces") == Some(Some(0));
            (has_none || process::namespace("self", "user").is_none())
                .then_some("this host allows no user namespaces")
        }
        Layer::PidsMax => {
            cgroup::root_with("pids").is_none().then_some("no cgroup hierarchy limits pids")
        }
        Layer::Seccomp | Layer::Capabilities | Layer::NoNewPrivs => None,
    }
}

fn selinux_label(runtime: Runtime) -> &'static str {
    if runtime.is_microvm() {
        "system_u:system_r:svirt_t:s0:c1,c2"
    } else {
        "system_u:system_r:container_t:s0:c1,c2"
    }
}

/// One layer to add to one runtime. What it loads or creates is listed in the run's ledger, and so is
/// removed when the run ends.
#[derive(Clone, Copy)]
pub struct Trial {
    pub layer: Layer,
    pub runtime: Runtime,
}

impl Trial {
    fn goes_around_the_process(self) -> bool {
        let sentry_ignores = matches!(self.layer, Layer::AppArmor | Layer::SeLinux);
        self.runtime.is_microvm() || (self.runtime == Runtime::Runsc && sentry_ignores)
    }

    pub fn edit_spec(self, spec: &mut Value, run_dir: &RunDir) -> Result<()> {
        if self.goes_around_the_process() {
            return Ok(());
        }
        match self.layer {
            Layer::Seccomp => spec["linux"]["seccomp"] = seccomp::oci(),
            Layer::AppArmor => {
                spec["process"]["apparmorProfile"] = apparmor::load(run_dir, self.runtime)?.into();
            }
            Layer::SeLinux => spec["process"]["selinuxLabel"] = selinux_label(self.runtime).into(),
            Layer::UserNamespace => {
                let linux = &mut spec["linux"];
                let ids = json!([{"containerID": 0, "hostID": FIRST_HOST_ID, "size": 65_536}]);
                (linux["uidMappings"], linux["gidMappings"]) = (ids.clone(), ids);
                if let Some(namespaces) = linux["namespaces"].as_array_mut() {
                    namespaces.push(json!({"type": "user"}));
                }
                // The runtime makes its mount points as the container's root.
                if let Some(root) = spec["root"]["path"].as_str() {
                    std::os::unix::fs::chown(root, Some(FIRST_HOST_ID), Some(FIRST_HOST_ID))?;
                }
            }
            Layer::Capabilities => {
                let none = json!({"bounding": [], "permitted": [], "effective": []});
                spec["process"]["capabilities"] = none;
            }
            Layer::NoNewPrivs => spec["process"]["noNewPrivileges"] = true.into(),
            Layer::PidsMax => spec["linux"]["resources"]["pids"] = json!({"limit": pids::LIMIT}),
        }
        Ok(())
    }

    pub fn wrap(self, command: &mut Command, run_dir: &RunDir) -> Result<()> {
        if !self.goes_around_the_process() {
            return Ok(());
        }
        let writes = |path: CString, text: String| move || write_file(&path, text.as_bytes());
        let label_at_exec = |text| writes(c"/proc/thread-self/attr/exec".into(), text);
        let enter: Box<dyn FnMut() -> io::Result<()> + Send + Sync> = match self.layer {
            Layer::Seccomp => {
                let program = seccomp::program();
                Box::new(move || crate::host::seccomp::install(&program))
            }
            Layer::AppArmor => {
                Box::new(label_at_exec(format!("exec {}", apparmor::load(run_dir, self.runtime)?)))
            }
            Layer::SeLinux => Box::new(label_at_exec(selinux_label(self.runtime).into())),
            Layer::UserNamespace => Box::new(enter_user_namespace),
            Layer::Capabilities => Box::new(drop_capabilities),
            Layer::NoNewPrivs => Box::new(|| Ok(prctl::set_no_new_privs()?)),
            Layer::PidsMax => Box::new(writes(pids::create(run_dir)?, "0".into())),
        };
        // SAFETY: each of these only makes syscalls, on data that was allocated before the fork.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

fn write_file(path: &CStr, bytes: &[u8]) -> io::Result<()> {
    write(open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?, bytes)?;
    Ok(())
}

/// As `unshare --map-root-user`: the same user, whose capabilities no longer count on the host.
fn enter_user_namespace() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWUSER)?;
    write_file(c"/proc/self/setgroups", b"deny")?;
    write_file(c"/proc/self/uid_map", b"0 0 1")?;
    write_file(c"/proc/self/gid_map", b"0 0 1")
}

/// At an exec, root gets its bounding set.
fn drop_capabilities() -> io::Result<()> {
    for number in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(Errno::INVAL) => break,
            other => other?,
        };
    }
    Ok(())
}
