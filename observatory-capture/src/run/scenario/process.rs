//! How a scenario's commands are started: as whom, where, and with what.

use std::{str::FromStr, sync::Arc};

use observatory_core::model::names;
use observatory_support::phrase::nearest;
use serde::Deserialize;

/// What is `None` or empty is left to the image, and then to the profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessSettings {
    /// `USER` or `USER:GROUP`, by name or number.
    pub user: Option<String>,
    /// Each as `NAME=VALUE`. Of two with one name, the later counts.
    pub env: Vec<String>,
    pub workdir: Option<String>,
    pub cap_add: Vec<Capability>,
    pub cap_drop: Vec<Capability>,
    /// What each command reads as its standard input.
    pub input: Option<Arc<[u8]>>,
}

/// The one command of a scenario that was given on the command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    /// In place of the image's. With one, the image's command is not used either.
    pub entrypoint: Option<Vec<String>>,
    /// In place of the image's command, unless it is empty.
    pub command: Vec<String>,
}

/// What an image says of how to start it.
#[derive(Clone, Debug, Default)]
pub struct ImageDefaults {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub env: Vec<String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
}

impl Job {
    /// The program and its arguments, as Docker puts them together.
    pub(super) fn words(&self, image: &ImageDefaults) -> Vec<String> {
        let uses_images = self.command.is_empty() && self.entrypoint.is_none();
        let command = if uses_images { &image.command } else { &self.command };
        [self.entrypoint.as_ref().unwrap_or(&image.entrypoint).as_slice(), command].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Capability {
    All,
    /// As `CAP_KILL`.
    Named(String),
}

impl Capability {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::All => "ALL",
            Self::Named(name) => name,
        }
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let upper = word.trim().to_uppercase();
        let bare = upper.strip_prefix("CAP_").unwrap_or(&upper);
        let short = |name: &'static str| name.trim_start_matches("CAP_");
        match names::capabilities().find(|&name| short(name) == bare) {
            Some(name) => Ok(Self::Named(name.to_owned())),
            None if bare == "ALL" => Ok(Self::All),
            None => Err(format!(
                "there is no capability `{}`; try `{}`",
                word.escape_debug(),
                nearest(bare, names::capabilities().map(short)).unwrap_or("ALL")
            )),
        }
    }
}

impl TryFrom<String> for Capability {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        word.parse()
    }
}

impl ProcessSettings {
    pub(crate) fn changes_capabilities(&self) -> bool {
        !self.cap_add.is_empty() || !self.cap_drop.is_empty()
    }

    /// As in Docker, a capability that is named wins over `ALL`, and then adding over dropping.
    pub(crate) fn capabilities(&self, usual: &[String], all: &[String]) -> Vec<String> {
        let has = |list: &[Capability], name: &str| list.iter().any(|it| it.name() == name);
        let start = match (has(&self.cap_add, "ALL"), has(&self.cap_drop, "ALL")) {
            (true, _) => all,
            (_, true) => &[],
            _ => usual,
        };
        let is_held = |name: &&str| {
            has(&self.cap_add, name)
                || start.iter().any(|it| it == name) && !has(&self.cap_drop, name)
        };
        names::capabilities().filter(is_held).map(String::from).collect()
    }
}
