//! Why no profile can be made from a recording.

use crate::{
    analysis::exposure::UnknownInterface,
    model::{Gap, Text},
};

/// Why no profile can be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum ProfileError {
    #[error("the recording holds no syscalls; record the workload again")]
    NoSyscalls,
    #[error("the recording has no role {wanted}; {hint}")]
    NoSuchRole { wanted: Text, hint: String },
    #[error(
        "the recording is incomplete, so a profile from it could refuse calls that are needed \
         ({0}); record again, or give --force"
    )]
    Incomplete(Gap),
    #[error(
        "the base profile has Docker's conditions on capabilities or the kernel, which a \
         SeccompProfile cannot hold; use --to oci-seccomp"
    )]
    Conditional,
    #[error(
        "the guest of runsc makes no call to the host kernel, so this profile would hold runsc's own \
         calls, and not the job's. Record the job with `run --runtime runc`; or for a profile of \
         runsc itself, name its roles with --role, or use --to systemd or --to seccompiler"
    )]
    OfRunsc,
    #[error(transparent)]
    UnknownInterface(#[from] UnknownInterface),
    #[error("no seccomp rule closes {0}; `observatory exposure {0} --from FILE` says what does")]
    NoRule(&'static str),
    #[error(
        "the filter would have {0} instructions, and the kernel takes 4,096; close fewer interfaces, or leave out --base"
    )]
    TooLong(usize),
}
