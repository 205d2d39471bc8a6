//! Sourced facts about each engine and product, and what follows from them for a version on a day.
//! The data is in observatory-catalog/engines and observatory-catalog/products; docs/catalog.md describes it.

#![forbid(unsafe_code)]

mod assessment;
mod day;
mod engine;
mod error;
mod file;
pub mod osv;
mod product;
#[cfg(test)]
mod tests;
mod version;
pub mod wording;

use std::path::Path;

use error::Result;
use file::read_toml;
use observatory_support::{Text, files::input, phrase::suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use assessment::{AdvisoryStatus, Assessment, Downstream, HISTORY_MONTHS, Origin, Subject};
pub use day::Day;
pub use engine::{Advisory, Engine, Excluded, Fuzzing, Impact, Isolation, Range};
pub use error::CatalogError;
pub use product::{Pin, Product, ProductSettings};
pub use version::{Scheme, Version};

/// The engines publish an advisory about this often.
const STALE_AFTER_DAYS: i64 = 60;

/// A file's name, and its built-in text.
macro_rules! embedded {
    ($name:literal) => {
        ($name, include_str!(concat!("../engines/", $name)))
    };
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edition {
    pub date: Day,
    /// Who or what gave the advisories their impact classes.
    pub classes: Text,
    pub coverage: Text,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub edition: Edition,
    pub engines: Vec<Engine>,
}

impl Catalog {
    /// The built-in catalog. A file in `folder` replaces the built-in one of the same name.
    pub fn load(folder: Option<&Path>) -> Result<Self> {
        if let Some(path) = folder.filter(|folder| !folder.is_dir()) {
            return Err(CatalogError::NotAFolder(path.display().to_string().into()));
        }
        let engines = [
            embedded!("firecracker.toml"),
            embedded!("cloud-hypervisor.toml"),
            embedded!("libkrun.toml"),
            embedded!("runsc.toml"),
            embedded!("runc.toml"),
        ];
        Ok(Self {
            edition: read(folder, embedded!("catalog.toml"))?,
            engines: engines.into_iter().map(|file| read(folder, file)).collect::<Result<_>>()?,
        })
    }

    pub fn engine(&self, name: &str) -> Result<&Engine> {
        let name = name.trim();
        let is_called = |engine: &&Engine| {
            engine.aliases.iter().chain([&engine.name]).any(|own| own.eq_ignore_ascii_case(name))
        };
        self.engines.iter().find(is_called).ok_or_else(|| {
            let known = self.engines.iter().map(|engine| engine.name.as_str());
            CatalogError::UnknownEngine { name: name.into(), hint: suggest(name, known) }
        })
    }

    /// A warning, if the catalog is too old to speak for that day.
    pub fn staleness(&self, as_of: Day) -> Option<Text> {
        let (date, age) = (self.edition.date, as_of.days_since(self.edition.date));
        (age > STALE_AFTER_DAYS).then(|| {
            format!(
                "the catalog is stale: it dates from {date}, {age} days before {as_of}, and lacks \
                 later advisories and releases; update observatory, or add records with --osv"
            )
            .into()
        })
    }
}

fn read<T: DeserializeOwned>(folder: Option<&Path>, (name, built_in): (&str, &str)) -> Result<T> {
    match folder.map(|folder| folder.join(name)).filter(|path| path.exists()) {
        Some(path) => read_toml(&path),
        None => Ok(input::parse_toml(built_in, name)?),
    }
}
