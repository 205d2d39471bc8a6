//! Adds OSV records to the catalog: merged by alias, and without those that were withdrawn.

mod record;

use std::{collections::BTreeSet, path::Path};

use observatory_support::{
    Text,
    files::{
        archive::{self, ArchiveError, Limits},
        input, printable,
    },
};
use record::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Advisory, Catalog, CatalogError, Day, Engine, Impact, error::RecordError};

const LIMITS: Limits = Limits { file_mib: 4, total_mib: 256, entries: 100_000 };
/// Merging compares each with each; the busiest engine has a few dozen.
const MAX_RECORDS_PER_ENGINE: usize = 1000;

/// What became of the records.
#[derive(Debug, Default, JsonSchema, Serialize)]
pub struct Import {
    pub added: usize,
    /// Known already, under this id or another.
    pub merged: usize,
    /// Withdrawn, or excluded by the catalog.
    pub dropped: usize,
    /// About none of the engines.
    pub unrelated: usize,
    /// Each names the record and its fault.
    pub broken: Vec<Text>,
    /// Older records that call a release affected where the catalog does not.
    pub disagreements: Vec<Text>,
}

impl Import {
    pub fn warnings(&self) -> impl Iterator<Item = &Text> {
        self.broken.iter().chain(&self.disagreements)
    }
}

/// Reads files, folders and archives of records. A broken record is named, and the rest go on.
pub fn import(catalog: &mut Catalog, paths: &[impl AsRef<Path>]) -> Result<Import, CatalogError> {
    let mut importer = Importer::new(catalog);
    for path in paths.iter().map(AsRef::as_ref) {
        importer.read(path)?;
    }
    // Going on would show the catalog's answer as if the records had agreed with it.
    if importer.records == 0 && !paths.is_empty() {
        let first = importer.import.broken.first().map(|first| format!(" ({first})"));
        return Err(CatalogError::NoRecords(first.unwrap_or_default()));
    }
    importer.finish()
}

/// Takes one document that is already in memory.
pub fn import_bytes(
    catalog: &mut Catalog,
    name: &str,
    bytes: &[u8],
) -> Result<Import, CatalogError> {
    let mut importer = Importer::new(catalog);
    importer.document(name, Ok(bytes));
    importer.finish()
}

struct Importer<'a> {
    catalog: &'a mut Catalog,
    /// For each engine, the live records about it, with the day of their last change.
    found: Vec<Vec<(Advisory, Option<Day>)>>,
    withdrawn: BTreeSet<Text>,
    /// How many records were read, whatever they are about.
    records: usize,
    import: Import,
}

impl<'a> Importer<'a> {
    fn new(catalog: &'a mut Catalog) -> Self {
        let found = vec![Vec::new(); catalog.engines.len()];
        Self { catalog, found, withdrawn: BTreeSet::new(), records: 0, import: Import::default() }
    }

    fn read(&mut self, path: &Path) -> Result<(), CatalogError> {
        let (is_folder, mut files) = (path.is_dir(), 0);
        archive::for_each_json(path, LIMITS, &|_| true, &mut |name, bytes| {
            files += 1;
            let name = if is_folder {
                path.join(name).display().to_string()
            } else if path.ends_with(name) {
                path.display().to_string()
            } else {
                format!("{}:{}", path.display(), name.display())
            };
            self.document(&name, bytes);
        })
        .map_err(|source| CatalogError::Osv { path: printable(path), source })?;
        if files > 0 { Ok(()) } else { Err(CatalogError::NoOsvFiles(printable(path))) }
    }

    /// One record, an array of them, or the `vulns` of an answer from OSV's API.
    fn document(&mut self, name: &str, bytes: Result<&[u8], ArchiveError>) {
        let parsed = bytes
            .map_err(RecordError::from)
            .and_then(|bytes| Ok(serde_json::from_str(&input::decode(bytes)?)?));
        let document: Value = match parsed {
            Ok(document) => document,
            Err(error) => return self.skip(name, &error),
        };
        let list = document.get("vulns").unwrap_or(&document).as_array();
        for record in list.map_or(std::slice::from_ref(&document), Vec::as_slice) {
            match (self.record(record), record["id"].as_str()) {
                (Ok(()), _) => self.records += 1,
                (Err(error), Some(id)) => self.skip(&format!("{id} in {name}"), &error),
                (Err(error), None) => self.skip(name, &error),
            }
        }
    }

    fn skip(&mut self, name: &str, error: &RecordError) {
        const MAX_NAMED: usize = 1000;
        match self.import.broken.len() {
            ..MAX_NAMED => self.import.broken.push(format!("skipped {name}: {error}").into()),
            MAX_NAMED => self.import.broken.push("skipped further broken records".into()),
            _ => {}
        }
    }

    fn record(&mut self, record: &Value) -> Result<(), RecordError> {
        let record = Record::deserialize(record).map_err(RecordError::NotARecord)?;
        if record.is_withdrawn() {
            self.import.dropped += 1;
            self.withdrawn.insert(record.id);
            return Ok(());
        }
        let mut is_related = false;
        for (engine, found) in self.catalog.engines.iter().zip(&mut self.found) {
            if record.is_about(engine) && found.len() <= MAX_RECORDS_PER_ENGINE {
                found.push((record.to_advisory(engine)?, record.modified()));
                is_related = true;
            }
        }
        self.import.unrelated += usize::from(!is_related);
        Ok(())
    }

    fn finish(mut self) -> Result<Import, CatalogError> {
        let catalog_date = self.catalog.edition.date;
        for (engine, found) in self.catalog.engines.iter_mut().zip(self.found) {
            if found.len() > MAX_RECORDS_PER_ENGINE {
                let engine = engine.name.clone();
                return Err(CatalogError::TooManyRecords { engine, limit: MAX_RECORDS_PER_ENGINE });
            }
            // By its own id only: a record withdrawn as a duplicate still has the live one as alias.
            engine.advisories.retain(|advisory| !self.withdrawn.contains(&advisory.id));
            for (new, modified) in found {
                let mut excluded = engine.excluded.iter().flat_map(|excluded| &excluded.ids);
                if self.withdrawn.contains(&new.id) || excluded.any(|id| new.is_called(id)) {
                    self.import.dropped += 1;
                } else {
                    merge(engine, new, modified > Some(catalog_date), &mut self.import);
                }
            }
        }
        Ok(self.import)
    }
}

fn merge(engine: &mut Engine, mut new: Advisory, is_newer_than_catalog: bool, import: &mut Import) {
    let is_same = |a: &Advisory, b: &Advisory| a.ids().any(|id| b.is_called(id));
    // A record may show that several earlier imports are one.
    let is_twin = |old: &mut Advisory| old.class == Impact::Unclassified && is_same(old, &new);
    let twins: Vec<_> = engine.advisories.extract_if(.., is_twin).collect();
    let was_imported = !twins.is_empty();
    for mut twin in twins {
        absorb(&mut twin, new, true);
        new = twin;
    }
    let known = engine.advisories.iter_mut().find(|old| is_same(old, &new));
    *if was_imported || known.is_some() { &mut import.merged } else { &mut import.added } += 1;
    let Some(known) = known else { return engine.advisories.push(new) };
    let mut releases =
        engine.releases.list.iter().filter(|it| it.date >= Some(engine.releases.complete_from));
    let disputed = releases.find(|it| new.affects(&it.version) && !known.affects(&it.version));
    if let Some(release) = disputed.filter(|_| !is_newer_than_catalog) {
        let (id, version) = (&new.id, &release.version);
        import.disagreements.push(
            format!("{id} calls {version} affected and the catalog does not; the catalog is newer, and stands").into(),
        );
    }
    absorb(known, new, is_newer_than_catalog);
}

/// Ranges only ever widen: a version that either source calls affected stays so.
fn absorb(kept: &mut Advisory, other: Advisory, with_ranges: bool) {
    fn unite<T: PartialEq>(kept: &mut Vec<T>, other: Vec<T>) {
        for item in other {
            if !kept.contains(&item) {
                kept.push(item);
            }
        }
    }
    let unseen = other.ids().filter(|id| !kept.is_called(id)).cloned().collect();
    unite(&mut kept.aliases, unseen);
    kept.published = kept.published.or(other.published);
    if with_ranges {
        unite(&mut kept.affected, other.affected);
        // The catalog's own ranges are whole.
        if kept.class == Impact::Unclassified {
            unite(&mut kept.undecided, other.undecided);
        }
        unite(&mut kept.fixed, other.fixed);
        unite(&mut kept.sources, other.sources);
    }
}
