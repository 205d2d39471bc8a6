//! An item: one thing that a role touched or may touch, however often and with whatever outcome.
//!
//! Comparisons, `seen_in_runs` and the live view all tell things apart by this type.

use serde::Serialize;

use crate::model::{Abi, Phase, Role, Row, Surface, text::Text, vocabulary};

vocabulary! {
    Kind {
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub role: Option<Role>,
    pub phase: Option<Phase>,
    pub surface: Option<Surface>,
    pub name: Text,
    pub abi: Option<Abi>,
    pub detail: Option<Text>,
}

impl Item {
    pub fn new(kind: Kind, role: Option<&Role>, name: impl Into<Text>) -> Self {
        let (role, name) = (role.cloned(), name.into());
        Self { kind, role, phase: None, surface: None, name, abi: None, detail: None }
    }

    pub fn of(row: &Row) -> Self {
        Self {
            phase: Some(row.phase),
            surface: Some(row.surface),
            abi: row.abi,
            detail: row.detail.clone(),
            ..Self::new(Kind::Use, Some(&row.role), row.name.clone())
        }
    }

    pub fn in_any_phase(self) -> Self {
        Self { phase: None, ..self }
    }

    /// Whether it stands for many things that the recorder had no room to keep apart.
    pub fn is_catch_all(&self) -> bool {
        self.role.as_deref() == Some(Row::OTHER)
            || self.name == Row::OTHER
            || self.name == Row::OTHER_SYSCALL
    }

    /// Whether it tells of a role's filters or privileges.
    pub fn is_confinement(&self) -> bool {
        matches!(self.kind, Kind::Allow | Kind::Privilege | Kind::Role)
    }
}
