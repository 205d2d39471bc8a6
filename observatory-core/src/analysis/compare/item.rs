//! The unit of comparison: one thing that a footprint may or may not hold, and what is known of it.

use std::fmt;

use serde::Serialize;

use crate::{
    model::{
        Abi, LeakVerdict, Outcome, Phase, PrimitiveVerdict, Role, Row, Surface, text::Text,
        vocabulary,
    },
    output::report::format::{call, join},
};

/// The gist of a condition that names no value.
const SOME_ARGUMENTS: &str = "some arguments";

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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

    /// Whether it tells of a role's filters or privileges.
    pub fn is_confinement(&self) -> bool {
        matches!(self.kind, Kind::Allow | Kind::Privilege | Kind::Role)
    }
}

/// Without its role and phase, which a heading gives.
impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = call(&self.name, self.abi, self.detail.as_deref());
        match self.surface {
            None | Some(Surface::Syscall) => f.write_str(&call),
            Some(surface) => write!(f, "{surface} {call}"),
        }
    }
}

/// One state of an item. An item may have several, even in one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// How a use ended, with its errno.
    Ended(Outcome, Option<Text>),
    /// A syscall is allowed with any arguments, or a privilege is held.
    Outright,
    /// One condition under which a syscall is allowed, or a privilege's setting.
    Term(Text),
    /// The analysis could not tell when the syscall is allowed.
    Undecided,
    Primitive(PrimitiveVerdict),
    Leak(LeakVerdict),
}

impl Value {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Ended(Outcome::Refused, _))
    }

    /// As it is displayed, but of a filter's condition only the named values, as `KVM_RUN`.
    pub fn gist(&self, kind: Kind) -> String {
        let (Self::Term(term), Kind::Allow) = (self, kind) else { return self.to_string() };
        let is_name = |clause: &&str| clause.starts_with(|c: char| c.is_ascii_uppercase());
        match join(term.split(" and ").filter(is_name), "/") {
            names if names.is_empty() => SOME_ARGUMENTS.to_owned(),
            names => names,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(Outcome::Error, Some(errno)) => errno.fmt(f),
            Self::Ended(outcome, _) => outcome.fmt(f),
            Self::Outright => f.write_str("any arguments"),
            Self::Term(term) => term.fmt(f),
            Self::Undecided => f.write_str("undecided"),
            Self::Primitive(verdict) => verdict.fmt(f),
            Self::Leak(verdict) => verdict.fmt(f),
        }
    }
}
