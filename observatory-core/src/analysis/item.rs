//! An item: one thing that a role touched or may touch, however often and with whatever outcome.
//!
//! Comparisons, `seen_in_runs` and the live view all tell things apart by this type.

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Abi, Phase, Role, Row, Surface, Text};

vocabulary! {
    /// What sort of thing an item is.
    pub Kind {
        /// Contact with the host kernel, or an attempt that seccomp refused.
        Use = "use",
        /// A syscall that a role's filters let through.
        Allow = "allow",
        Privilege = "privilege",
        Primitive = "primitive",
        Leak = "leak",
        /// A role that only one side has. It stands for all its filters and privileges.
        Role = "role",
    }
}

/// A field is `None` where the kind has no such thing, or where all its values are pooled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize)]
pub struct Item {
    /// What sort of thing it is.
    pub kind: Kind,
    /// `None` for a primitive or a leak, or where roles are pooled.
    pub role: Option<Role>,
    /// Only a use has one, and not where phases are pooled.
    pub phase: Option<Phase>,
    /// Only a use has one.
    pub surface: Option<Surface>,
    /// The call, hook, privilege, primitive or leak.
    pub name: Text,
    /// Only a syscall has one.
    pub abi: Option<Abi>,
    /// The command or flags of a use.
    pub detail: Option<Text>,
}

impl Item {
    /// An item with no phase, surface, ABI or detail.
    pub fn new(kind: Kind, role: Option<&Role>, name: impl Into<Text>) -> Self {
        let (role, name) = (role.cloned(), name.into());
        Self { kind, role, phase: None, surface: None, name, abi: None, detail: None }
    }

    /// The use that a row counts, however it ended.
    pub fn of(row: &Row) -> Self {
        Self {
            phase: Some(row.phase),
            surface: Some(row.surface),
            abi: row.abi,
            detail: row.detail.clone(),
            ..Self::new(Kind::Use, Some(&row.role), row.name.clone())
        }
    }

    /// The same item without its phase.
    pub fn in_any_phase(self) -> Self {
        Self { phase: None, ..self }
    }

    /// Whether it stands for many things that the recorder had no room to keep apart.
    pub(crate) fn is_catch_all(&self) -> bool {
        self.role.as_deref() == Some(Row::OTHER)
            || self.name == Row::OTHER
            || self.name == Row::OTHER_SYSCALL
    }

    /// Whether it tells of a role's filters or privileges.
    pub(crate) fn is_confinement(&self) -> bool {
        matches!(self.kind, Kind::Allow | Kind::Privilege | Kind::Role)
    }
}
