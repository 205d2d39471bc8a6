//! Whether this kernel preempts BPF programs, and so how ours must be attached.
//!
//! While a preempted program waits, the kernel skips it for every other task on its CPU. That
//! happens to fexit programs on any kernel that preempts, and to raw tracepoints since Linux 7.0.

use std::{
    env,
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

use anyhow::{Context, Result};
use observatory_core::model::AttachMode;

use crate::host::{
    kernel::{self, Release},
    mounts, process,
    tracefs::Tracefs,
};

const VARIABLE: &str = "OBSERVATORY_ATTACH";
/// Before this, a lookup in task storage could fail, and that looks like a task we do not follow.
const HAS_RELIABLE_TASK_STORAGE: Release = (6, 2);

const NO_TRACEFS: &str = "this kernel may preempt our programs, and attaching them safely needs \
    tracefs; run as root, or make /sys/kernel/tracing readable. Whatever is lost will be a gap";
const REAL_TIME: &str = "this is a PREEMPT_RT kernel, which can preempt our programs however they \
    are attached, so counts may not be exact. Whatever is lost will be a gap";

/// What the kernel was built to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Build {
    NeverPreempts,
    /// The mode is chosen at boot, and root can change it at any time.
    Dynamic,
    Preempts,
    RealTime,
}

impl Build {
    /// From what `uname -v` prints.
    fn of(version: &str) -> Self {
        let flag = version.split(' ').find(|word| word.starts_with("PREEMPT"));
        match flag {
            None => Self::NeverPreempts,
            Some("PREEMPT_DYNAMIC") => Self::Dynamic,
            Some("PREEMPT_RT") => Self::RealTime,
            Some(_) => Self::Preempts,
        }
    }
}

/// Where the mode of a dynamic kernel can be read.
enum ModeSource {
    Debugfs(File),
    /// Lockdown closes the file in debugfs, but the kernel also logs each mode that it takes.
    Log(File),
}

impl ModeSource {
    fn open() -> Option<Self> {
        let mount = mounts::detached("debugfs").ok();
        let root = mount.as_ref().map_or("/sys/kernel/debug".into(), process::path_of);
        let log = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
        File::open(root.join("sched/preempt"))
            .map(Self::Debugfs)
            .or_else(|_| log().map(Self::Log))
            .ok()
    }

    /// Whether the kernel preempts. `None` if the source has nothing new to say.
    fn preempts(&mut self) -> Option<bool> {
        let mut buffer = [0; 8192];
        match self {
            Self::Debugfs(file) => {
                let length = file.read_at(&mut buffer, 0).ok()?;
                listed_mode(str::from_utf8(&buffer[..length]).ok()?).map(is_preempting)
            }
            Self::Log(log) => {
                let mut last = None;
                loop {
                    match log.read(&mut buffer) {
                        Ok(length @ 1..) => {
                            let message = str::from_utf8(&buffer[..length]).unwrap_or_default();
                            last = logged_mode(message).map(is_preempting).or(last);
                        }
                        // Messages were overwritten before we read them; later ones follow.
                        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                        _ => return last,
                    }
                }
            }
        }
    }
}

/// The one in brackets, as in `none (voluntary) full`.
fn listed_mode(list: &str) -> Option<&str> {
    Some(list.split_once('(')?.1.split_once(')')?.0)
}

fn logged_mode(message: &str) -> Option<&str> {
    let (header, text) = message.split_once(';')?;
    // Only the kernel itself can log with a priority below 8.
    header.split(',').next()?.parse::<u8>().ok().filter(|&priority| priority < 8)?;
    text.strip_prefix("Dynamic Preempt: ")?.lines().next()
}

fn is_preempting(mode: &str) -> bool {
    !matches!(mode, "none" | "voluntary")
}

/// How the programs are to be attached on this host.
pub(crate) struct AttachPlan {
    pub mode: AttachMode,
    pub tasks_in_hash_map: bool,
    pub tracefs: Option<Tracefs>,
    /// Why counts may be inexact here.
    pub warning: Option<&'static str>,
    /// Kept while the fast mode was our own choice, and the kernel could still begin to preempt.
    mode_source: Option<ModeSource>,
}

impl AttachPlan {
    pub(crate) fn choose() -> Result<Self> {
        let forced: Option<AttachMode> = match env::var(VARIABLE).unwrap_or_default().trim() {
            "" | "auto" => None,
            name => Some(name.parse().ok().with_context(|| {
                format!(
                    "{VARIABLE} is `{}`; it takes auto, fast or preempt-safe",
                    name.escape_debug()
                )
            })?),
        };
        let (build, tracefs) = (Build::of(&kernel::build_version()), Tracefs::open());
        let mut mode_source =
            (build == Build::Dynamic && forced.is_none()).then(ModeSource::open).flatten();
        let preempts = match build {
            Build::NeverPreempts => Some(false),
            Build::Dynamic => mode_source.as_mut().and_then(ModeSource::preempts),
            Build::Preempts | Build::RealTime => Some(true),
        };
        let is_safe =
            forced.map_or(preempts != Some(false), |mode| mode == AttachMode::PreemptSafe);
        anyhow::ensure!(
            forced != Some(AttachMode::PreemptSafe) || tracefs.is_some(),
            "{VARIABLE}=preempt-safe needs tracefs; run as root, or make /sys/kernel/tracing readable"
        );
        let warning = match build {
            Build::RealTime => Some(REAL_TIME),
            _ => (is_safe && tracefs.is_none()).then_some(NO_TRACEFS),
        };
        let may_lose_tasks =
            build != Build::NeverPreempts && kernel::release_numbers() < HAS_RELIABLE_TASK_STORAGE;
        Ok(Self {
            mode: if is_safe && tracefs.is_some() {
                AttachMode::PreemptSafe
            } else {
                AttachMode::Fast
            },
            tasks_in_hash_map: is_safe || may_lose_tasks,
            mode_source: mode_source.filter(|_| !is_safe && tracefs.is_some()),
            tracefs,
            warning,
        })
    }

    pub(crate) fn is_safe(&self) -> bool {
        self.mode == AttachMode::PreemptSafe
    }

    pub(crate) fn needs_classic_tracepoints(&self) -> bool {
        self.is_safe() && kernel::preempts_raw_tracepoints()
    }

    /// Turns to the safe mode if the kernel has begun to preempt, and returns whether it did.
    pub(crate) fn follow_kernel(&mut self) -> bool {
        let has_begun =
            self.mode_source.take_if(|source| source.preempts() == Some(true)).is_some();
        if has_begun {
            self.mode = AttachMode::PreemptSafe;
        }
        has_begun
    }
}

/// Why counts may be inexact on this host, if there is a reason.
pub fn exactness_warning() -> Option<&'static str> {
    AttachPlan::choose().ok()?.warning
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_is_known_by_its_version_line() {
        let builds = [
            "#1 SMP Debian 5.10.209-2 (2024-01-31)",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-11-20)",
            "#1 SMP PREEMPT Thu Jan  1 00:00:00 UTC 2026",
            "#1 SMP PREEMPT_RT Debian 6.12.95-1 (2026-07-04)",
        ];
        use Build::*;
        assert_eq!(builds.map(Build::of), [NeverPreempts, Dynamic, Preempts, RealTime]);
    }

    #[test]
    fn the_mode_is_read_from_the_kernel_and_not_from_a_program_that_logs_the_same() {
        assert_eq!(listed_mode("none (voluntary) full \n"), Some("voluntary"));
        assert_eq!(logged_mode("6,212,143616,-;Dynamic Preempt: lazy\n"), Some("lazy"));
        assert_eq!(logged_mode("14,900,9143616,-;Dynamic Preempt: none\n"), None);
    }
}
