//! A user's own OCI bundle, whose confinement a run takes over.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use observatory_core::{analysis::seccomp, model::Text};
use observatory_support::files::{input::read_text, printable};
use serde::Deserialize;
use serde_json::Value;

use super::Confines;
use crate::run::{
    runtime::Plan,
    scenario::{Mount, Profile, Scenario},
};

const MAX_BYTES: u64 = 4 << 20;

/// The parts of a config.json that we read. The runtime checks the rest.
#[derive(Deserialize)]
struct Config {
    #[serde(rename = "ociVersion")]
    _version: String,
    root: Root,
    process: Process,
    mounts: Option<Vec<MountEntry>>,
    linux: Linux,
}

#[derive(Deserialize)]
struct Root {
    path: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Process {
    pub env: Option<Vec<String>>,
    pub cwd: String,
    capabilities: Option<Capabilities>,
    #[serde(default)]
    no_new_privileges: bool,
}

#[derive(Deserialize)]
struct Capabilities {
    bounding: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct MountEntry {
    destination: PathBuf,
    #[serde(rename = "type")]
    kind: Option<String>,
    source: Option<PathBuf>,
    options: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Linux {
    namespaces: Vec<Namespace>,
}

#[derive(Deserialize)]
struct Namespace {
    #[serde(rename = "type")]
    kind: String,
    path: Option<PathBuf>,
}

pub(crate) struct Bundle {
    folder: PathBuf,
    config: Config,
    json: Value,
}

impl Scenario {
    /// Confines every runtime's guest as this OCI bundle says. A job that has no root yet takes the bundle's.
    pub fn adopt_bundle(&mut self, folder: &Path) -> Result<()> {
        let bundle = Bundle::read(folder)?;
        self.set_profile(&Profile::Bundle(folder.to_owned()));
        if self.runs_commands() && self.rootfs.is_none() && self.image.is_none() {
            let root = bundle.root();
            ensure!(
                root.is_dir(),
                "the bundle's root {} is not there; give the command its files with --image or --rootfs",
                root.display()
            );
            self.rootfs = Some(root);
            self.process.env.splice(..0, bundle.process().env.iter().flatten().cloned());
            self.process.workdir.get_or_insert_with(|| bundle.process().cwd.clone());
        }
        Ok(())
    }
}

impl Plan {
    pub(crate) fn bundle(&self) -> Result<Option<Bundle>> {
        let Profile::Bundle(folder) = &self.settings.profile else { return Ok(None) };
        Bundle::read(folder).map(Some)
    }
}

impl Bundle {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        Self::try_read(folder)
            .with_context(|| format!("cannot use the bundle {}", printable(folder)))
    }

    fn try_read(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join("config.json").exists(),
            "it has no config.json; name the folder that holds one"
        );
        let text = read_text(&folder.join("config.json"), MAX_BYTES)?;
        let invalid = |error: serde_json::Error| {
            anyhow::anyhow!("its config.json is not valid: {}", Text::from(error.to_string()))
        };
        let (config, json) = (
            serde_json::from_str(&text).map_err(invalid)?,
            serde_json::from_str(&text).map_err(invalid)?,
        );
        let bundle = Self { folder: path::absolute(folder)?, config, json };
        ensure!(
            bundle.makes("mount"),
            "it makes no mount namespace; add one to `linux.namespaces`"
        );
        for Namespace { kind, path } in &bundle.config.linux.namespaces {
            let is_there = path.as_ref().is_none_or(|it| it.as_os_str().is_empty() || it.exists());
            ensure!(
                is_there,
                "the {} namespace that it joins is gone; remove its `path`",
                Text::from(kind.as_str())
            );
        }
        for (_, Mount { source, .. }) in bundle.binds() {
            ensure!(
                source.exists(),
                "it mounts {}, which is not there; remove that mount",
                printable(&source)
            );
        }
        bundle.confines()?;
        Ok(bundle)
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.join(&self.config.root.path)
    }

    pub(crate) fn process(&self) -> &Process {
        &self.config.process
    }

    /// Whether it gets a new namespace of this kind, and shares none.
    pub(crate) fn makes(&self, kind: &str) -> bool {
        let is_new =
            |it: &Namespace| it.path.as_ref().is_none_or(|path| path.as_os_str().is_empty());
        self.config.linux.namespaces.iter().any(|it| it.kind == kind && is_new(it))
    }

    /// What it has of the host's files, each with its place among its mounts.
    pub(crate) fn binds(&self) -> impl Iterator<Item = (usize, Mount)> {
        self.config.mounts.iter().flatten().enumerate().filter_map(|(at, entry)| {
            let has = |option: &str| entry.options.iter().flatten().any(|it| it == option);
            let is_bind = entry.kind.as_deref() == Some("bind") || has("bind") || has("rbind");
            let source = self.folder.join(entry.source.as_ref().filter(|_| is_bind)?);
            Some((at, Mount { source, target: entry.destination.clone(), writable: !has("ro") }))
        })
    }

    pub(super) fn confines(&self) -> Result<Confines> {
        let Process { capabilities, no_new_privileges, .. } = self.process();
        let rules = Some(&self.json["linux"]["seccomp"]).filter(|it| !it.is_null());
        Ok(Confines {
            capabilities: capabilities
                .as_ref()
                .and_then(|it| it.bounding.clone())
                .unwrap_or_default(),
            no_new_privileges: *no_new_privileges,
            seccomp: rules
                .map(|it| seccomp::Profile::parse(&it.to_string(), "`linux.seccomp`"))
                .transpose()?,
            ..Confines::default()
        })
    }

    /// Its configuration, less what would run on the host or tie the run to an engine.
    pub(super) fn spec(&self) -> Value {
        let mut spec = self.json.clone();
        for (at, mount) in self.binds() {
            spec["mounts"][at]["source"] = mount.source.to_string_lossy().into();
        }
        if let Some(keys) = spec.as_object_mut() {
            keys.retain(|key, _| key != "hooks" && key != "annotations");
        }
        spec["process"]["terminal"] = false.into();
        spec
    }
}
