//! Arguments that several commands share.

use std::{path::Path, str::FromStr};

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
}

/// Parses a word of the model's vocabulary, and lists the choices in help and in errors.
pub(super) fn word<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + FromStr<Err = strum::ParseError> + Send + Sync,
{
    let words = T::VARIANTS.iter().map(|&variant| -> &'static str { variant.into() });
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}
