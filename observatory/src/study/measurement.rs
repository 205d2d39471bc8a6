//! All that was recorded of one sandbox, in memory and as a folder from which to rebuild a report.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use observatory_capture::run::{
    hardening::{HeldRoles, Layer},
    scenario::Runtime,
};
use observatory_catalog::{Day, Product};
use observatory_core::{
    footprint::{Footprint, Run},
    model::Text,
};
use observatory_support::files::{
    input,
    output::{self, Access},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HEAVY, LEAKS, LIGHT, PRIMITIVES, WORKLOAD, hardening::Evidence};

const MANIFEST: &str = "measurement.json";
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
pub(crate) const FORMAT: u32 = 1;

/// What the recordings do not say.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: u32,
    pub runtime: Runtime,
    pub product: Option<Product>,
    /// The product changes no setting, so its engine's recordings stand for it.
    pub shares_recordings: bool,
    pub as_of: Day,
    /// What the installed engine says of its version.
    pub build: Option<Text>,
    /// The user's own workload, in words. `None` if it was `heavy`.
    #[serde(default)]
    pub workload: Option<Text>,
    /// The digest of the configuration of the workload's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<Text>,
    /// How runsc caught the guest's calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Text>,
    /// Its name, if it is made of a user's own recordings, and was not run by a study.
    #[serde(skip)]
    pub imported_as: Option<Text>,
    /// Each run that was tried, by the name of its recording.
    pub runs: BTreeMap<Text, Attempt>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Attempt {
    Recorded { pids_limited: HeldRoles },
    NotRun { why: Text },
}

#[derive(Clone, Debug)]
pub(crate) struct Measurement {
    pub manifest: Manifest,
    pub runs: BTreeMap<Text, Run>,
}

/// The name of the recording of a layer's trial.
pub(crate) fn trial_name(layer: Layer) -> String {
    format!("with-{layer}")
}

pub(crate) fn recording_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.obs"))
}

/// Whether it can name a file or folder, and nothing outside its parent.
pub(crate) fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

impl Manifest {
    /// The product's, or else the runtime's.
    pub(crate) fn name(&self) -> &str {
        let product = self.product.as_ref().map(|product| &product.name);
        self.imported_as.as_ref().or(product).map_or(self.runtime.into(), Text::as_str)
    }

    /// The recording of the workload with nothing added.
    pub(crate) fn main_run(&self) -> &'static str {
        if self.workload.is_some() { WORKLOAD } else { HEAVY }
    }

    /// The recordings that every sandbox should have, in the order that they are made.
    pub(crate) fn plain_runs(&self) -> [&'static str; 4] {
        [LIGHT, self.main_run(), PRIMITIVES, LEAKS]
    }

    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        let json = serde_json::to_vec_pretty(self)?;
        Ok(output::replace(&folder.join(MANIFEST), Access::Private, &json)?)
    }

    /// Keeps an earlier study's manifest from vouching for recordings that are being replaced.
    pub(crate) fn forget(folder: &Path) {
        let _ = fs::remove_file(folder.join(MANIFEST));
    }
}

impl Measurement {
    /// A recorded run, failed or not; or why there is none.
    pub(crate) fn evidence(&self, name: &str) -> Result<Evidence<'_>, Text> {
        match (self.manifest.runs.get(name), self.runs.get(name)) {
            (Some(Attempt::Recorded { pids_limited }), Some(run)) => {
                Ok(Evidence { run, pids: pids_limited })
            }
            (Some(Attempt::NotRun { why }), _) => Err(why.clone()),
            _ => Err("it was not run".into()),
        }
    }

    /// A run in which the sandbox did all its work; or why there is none.
    pub(crate) fn passed(&self, name: &str) -> Result<Evidence<'_>, Text> {
        let evidence = self.evidence(name)?;
        evidence.failure().map_or(Ok(evidence), Err)
    }

    /// Every sandbox in the output folder of one or more studies.
    pub(crate) fn load_all(root: &Path) -> Result<Vec<Self>> {
        let shown = root.display();
        let entries = fs::read_dir(root).with_context(|| format!("cannot read {shown}"))?;
        let folders = entries.flatten().map(|entry| entry.path());
        let mut all = folders
            .filter(|folder| folder.join(MANIFEST).exists())
            .map(|folder| Self::load(root, &folder))
            .collect::<Result<Vec<_>>>()?;
        ensure!(!all.is_empty(), "{shown} holds no study; name a folder that `study -o` wrote");
        all.sort_by(|a, b| a.manifest.name().cmp(b.manifest.name()));
        Ok(all)
    }

    fn load(root: &Path, folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let shown = path.display();
        let manifest: Manifest =
            serde_json::from_str(&input::read_text(&path, MAX_MANIFEST_BYTES)?).map_err(
                |error| anyhow::anyhow!("{shown} is damaged: {}", Text::from(error.to_string())),
            )?;
        let format = manifest.format;
        ensure!(format <= FORMAT, "{shown} has format {format}; update observatory to read it");
        let shared = root.join(manifest.runtime.to_string());
        let folder = if manifest.shares_recordings { &shared } else { folder };
        let mut runs = BTreeMap::new();
        for (name, attempt) in &manifest.runs {
            ensure!(is_plain_name(name), "{shown} is damaged: `{name}` cannot name a recording");
            if matches!(attempt, Attempt::Recorded { .. }) {
                let footprint = Footprint::open(&recording_path(folder, name))?;
                runs.extend(footprint.runs().next().map(|run| (name.clone(), run.clone())));
            }
        }
        Ok(Self { manifest, runs })
    }
}
