//! Makes measurements of a user's own recordings, which no study has run.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use observatory_capture::run::{hardening::HeldRoles, scenario::Runtime};
use observatory_catalog::Day;
use observatory_core::{
    footprint::{Footprint, Run, SandboxFilter},
    model::Text,
};
use observatory_support::{files::printable, phrase::join};
use strum::VariantArray;

use super::{
    LEAKS, LIGHT, PRIMITIVES, REPEATS, SWEEP, WORKLOAD,
    measurement::{Attempt, FORMAT, Manifest, Measurement},
};

/// A recording of one of these serves every other recording of its runtime.
const BUILT_IN: [&str; 4] = [LIGHT, PRIMITIVES, LEAKS, SWEEP];

/// What one file has of one runtime.
struct Recorded {
    file: Text,
    runtime: Runtime,
    runs: Vec<Run>,
}

impl Recorded {
    fn scenario(&self) -> Option<&'static str> {
        BUILT_IN.into_iter().find(|name| self.runs[0].header.scenario.as_deref() == Some(name))
    }
}

impl Measurement {
    /// One for each file and runtime.
    pub(crate) fn import(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in files {
            let (whole, before) = (Footprint::open(path)?, all.len());
            for &runtime in Runtime::VARIANTS {
                let sandboxes = whole.runs().flat_map(|run| run.sandboxes.values());
                let ids = Vec::from_iter(
                    sandboxes
                        .filter(|it| it.runtime == <&str>::from(runtime))
                        .map(|it| it.id.to_string()),
                );
                if !ids.is_empty() {
                    let own = Footprint::load(path, &SandboxFilter::new(ids))?;
                    let runs = own.runs().filter(|run| {
                        run.sandbox().is_some_and(|it| it.runtime == <&str>::from(runtime))
                    });
                    all.push(Recorded {
                        file: printable(path),
                        runtime,
                        runs: runs.cloned().collect(),
                    });
                }
            }
            ensure!(
                all.len() > before,
                "{} has no sandbox of {}; record one of those",
                printable(path),
                join(Runtime::VARIANTS, ", ")
            );
        }
        all.retain(|it| !it.runs.is_empty());
        let mut measured = Vec::new();
        for &runtime in Runtime::VARIANTS {
            let (probes, jobs): (Vec<_>, Vec<_>) = all
                .iter()
                .filter(|it| it.runtime == runtime)
                .partition(|it| it.scenario().is_some());
            let alone = (jobs.is_empty() && !probes.is_empty()).then_some(None);
            for job in jobs.iter().copied().map(Some).chain(alone) {
                let name = job
                    .filter(|_| jobs.len() > 1)
                    .map_or(runtime.to_string(), |it| format!("{runtime} ({})", it.file));
                measured.push(Self::of_recordings(name.into(), runtime, job, &probes)?);
            }
        }
        Ok(measured)
    }

    fn of_recordings(
        name: Text,
        runtime: Runtime,
        job: Option<&Recorded>,
        probes: &[&Recorded],
    ) -> Result<Self> {
        let of_job =
            job.into_iter().flat_map(|it| [WORKLOAD].into_iter().chain(REPEATS).zip(&it.runs));
        let of_probes = probes.iter().filter_map(|it| Some((it.scenario()?, &it.runs[0])));
        let runs = BTreeMap::from_iter(
            of_job.chain(of_probes).map(|(name, run)| (Text::from(name), run.clone())),
        );
        let sandbox = runs
            .get(WORKLOAD)
            .or(runs.values().next())
            .and_then(Run::sandbox)
            .context("it has no sandbox")?;
        let manifest = Manifest {
            format: FORMAT,
            runtime,
            product: None,
            shares_recordings: false,
            as_of: Day::today(),
            build: sandbox.version.clone(),
            workload: Some(job.map_or("no work of yours".into(), |it| {
                format!("the work recorded in {}", it.file).into()
            })),
            image_digest: None,
            platform: None,
            imported_as: Some(name),
            runs: runs
                .keys()
                .map(|name| (name.clone(), Attempt::Recorded { pids_limited: HeldRoles::new() }))
                .collect(),
        };
        Ok(Self { manifest, runs })
    }
}
