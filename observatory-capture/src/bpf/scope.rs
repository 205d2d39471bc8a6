//! What a run is asked to observe, and what the kernel let it.

use std::collections::BTreeSet;

use observatory_core::model::{AttachMode, Part, Surface, Text, Unobserved};

/// What to observe.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The surfaces below the syscall to watch. `None` is all that this kernel allows.
    pub surfaces: Option<BTreeSet<Surface>>,
    /// Every LSM hook, rather than the default set.
    pub all_hooks: bool,
    /// Hooks to watch beside the default set.
    pub more_hooks: BTreeSet<Text>,
    /// Single events may be streamed. It costs memory, and a little on each call.
    pub traceable: bool,
    /// The target is not a command of ours.
    pub attaches: bool,
    /// The commands of an OCI runtime that name one container are one sandbox, and a query such as
    /// `runc state` is none. Without it, each command is a sandbox.
    pub joins_commands: bool,
    /// Whatever is confined, or makes a VM, is a sandbox, even inside another.
    pub finds_sandboxes: bool,
    /// Find out who first caused each row. The session's user must take each of these callers.
    pub names_callers: bool,
}

impl Scope {
    pub(crate) fn wants(&self, surface: Surface) -> bool {
        self.surfaces.as_ref().is_none_or(|surfaces| surfaces.contains(&surface))
    }
}

/// What was attached, for the recording's header.
#[derive(Default)]
pub(crate) struct Observed {
    pub observed: BTreeSet<Surface>,
    pub unobserved: Vec<Unobserved>,
    pub hooks: BTreeSet<Text>,
    pub attach_mode: Option<AttachMode>,
}

impl Observed {
    pub(crate) fn except(&mut self, surface: Surface, part: Part, why: impl Into<Text>) {
        self.unobserved.push(Unobserved { surface, part: Some(part), why: why.into() });
    }
}
