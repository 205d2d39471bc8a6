//! Whether this host lets us observe, and if not, one sentence that says why and what to do.

use std::{error::Error, fs, io, os::unix::fs::MetadataExt};

use anyhow::{Result, anyhow, bail};
use observatory_core::model::{Arch, Host, kernel_version, text::Text};

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const OLDEST_KERNEL: Release = (6, 1);
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON_AND_BPF: u64 = 0b11 << 38;

/// The major and minor number of a kernel.
pub(super) type Release = (u32, u32);

pub fn describe() -> Host {
    let lsms = fs::read_to_string("/sys/kernel/security/lsm").ok();
    Host {
        kernel: release().into(),
        arch: Arch::X86_64,
        lsms: lsms.map(|list| list.trim().split(',').map(Text::from).collect()),
    }
}

fn release() -> String {
    nix::sys::utsname::uname()
        .map(|name| name.release().to_string_lossy().into_owned())
        .unwrap_or_default()
}

pub(super) fn release_numbers() -> Release {
    kernel_version(&release()).unwrap_or_default()
}

/// What `uname -v` prints.
pub(super) fn build_version() -> String {
    nix::sys::utsname::uname()
        .map(|name| name.version().to_string_lossy().into_owned())
        .unwrap_or_default()
}

/// Whether a program on a raw tracepoint can be preempted, if the kernel preempts at all.
pub(super) fn preempts_raw_tracepoints() -> bool {
    release_numbers() >= (7, 0)
}

/// Whether programs can still make calls through the legacy vsyscall page.
pub(super) fn has_vsyscall_page() -> bool {
    fs::read("/proc/self/maps").is_ok_and(|maps| maps.ends_with(b"[vsyscall]\n"))
}

/// The inode of one of this thread's namespaces, by its name under /proc.
pub fn namespace(name: &str) -> Option<u32> {
    fs::metadata(format!("/proc/thread-self/ns/{name}")).ok()?.ino().try_into().ok()
}

/// Checks what can be known without loading anything, and returns the kernel's BTF.
pub fn check() -> Result<Vec<u8>> {
    check_release(&release())?;
    let status = fs::read_to_string("/proc/thread-self/status")
        .map_err(|error| anyhow!("cannot read /proc ({error}); mount it, and run again"))?;
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let has = |wanted| effective.unwrap_or(0) & wanted == wanted;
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
    if kernel_version(release).unwrap_or_default() < OLDEST_KERNEL {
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

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    message: String,
    /// It is the kernel's policy, not a fault of the program.
    pub is_forbidden: bool,
}

/// Words a failed BPF operation. The verifier's log, which can run to megabytes, goes to `-vv`.
pub fn refused(what: &str, error: &(dyn Error + 'static)) -> anyhow::Error {
    log::debug!("{what}: {error}");
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let errno = cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
    let fix = match errno {
        Some(libc::EPERM) => {
            "a container, a user namespace or the kernel's policy forbids it; run as root on the host itself"
        }
        Some(libc::ENOMEM) => "free some memory, or raise this cgroup's limit",
        Some(libc::EMFILE) => "raise the limit on open files",
        _ => "run with -vv for the kernel's reasons, and report them with `uname -r`",
    };
    let message =
        format!("cannot {what} ({}): {fix}", cause.to_string().lines().next().unwrap_or_default());
    Refused { message, is_forbidden: errno == Some(libc::EPERM) }.into()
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
