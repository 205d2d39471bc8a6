//! A product's profile: its engine, its pins and the defaults that matter.

use std::path::Path;

use observatory_support::{Text, files::input, phrase::suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Day, Engine, Version,
    error::{CatalogError, Result},
    file::read_toml,
};

const BUILT_IN: [(&str, &str); 5] = [
    ("e2b", include_str!("../products/e2b.toml")),
    ("arrakis", include_str!("../products/arrakis.toml")),
    ("microsandbox", include_str!("../products/microsandbox.toml")),
    ("gvisor", include_str!("../products/gvisor.toml")),
    ("daytona", include_str!("../products/daytona.toml")),
];

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    pub name: Text,
    pub engine: Text,
    /// The repository in which each `file` lies.
    pub source: Option<Text>,
    /// The day of the sources that were read.
    pub read: Option<Day>,
    /// It has no pin, and takes each release as it comes.
    #[serde(default)]
    pub follows_latest: bool,
    #[serde(default)]
    pub settings: ProductSettings,
    #[serde(default, rename = "default")]
    pub defaults: Vec<ProductDefault>,
    #[serde(default, rename = "pin")]
    pub pins: Vec<Pin>,
}

/// The defaults that are applied to the installed engine when it is measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProductSettings {
    pub privileged: bool,
    pub nested_kvm: bool,
    /// Further arguments for the engine.
    pub flags: Vec<Text>,
}

/// A default in words, for the reader of a report.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProductDefault {
    pub what: Text,
    pub file: Option<Text>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub since: Day,
    /// `None` if the engine's version behind the pin is unknown.
    pub version: Option<Version>,
    /// The image or fork that is pinned, if not the engine itself.
    pub through: Option<Text>,
    pub file: Option<Text>,
}

impl Product {
    pub fn built_in_names() -> impl Iterator<Item = &'static str> + Clone {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// A built-in profile by name, or the user's by path.
    pub fn load(name: &str) -> Result<Self> {
        let name = name.trim();
        match BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((known, text)) => Ok(input::parse_toml(text, known)?),
            None if name.contains(['/', '.']) => read_toml(Path::new(name)),
            None => Err(CatalogError::UnknownProduct {
                name: name.into(),
                hint: suggest(name, Self::built_in_names()),
            }),
        }
    }

    pub fn check_pins(&self, engine: &Engine) -> Result<()> {
        let mut versions = self.pins.iter().filter_map(|pin| pin.version.as_ref());
        match versions.find(|version| version.scheme() != engine.versions) {
            Some(version) => Err(CatalogError::ForeignPin {
                product: self.name.clone(),
                version: version.to_string(),
                engine: engine.name.clone(),
            }),
            None => Ok(()),
        }
    }

    /// The pin in force on a day, dated from when the product first took that version.
    pub fn pin_on(&self, day: Day) -> Option<Pin> {
        let pin = self.pins.iter().filter(|pin| pin.since <= day).max_by_key(|pin| pin.since)?;
        let same =
            self.pins.iter().filter(|other| pin.version.is_some() && other.version == pin.version);
        let since = same.map(|other| other.since).min().unwrap_or(pin.since);
        Some(Pin { since, ..pin.clone() })
    }
}
