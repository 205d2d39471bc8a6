//! Why no profile can be made from a recording.

use crate::model::{Gap, SandboxId, phrase::some_of, text::Text};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    #[error("the recording holds no syscalls; record the workload again")]
    NoSyscalls,
    #[error("the recording has no sandbox {wanted}; it has {}", some_of(.known, 10))]
    NoSuchSandbox { wanted: SandboxId, known: Vec<SandboxId> },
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
}
