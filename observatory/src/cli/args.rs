//! Arguments that several commands share.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use observatory_core::{
    files,
    footprint::{Footprint, SandboxFilter},
};
use strum::VariantArray;

#[derive(clap::Args)]
pub(super) struct SandboxArgs {
    /// Only these sandboxes, each by its number, name or container id; a list, as a,b
    #[arg(long, value_name = "NUMBER|NAME", value_delimiter = ',')]
    sandbox: Vec<String>,
}

impl SandboxArgs {
    pub(super) fn filter(&self) -> SandboxFilter {
        SandboxFilter::new(&self.sandbox)
    }

    /// Reads a recording as if it held only the chosen sandboxes.
    pub(super) fn load(&self, path: &Path) -> Result<Footprint, files::Error> {
        Footprint::load(path, &self.filter())
    }

    /// Reads several recordings as one. The chosen sandboxes need only be in some of them.
    pub(super) fn load_all(&self, paths: &[PathBuf]) -> Result<Footprint, files::Error> {
        let (mut all, mut missing) = (Footprint::default(), None);
        for path in paths {
            match self.load(path) {
                Err(error @ files::Error::NoSuchSandbox { .. }) => missing = Some(error),
                loaded => all = all.merge(loaded?),
            }
        }
        match missing {
            Some(error) if all.runs().len() == 0 => Err(error),
            _ => Ok(all),
        }
    }
}

/// The values of `--format`, for a command that has no others.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

/// Parses a word of the model's vocabulary, and lists the choices in help and in errors.
pub(super) fn word<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + FromStr<Err = strum::ParseError> + Send + Sync,
{
    let words = T::VARIANTS.iter().map(|&variant| -> &'static str { variant.into() });
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}
