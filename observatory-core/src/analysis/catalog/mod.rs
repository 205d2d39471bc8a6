//! Sourced facts about each engine and product, and what follows from them for a version on a day.
//! The data is in scenarios/catalog and scenarios/products; docs/catalog.md describes it.

mod assessment;
mod day;
mod engine;
pub mod osv;
mod product;
#[cfg(test)]
mod tests;
mod version;
pub mod wording;

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use assessment::{Assessment, Downstream, HISTORY_MONTHS, Origin, Standing, Subject};
pub use day::Day;
pub use engine::{Advisory, Engine, Excluded, Fuzzing, Impact, Isolation, Range};
pub use product::{Pin, Product, ProductSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use version::{Scheme, Version};

use crate::{
    files::input,
    model::text::{Text, nearest},
};

/// The most bytes in a catalog file or a product profile.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The engines publish an advisory about this often.
const STALE_AFTER_DAYS: i64 = 60;

/// A file's name, and its built-in text.
macro_rules! embedded {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../scenarios/catalog/", $name)))
    };
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
        if let Some(folder) = folder {
            ensure!(folder.is_dir(), "{} is not a folder of catalog files", folder.display());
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
        self.engines.iter().find(is_called).with_context(|| {
            let known = self.engines.iter().map(|engine| engine.name.as_str());
            format!("no engine is called `{}`; {}", Text::from(name), did_you_mean(name, known))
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
        Some(path) => {
            input::parse_toml(&input::read_text(&path, MAX_FILE_BYTES)?, &path.to_string_lossy())
        }
        None => input::parse_toml(built_in, name),
    }
}

fn did_you_mean<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match nearest(word, known.clone()) {
        Some(near) => format!("try `{near}`"),
        None => format!("choose from {}", known.collect::<Vec<_>>().join(", ")),
    }
}
