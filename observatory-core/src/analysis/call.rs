//! A syscall as the built-in tables write it, such as `socket AF_PACKET`.

use std::fmt;

use observatory_support::phrase::join;
use serde::Deserialize;

use crate::model::{
    Row, Surface,
    names::detail::{self, BETWEEN_PARTS},
};

/// i386's multiplexer for System V IPC. `ipc MSGGET` is `msgget` by another name.
pub(crate) const IPC: &str = "ipc";
/// i386's multiplexer for sockets. A profile can refuse it only as a whole.
pub(crate) const SOCKETCALL: &str = "socketcall";

/// A syscall, and the detail that picks the interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Call {
    pub name: String,
    /// The names of the first fields of the detail.
    pub fields: Vec<String>,
}

impl From<String> for Call {
    fn from(text: String) -> Self {
        let (name, detail) = text.split_once(' ').unwrap_or((&text, ""));
        Self::new(name, detail.split_terminator(BETWEEN_PARTS))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fields[..] {
            [] => f.write_str(&self.name),
            _ => write!(f, "{}({})", self.name, join(self.parts().flatten(), ", ")),
        }
    }
}

impl Call {
    pub(crate) fn new<'a>(name: &str, fields: impl IntoIterator<Item = &'a str>) -> Self {
        Self { name: name.into(), fields: fields.into_iter().map(String::from).collect() }
    }

    /// As a row has it.
    pub(crate) fn detail(&self) -> Option<String> {
        (!self.fields.is_empty()).then(|| self.fields.join(BETWEEN_PARTS))
    }

    /// The parts of the detail. A netlink socket's type picks nothing, and so is `None`.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Option<&str>> {
        let is_netlink = self.fields.first().is_some_and(|family| family == "AF_NETLINK");
        self.fields
            .iter()
            .map(move |part| Some(&**part).filter(|&it| !(is_netlink && it == "SOCK_RAW")))
    }

    pub(crate) fn matches(&self, row: &Row) -> bool {
        self.matches_in(row, self.parts().flatten())
    }

    /// Like [`matches`](Self::matches), whatever the type of a socket.
    pub(crate) fn matches_any_socket_type(&self, row: &Row) -> bool {
        self.matches_in(row, self.parts().flatten().filter(|part| !part.starts_with("SOCK_")))
    }

    fn matches_in<'a>(&self, row: &Row, mut parts: impl Iterator<Item = &'a str>) -> bool {
        let seen = || detail::parts(row.detail.as_deref().unwrap_or_default()).flatten();
        let is_direct =
            row.name == self.name.as_str() && parts.all(|part| seen().any(|seen| seen == part));
        let is_multiplexed =
            || row.name == IPC && seen().any(|it| it.eq_ignore_ascii_case(&self.name));
        row.surface == Surface::Syscall && (is_direct || is_multiplexed())
    }
}
