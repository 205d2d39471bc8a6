//! One sandbox on all six axes: what its recordings show, and what the catalog says.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use observatory_capture::run::{hardening::Layer, scenario::Runtime};
use observatory_catalog::{Assessment, Catalog, Day, Origin, Product, Subject};
use observatory_core::{
    analysis::{
        Coverage, Swept,
        seccomp::{Filter, RoleCeiling},
    },
    footprint::Run,
    model::{Abi, GapKind, Host, Leak, Millis, Phase, Primitive, Role, Surface, Text},
};
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantArray;

use super::{
    LEAKS, LIGHT, PRIMITIVES, REPEATS, SWEEP,
    hardening::{LayerResult, restricts},
    measurement::{Measurement, trial_name},
};

/// A part that is `None` was not measured, and `failures` or `gaps` says why.
#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct SandboxResults {
    pub name: Text,
    pub runtime: Runtime,
    /// If set, this is the installed engine under that profile, and not the product itself.
    pub product: Option<Product>,
    /// The version that ran. `assessment` judges a product by its pin instead.
    pub version: Option<Text>,
    pub settings: Vec<Text>,
    pub host: Option<Host>,
    pub failures: Vec<Text>,
    pub gaps: BTreeSet<Text>,
    pub light: Option<Syscalls>,
    /// The figures of the user's own workload, if there is one.
    pub heavy: Option<Syscalls>,
    /// The user's own workload, in words.
    pub workload: Option<Text>,
    /// The digest of the configuration of the workload's image.
    pub image_digest: Option<Text>,
    /// How runsc caught the guest's calls.
    pub platform: Option<Text>,
    /// Whether it is made of the user's own recordings.
    pub imported: bool,
    /// Each axis, or part of one, that the recordings cannot answer, with why.
    pub unanswered: Vec<Text>,
    /// The time of the workload in each run, the shortest first.
    pub workload_runs_ms: Vec<Millis>,
    /// How many distinct native syscalls each role made during the workload.
    pub workload_syscalls_by_role: Option<BTreeMap<Role, usize>>,
    /// What the sweep reached, for each role that runs or serves the guest.
    pub sweep: Option<Vec<Swept>>,
    /// From the start of the runtime to that of the workload, and from there to its end. Each is the
    /// median of the runs.
    pub start_ms: Option<Millis>,
    pub workload_ms: Option<Millis>,
    /// The ceilings of the roles that run or serve the guest, under `heavy`.
    pub ceilings: Option<Vec<RoleFilter>>,
    pub primitives: Option<Vec<Primitive>>,
    pub leaks: Option<Vec<Leak>>,
    pub layers: Option<Vec<LayerResult>>,
    #[serde(rename = "desk")]
    pub assessment: Assessment,
}

/// How many distinct syscalls reached the host kernel.
#[derive(Clone, Copy, Debug, JsonSchema, Serialize)]
pub(crate) struct Syscalls {
    pub workload: usize,
    pub whole_run: usize,
}

/// Threads of one role with the same filters.
#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct RoleFilter {
    pub role: Role,
    pub threads: u64,
    /// False also for filters that allow every call.
    pub filtered: bool,
    /// How many native syscalls its filters leave open. `None` with no filter, or a lost one.
    pub allowed: Option<usize>,
    pub used: usize,
}

impl SandboxResults {
    pub(crate) fn new(measurement: &Measurement, catalog: &Catalog, as_of: Day) -> Result<Self> {
        let manifest = &measurement.manifest;
        let engine = catalog.engine(manifest.runtime.into())?;
        let assessment = match &manifest.product {
            Some(product) => Assessment::of_product(product, engine, as_of)?,
            None => {
                let parse = |build| Subject::parse(build, Origin::Installed, engine).ok();
                Assessment::new(engine, manifest.build.as_deref().and_then(parse).as_ref(), as_of)
            }
        };
        let main = manifest.main_run();
        let passed = |name| measurement.passed(name).ok();
        let run = |name| passed(name).map(|evidence| evidence.run);
        let sandboxes = || {
            [LIGHT, main]
                .into_iter()
                .flat_map(|name| measurement.runs.get(name))
                .flat_map(|run| run.sandboxes.values())
        };
        let imported = manifest.imported_as.is_some();
        let is_tried = |name: &&str| match imported {
            true => manifest.runs.contains_key(*name),
            false => *name == LIGHT || run(LIGHT).is_some(),
        };
        let tried = manifest.plain_runs().into_iter().filter(is_tried);
        let times = |time: fn(&Run) -> Option<Millis>| {
            let mut all = Vec::from_iter(
                [main].into_iter().chain(REPEATS).filter_map(|name| time(run(name)?)),
            );
            all.sort();
            all
        };
        let median = |all: Vec<Millis>| all.get(all.len() / 2).copied();
        let lacks = |name, what: &str| {
            let why = measurement.passed(name).err()?;
            let fix = if imported {
                format!("; add a recording of `observatory run {name}`")
            } else {
                String::new()
            };
            Some(format!("{what}: {why}{fix}"))
        };
        let unanswered = [
            lacks(PRIMITIVES, "Attack surface, by the probes").filter(|_| imported),
            lacks(SWEEP, "Attack surface, by the sweep"),
            lacks(LEAKS, "Leakage").filter(|_| imported),
            imported.then(|| "Hardening, beyond the layers that were on: only a study can add each and run the work again".into()),
            (imported && manifest.build.is_none()).then(|| "Patch cadence: the recording does not name the runtime's version".into()),
        ];
        let failure = |name| Some(format!("{name}: {}", measurement.passed(name).err()?).into());
        let gaps = measurement.runs.iter().flat_map(|(name, run)| {
            let losses = run.gaps().filter(|gap| gap.kind != GapKind::Failed);
            losses.map(move |gap| format!("{name}: {gap}").into())
        });
        let layers = passed(main).map(|plain| {
            let trial = |layer| measurement.evidence(&trial_name(layer));
            Layer::VARIANTS.iter().map(|&it| LayerResult::new(it, &plain, trial(it))).collect()
        });
        Ok(Self {
            name: manifest.name().into(),
            runtime: manifest.runtime,
            product: manifest.product.clone(),
            version: sandboxes().find_map(|sandbox| sandbox.version.clone()),
            settings: (measurement
                .runs
                .get(main)
                .into_iter()
                .flat_map(|run| run.sandboxes.values()))
            .chain(sandboxes())
            .next()
            .map(|sandbox| sandbox.settings.clone())
            .unwrap_or_default(),
            host: measurement.runs.values().next().map(|run| run.header.host.clone()),
            failures: tried.filter_map(failure).collect(),
            gaps: gaps.collect(),
            light: run(LIGHT).and_then(Syscalls::of),
            heavy: run(main).and_then(Syscalls::of),
            workload: manifest.workload.clone(),
            image_digest: manifest.image_digest.clone(),
            platform: manifest.platform.clone(),
            imported,
            unanswered: unanswered.into_iter().flatten().map(Text::from).collect(),
            workload_syscalls_by_role: run(main)
                .filter(|run| Syscalls::of(run).is_some())
                .map(by_role),
            workload_runs_ms: times(Run::time_of_steps),
            sweep: run(SWEEP)
                .filter(|run| Coverage::of(run).has_all_syscall_names())
                .map(|run| Swept::of_runs([run])),
            start_ms: median(times(Run::time_to_start)),
            workload_ms: median(times(Run::time_of_steps)),
            ceilings: run(main).and_then(RoleFilter::all_of),
            primitives: run(PRIMITIVES).map(Run::primitives),
            leaks: run(LEAKS).map(|run| run.leaks.clone()).filter(|leaks| !leaks.is_empty()),
            layers,
            assessment,
        })
    }
}

impl Syscalls {
    fn of(run: &Run) -> Option<Self> {
        let distinct = |phase: Option<Phase>| {
            let rows = run.rows().map(|(row, _)| row).filter(|row| {
                row.surface == Surface::Syscall
                    && row.outcome.reached_kernel()
                    && phase.is_none_or(|phase| row.phase == phase)
            });
            rows.map(|row| (&row.name, row.abi)).collect::<BTreeSet<_>>().len()
        };
        Coverage::of(run)
            .has_all_syscall_names()
            .then(|| Self { workload: distinct(Some(Phase::Workload)), whole_run: distinct(None) })
    }
}

fn by_role(run: &Run) -> BTreeMap<Role, usize> {
    let rows = run.rows().map(|(row, _)| row).filter(|row| {
        row.phase == Phase::Workload
            && row.outcome.reached_kernel()
            && row.abi.is_some_and(Abi::is_native)
    });
    let mut counts = BTreeMap::new();
    for (role, _) in BTreeSet::from_iter(rows.map(|row| (&row.role, &row.name))) {
        *counts.entry(role.clone()).or_default() += 1;
    }
    counts
}

impl RoleFilter {
    fn all_of(run: &Run) -> Option<Vec<Self>> {
        let exposed =
            RoleCeiling::of_runs([run]).into_iter().filter(|group| group.traits.is_exposed());
        let all: Vec<_> = exposed
            .map(|group| Self {
                threads: group.threads,
                filtered: !matches!(group.filter, Filter::None)
                    && group.ceiling().is_none_or(|ceiling| restricts(ceiling, group.native)),
                allowed: group.used_of_open().map(|(_, open)| open),
                used: group.used_of_open().map_or(group.used.len(), |(used, _)| used),
                role: group.role,
            })
            .collect();
        (!all.is_empty() && Coverage::of(run).has_all_confinement()).then_some(all)
    }
}
