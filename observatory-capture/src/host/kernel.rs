//! The running kernel: its version, modules and sysctls, and whether it lets us observe.

use std::{fs, io, path::Path};

use anyhow::{Result, anyhow, bail};
use nix::sys::utsname::uname;
use observatory_core::model::{Host, Text};

use super::process::{self, Status};
use crate::arch::ARCH;

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const OLDEST_KERNEL: Release = (6, 1);
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON_AND_BPF: u64 = 0b11 << 38;

/// The major and minor number of a kernel.
pub(crate) type Release = (u32, u32);

/// The kernel and its security modules, for a recording's header.
pub fn describe_host() -> Host {
    let lsms = fs::read_to_string("/sys/kernel/security/lsm").ok();
    Host {
        kernel: release().into(),
        arch: ARCH,
        lsms: lsms.map(|list| list.trim().split(',').map(Text::from).collect()),
    }
}

/// What `uname -r` prints.
pub(crate) fn release() -> String {
    uname().map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default()
}

pub(crate) fn release_numbers() -> Release {
    Host::kernel_version(&release()).unwrap_or_default()
}

/// What `uname -v` prints.
pub(crate) fn build_version() -> String {
    uname().map(|name| name.version().to_string_lossy().into_owned()).unwrap_or_default()
}

/// Whether a program on a raw tracepoint can be preempted, if the kernel preempts at all.
pub(crate) fn preempts_raw_tracepoints() -> bool {
    release_numbers() >= (7, 0)
}

/// Whether programs can still make calls through the legacy vsyscall page.
pub(crate) fn has_vsyscall_page() -> bool {
    fs::read(process::path("self", "maps")).is_ok_and(|maps| maps.ends_with(b"[vsyscall]\n"))
}

/// The names of the loaded modules. It fails with `NotFound` on a kernel that cannot load any.
pub(crate) fn loaded_modules() -> io::Result<Vec<String>> {
    let list = fs::read_to_string("/proc/modules")?;
    Ok(list.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
}

/// `Some(None)` if this kernel has no such setting, and `None` if it cannot be read.
pub(crate) fn sysctl(name: &str) -> Option<Option<i64>> {
    match fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))) {
        Ok(text) => text.trim().parse().ok().map(Some),
        Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(None),
    }
}

pub(crate) fn has_module_support() -> bool {
    Path::new("/proc/modules").exists()
}

pub(crate) fn can_load_modules() -> bool {
    has_module_support() && sysctl("kernel.modules_disabled") != Some(Some(1))
}

/// Checks what can be known without loading anything, and returns the kernel's BTF.
pub(crate) fn check() -> Result<Vec<u8>> {
    check_release(&release())?;
    let status = Status::read("thread-self")
        .map_err(|error| anyhow!("cannot read /proc ({error}); mount it, and run again"))?;
    let has = |wanted| status.capabilities("CapEff").unwrap_or(0) & wanted == wanted;
    if !has(CAP_SYS_ADMIN) && !has(CAP_PERFMON_AND_BPF) {
        bail!("watching the kernel needs root, or CAP_BPF and CAP_PERFMON; run it with sudo")
    }
    check_lockdown(&fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default())?;
    match fs::read(BTF_PATH) {
        Ok(btf) if !btf.is_empty() => Ok(btf),
        _ => bail!(
            "this kernel shows no BTF at {BTF_PATH}; mount /sys, or boot a kernel built with \
             CONFIG_DEBUG_INFO_BTF=y, as distributions' kernels are"
        ),
    }
}

fn check_release(release: &str) -> Result<()> {
    let (major, minor) = OLDEST_KERNEL;
    if Host::kernel_version(release).unwrap_or_default() < OLDEST_KERNEL {
        bail!("Linux {release} is too old; boot {major}.{minor} or later")
    }
    Ok(())
}

fn check_lockdown(modes: &str) -> Result<()> {
    if modes.contains("[confidentiality]") {
        bail!("kernel lockdown forbids reading kernel memory; boot with lockdown=integrity or none")
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_or_locked_kernel_is_named_with_its_fix() {
        assert!(check_release("6.12.95+deb12-amd64").is_ok() && check_release("7.0-rc1").is_ok());
        let old = check_release("5.15.0-91-generic").unwrap_err().to_string();
        assert_eq!(old, "Linux 5.15.0-91-generic is too old; boot 6.1 or later");
        assert!(check_lockdown("none [integrity] confidentiality").is_ok());
        assert!(check_lockdown("none integrity [confidentiality]").is_err());
    }
}
