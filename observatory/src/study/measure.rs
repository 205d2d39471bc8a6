//! Runs the study's scenarios and hardening trials on each sandbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Command,
};

use anyhow::{Result, bail, ensure};
use observatory_capture::{
    interrupt,
    run::{
        runtime::{self, Engine, Hooks, Plan, Profile, RunDir, Runtime, Settings},
        scenario::Scenario,
    },
    session::{Options, Session},
};
use observatory_core::{
    analysis::catalog::{Catalog, Day, Product, ProductSettings},
    files::recording::create_private_dir,
};
use serde_json::Value;
use strum::VariantArray;

use super::{
    HEAVY, LIGHT, SCENARIOS,
    hardening::{self, HeldRoles, Layer, Trial},
    measurement::{
        Attempt, FORMAT, Manifest, Measurement, is_plain_name, recording_path, trial_name,
    },
};

/// An engine with its own defaults, or with a product's.
#[derive(Clone, Debug)]
pub struct Subject {
    pub runtime: Runtime,
    pub product: Option<Product>,
}

impl Subject {
    pub fn of_product(product: Product, catalog: &Catalog) -> Result<Self> {
        let Product { name, settings, .. } = &product;
        let engine = catalog.engine(&product.engine)?;
        let runtime: Runtime = engine.name.parse()?;
        product.check_pins(engine)?;
        ensure!(
            is_plain_name(name) && name.parse::<Runtime>().is_err(),
            "`{name}` cannot name a product; use letters, digits and dashes, and no engine's name"
        );
        ensure!(
            !(settings.privileged && runtime.is_microvm()),
            "{name} sets `privileged`, which is for containers; {runtime} is a microVM"
        );
        ensure!(
            !settings.nested_kvm || runtime.is_microvm(),
            "{name} sets `nested_kvm`, which is for microVMs; {runtime} is not one"
        );
        Ok(Self { runtime, product: Some(product) })
    }

    /// The product's, or else the runtime's.
    pub fn name(&self) -> &str {
        self.product.as_ref().map_or(self.runtime.into(), |product| &product.name)
    }
}

/// What an installed engine says of its version. It needs neither root nor KVM, but for libkrun.
pub fn installed_build(runtime: Runtime, settings: &Settings) -> Result<String> {
    let engine = match runtime {
        Runtime::Libkrun => runtime.find(settings),
        _ => Engine::locate(runtime.into(), settings, "install it"),
    }?;
    let Some(version) = engine.version else { bail!("the installed {runtime} names no version") };
    if runtime != Runtime::Runc {
        return Ok(version.to_string());
    }
    // Only a later line has a distribution's patch level.
    let banner = Command::new(engine.program).arg("--version").output()?.stdout;
    Ok(String::from_utf8_lossy(&banner).split_whitespace().collect::<Vec<_>>().join(" "))
}

/// What is the same for every sandbox of a study.
pub struct Bench<'a> {
    pub folder: Option<&'a Path>,
    pub as_of: Day,
    /// The user's settings for a runtime, on which a product's are laid.
    pub settings: &'a dyn Fn(Runtime) -> Settings,
    /// Told of each run as it starts: the sandbox, then the recording's name.
    pub progress: &'a dyn Fn(&str, &str),
}

impl Bench<'_> {
    /// Measures each in turn; an engine must come before its products. A sandbox that fails is a
    /// result. It is an error only if we are interrupted, or cannot write the folder.
    pub fn measure(&self, subjects: &[Subject]) -> Result<Vec<Measurement>> {
        let mut done: Vec<Measurement> = Vec::new();
        for subject in subjects {
            let mut measurement =
                Measurement { manifest: self.manifest(subject), runs: BTreeMap::new() };
            let folder = self.folder.map(|root| root.join(measurement.manifest.name()));
            if let Some(folder) = &folder {
                create_private_dir(folder)?;
                Manifest::forget(folder);
            }
            let is_plain = |it: &Product| it.settings == ProductSettings::default();
            let is_its_engine = |other: &&Measurement| {
                other.manifest.product.is_none() && other.manifest.runtime == subject.runtime
            };
            match done.iter().find(is_its_engine).filter(|_| subject.product.iter().all(is_plain)) {
                Some(engine) => {
                    measurement.manifest.shares_recordings = true;
                    measurement.manifest.runs = engine.manifest.runs.clone();
                    measurement.runs = engine.runs.clone();
                }
                None => self.run_all(&mut measurement, folder.as_deref())?,
            }
            folder.iter().try_for_each(|folder| measurement.manifest.save(folder))?;
            done.push(measurement);
        }
        Ok(done)
    }

    fn manifest(&self, subject: &Subject) -> Manifest {
        Manifest {
            format: FORMAT,
            runtime: subject.runtime,
            product: subject.product.clone(),
            shares_recordings: false,
            as_of: self.as_of,
            build: installed_build(subject.runtime, &(self.settings)(subject.runtime))
                .ok()
                .map(Into::into),
            runs: BTreeMap::new(),
        }
    }

    fn run_all(&self, measurement: &mut Measurement, folder: Option<&Path>) -> Result<()> {
        for scenario in SCENARIOS {
            self.run(measurement, folder, scenario, None)?;
            // What cannot do the least work would only time out again.
            if measurement.passed(LIGHT).is_err() {
                return Ok(());
            }
        }
        let runtime = measurement.manifest.runtime;
        for &layer in Layer::VARIANTS {
            if !measurement.passed(HEAVY).is_ok_and(|plain| !plain.is_in_force(layer)) {
                continue;
            }
            match hardening::host_lacks(layer, runtime) {
                Some(lack) => {
                    let attempt = Attempt::NotRun { why: lack.into() };
                    measurement.manifest.runs.insert(trial_name(layer).into(), attempt);
                }
                None => self.run(measurement, folder, HEAVY, Some(Trial { layer, runtime }))?,
            }
        }
        Ok(())
    }

    fn run(
        &self,
        Measurement { manifest, runs }: &mut Measurement,
        folder: Option<&Path>,
        scenario: &str,
        trial: Option<Trial>,
    ) -> Result<()> {
        let name = trial.map_or(scenario.to_owned(), |trial| trial_name(trial.layer));
        (self.progress)(manifest.name(), &name);
        let (runtime, scenario) = (manifest.runtime, Scenario::load(scenario)?);
        let mut plan = Plan { runtime, scenario, settings: (self.settings)(runtime) };
        if let Some(Product { settings, .. }) = &manifest.product {
            plan.settings.flags.extend(settings.flags.iter().map(ToString::to_string));
            plan.settings.nested_kvm = settings.nested_kvm;
            if settings.privileged {
                plan.settings.profile = Profile::Privileged;
            }
        }
        let output = folder.map(|folder| recording_path(folder, &name));
        let mut options = Options { output, ..Options::default() };
        // The report reads only syscalls, and LSM hooks take seconds to attach and detach.
        options.scope.surfaces = Some(BTreeSet::new());
        let mut watcher = Watcher { trial, pids_limited: HeldRoles::new() };
        let finished = runtime::run(&plan, options, &mut watcher);
        if let Some(signal) = interrupt::received() {
            bail!(
                "stopped by {signal}; `study --from` reports on the sandboxes that were finished"
            );
        }
        let attempt = match finished {
            Ok(finished) => {
                runs.insert(name.as_str().into(), finished.run);
                Attempt::Recorded { pids_limited: watcher.pids_limited }
            }
            Err(error) => Attempt::NotRun { why: format!("{error:#}").into() },
        };
        manifest.runs.insert(name.into(), attempt);
        Ok(())
    }
}

/// Adds the layer on trial, and looks at the sandbox while it lives.
struct Watcher {
    trial: Option<Trial>,
    pids_limited: HeldRoles,
}

impl Hooks for Watcher {
    fn edit_spec(&mut self, spec: &mut Value, run_dir: &RunDir) -> Result<()> {
        self.trial.map_or(Ok(()), |trial| trial.edit_spec(spec, run_dir))
    }

    fn wrap(&mut self, mut command: Command, run_dir: &RunDir) -> Result<Command> {
        self.trial.map_or(Ok(()), |trial| trial.wrap(&mut command, run_dir))?;
        Ok(command)
    }

    fn inspect(&mut self, session: &Session) -> Result<()> {
        self.pids_limited = session.live().read(hardening::limited_roles);
        Ok(())
    }
}
