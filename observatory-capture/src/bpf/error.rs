//! Explains why the kernel refused a BPF operation.

use std::{error::Error, io};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refused {
    message: String,
    /// Whether the kernel's policy forbids the operation, whatever the program is.
    pub is_forbidden: bool,
}

/// The error for a failed BPF operation. The verifier's log, which can run to megabytes, goes to `-vv`.
pub(crate) fn refused(what: &str, error: &(dyn Error + 'static)) -> anyhow::Error {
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
