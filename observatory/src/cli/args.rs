//! Arguments that several commands share.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use observatory_catalog::{Catalog, Day, osv};
use observatory_core::{
    files,
    footprint::{Footprint, SandboxFilter},
    model::{RunId, Text},
};
use observatory_support::{document::Document, files::printable};
use strum::VariantArray;

use super::print::{next_step, print, print_report, shell_word};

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

    /// The flags that choose the same sandboxes again.
    pub(super) fn flags(&self) -> String {
        repeat_flag("sandbox", &self.sandbox)
    }

    /// Reads a recording as if it held only the chosen sandboxes.
    pub(super) fn load(&self, path: &Path) -> Result<Footprint, files::Error> {
        Footprint::load(path, &self.filter())
    }

    /// Reads several recordings as one. The chosen sandboxes need only be in some of them.
    pub(super) fn load_all(&self, paths: &[PathBuf]) -> Result<Footprint, files::Error> {
        Ok(self.load_named(paths)?.0)
    }

    /// The same, with the file of each run: its name, or its path if two have one name.
    pub(super) fn load_named(
        &self,
        paths: &[PathBuf],
    ) -> Result<(Footprint, BTreeMap<RunId, Text>), files::Error> {
        let (mut all, mut names, mut missing) = (Footprint::default(), BTreeMap::new(), None);
        for path in paths {
            let stem = path.file_stem().filter(|&it| {
                paths.iter().filter(|other| other.file_stem() == Some(it)).count() == 1
            });
            let name = printable(stem.map_or(path, Path::new));
            match self.load(path) {
                Err(error @ files::Error::NoSuchSandbox { .. }) => missing = Some(error),
                loaded => {
                    let loaded = loaded?;
                    names.extend(loaded.runs().map(|run| (run.header.run.clone(), name.clone())));
                    all = all.merge(loaded);
                }
            }
        }
        match missing {
            Some(error) if all.runs().len() == 0 => Err(error),
            _ => Ok((all, names)),
        }
    }
}

/// The flags that choose which advisories are used. `study` has them too.
#[derive(clap::Args)]
pub(super) struct CatalogArgs {
    /// Count only what was published by this day, as YYYY-MM-DD [default: today]
    #[arg(long, value_name = "DATE")]
    pub as_of: Option<Day>,
    /// Add OSV records from a file, a folder or a zip; may be repeated
    #[arg(long, value_name = "PATH")]
    osv: Vec<PathBuf>,
    /// A folder whose files replace those of the built-in catalog
    #[arg(long, value_name = "DIR")]
    catalog: Option<PathBuf>,
}

impl CatalogArgs {
    /// The catalog with the user's OSV records added. It warns of records that it had to skip.
    pub(crate) fn load(&self) -> anyhow::Result<(Catalog, Option<osv::Import>)> {
        let mut catalog = Catalog::load(self.catalog.as_deref())?;
        if self.osv.is_empty() {
            return Ok((catalog, None));
        }
        let import = osv::import(&mut catalog, &self.osv)?;
        import.warnings().for_each(|warning| log::warn!("{warning}"));
        Ok((catalog, Some(import)))
    }
}

/// The values of `--format`, for a command that has no others.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

/// The values of `--format`, for a command whose report can also be handed on.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum ReportFormat {
    #[default]
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    Html,
}

impl ReportFormat {
    /// Prints the document, or has `json` print. Only text ends with the advice `next`.
    pub(super) fn print(
        self,
        document: impl FnOnce() -> Document,
        json: impl FnOnce() -> anyhow::Result<()>,
        next: Option<String>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Text => print_report(&Document::of_parts([document(), next_step(next)])),
            Self::Json => json(),
            Self::Markdown => print(&document().markdown()),
            Self::Html => print(&document().html()),
        }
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

/// ` --flag VALUE` for each value, for a suggested command.
pub(super) fn repeat_flag(flag: &str, values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|it| format!(" --{flag} {}", shell_word(&it.to_string()))).collect()
}
