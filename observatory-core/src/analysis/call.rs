//! A syscall as the tables in scenarios/ write it, such as `socket AF_PACKET`.

use std::fmt;

use serde::Deserialize;

use crate::model::{Row, Surface, phrase::join};

/// A syscall, and the detail that picks the interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub struct Call {
    pub name: String,
    pub detail: Option<String>,
}

impl From<String> for Call {
    fn from(text: String) -> Self {
        let mut words = text.split(' ').map(String::from);
        Self { name: words.next().unwrap_or_default(), detail: words.next() }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            Some(_) => write!(f, "{}({})", self.name, join(self.parts().flatten(), ", ")),
            None => f.write_str(&self.name),
        }
    }
}

impl Call {
    /// The parts of the detail. A netlink socket's type picks nothing, and so is `None`.
    pub(crate) fn parts(&self) -> impl Iterator<Item = Option<&str>> {
        let detail = self.detail.as_deref().unwrap_or_default();
        let picks = move |part: &&str| !(detail.starts_with("AF_NETLINK") && *part == "SOCK_RAW");
        detail.split_terminator('/').map(move |part| Some(part).filter(picks))
    }

    pub(crate) fn matches(&self, row: &Row) -> bool {
        self.matches_in(row, self.parts().flatten())
    }

    /// Like [`matches`](Self::matches), whatever the type of a socket.
    pub(crate) fn matches_any_socket_type(&self, row: &Row) -> bool {
        self.matches_in(row, self.parts().flatten().filter(|part| !part.starts_with("SOCK_")))
    }

    fn matches_in<'a>(&self, row: &Row, mut parts: impl Iterator<Item = &'a str>) -> bool {
        let seen = || row.detail.as_deref().unwrap_or_default().split(['/', '|']);
        row.surface == Surface::Syscall
            && row.name == self.name.as_str()
            && parts.all(|part| seen().any(|seen| seen == part))
    }
}
