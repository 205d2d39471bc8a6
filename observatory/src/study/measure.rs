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
        hardening::{self, HeldRoles, Layer, Trial},
        runtime::{self, Engine, Hooks, Plan, RunDir},
        scenario::{Activity, Network, Profile, Runtime, Scenario, Settings},
    },
    session::{Options, Session},
};
use observatory_catalog::{Catalog, Day, Product, ProductSettings};
use observatory_core::model::Text;
use observatory_support::{files::output::create_private_dir, phrase::shorten};
use serde_json::Value;
use strum::VariantArray;

use super::{
    HEAVY, LIGHT, REPEATS, SWEEP, WORKLOAD,
    measurement::{
        Attempt, FORMAT, Manifest, Measurement, is_plain_name, recording_path, trial_name,
    },
};

/// An engine with its own defaults, or with a product's.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub runtime: Runtime,
    pub product: Option<Product>,
}

impl Subject {
    pub(crate) fn of_product(product: Product, catalog: &Catalog) -> Result<Self> {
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
    pub(crate) fn name(&self) -> &str {
        self.product.as_ref().map_or(self.runtime.into(), |product| &product.name)
    }
}

/// What an installed engine says of its version. It needs neither root nor KVM, but for libkrun.
pub(crate) fn installed_build(runtime: Runtime, settings: &Settings) -> Result<String> {
    let engine = match runtime {
        Runtime::Libkrun => runtime.find(settings),
        _ => Engine::locate(runtime.into(), settings, "install it"),
    }?;
    let Some(version) = engine.version else { bail!("the installed {runtime} names no version") };
    if runtime != Runtime::Runc {
        return Ok(version.to_string());
    }
    // A distribution's patch level is not on the first line of `runc --version`, so take them all.
    let banner = Command::new(engine.program).arg("--version").output()?.stdout;
    Ok(String::from_utf8_lossy(&banner).split_whitespace().collect::<Vec<_>>().join(" "))
}

/// What is the same for every sandbox of a study.
pub(crate) struct Bench<'a> {
    pub folder: Option<&'a Path>,
    pub as_of: Day,
    /// The user's settings for a runtime, on which a product's are laid.
    pub settings: &'a dyn Fn(Runtime) -> Settings,
    pub keep_arguments: bool,
    /// Told of each run as it starts: the sandbox, then the recording's name.
    pub progress: &'a dyn Fn(&str, &str),
}

impl Bench<'_> {
    /// Measures each in turn; an engine must come before its products. A sandbox that fails is a
    /// result. It is an error only if we are interrupted, or cannot write the folder.
    /// `own` is the user's own workload, which takes the place of `heavy`.
    pub(crate) fn measure(
        &self,
        subjects: &[Subject],
        own: Option<&Scenario>,
    ) -> Result<Vec<Measurement>> {
        let mut done: Vec<Measurement> = Vec::new();
        for subject in subjects {
            let mut measurement =
                Measurement { manifest: self.manifest(subject, own), runs: BTreeMap::new() };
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
                None => self.run_all(&mut measurement, folder.as_deref(), own)?,
            }
            folder.iter().try_for_each(|folder| measurement.manifest.save(folder))?;
            done.push(measurement);
        }
        Ok(done)
    }

    fn manifest(&self, subject: &Subject, own: Option<&Scenario>) -> Manifest {
        Manifest {
            format: FORMAT,
            runtime: subject.runtime,
            product: subject.product.clone(),
            shares_recordings: false,
            as_of: self.as_of,
            build: installed_build(subject.runtime, &(self.settings)(subject.runtime))
                .ok()
                .map(Into::into),
            workload: own
                .and_then(|_| self.plan(subject.runtime, WORKLOAD, own).ok())
                .map(|plan| describe(&plan, self.keep_arguments)),
            image_digest: own.and_then(|own| own.image_digest.clone()),
            platform: self.plan(subject.runtime, LIGHT, own).ok().as_ref().and_then(platform),
            imported_as: None,
            runs: BTreeMap::new(),
        }
    }

    fn run_all(
        &self,
        measurement: &mut Measurement,
        folder: Option<&Path>,
        own: Option<&Scenario>,
    ) -> Result<()> {
        let (runtime, main) = (measurement.manifest.runtime, measurement.manifest.main_run());
        for name in measurement.manifest.plain_runs() {
            self.run(measurement, folder, (name, self.plan(runtime, name, own)?), None)?;
            // A sandbox that fails `light` would only fail the other runs too, perhaps slowly.
            if measurement.passed(LIGHT).is_err() {
                return Ok(());
            }
        }
        if measurement.passed(main).is_ok() {
            for name in REPEATS {
                self.run(measurement, folder, (name, self.plan(runtime, main, own)?), None)?;
            }
        }
        // It keeps to its own loopback, whatever network the workload has.
        let mut sweep = self.plan(runtime, SWEEP, own)?;
        (sweep.settings.network, sweep.settings.allow_privileged_command) = (Network::None, false);
        self.run(measurement, folder, (SWEEP, sweep), None)?;
        for &layer in Layer::VARIANTS {
            if !measurement.passed(main).is_ok_and(|plain| !plain.is_in_force(layer)) {
                continue;
            }
            let plan = self.plan(runtime, main, own)?;
            let shares_network = (layer == Layer::UserNamespace
                && plan.settings.network != Network::None)
                .then_some(
                    "a new user namespace needs a network of its own, and the job shares one",
                );
            match shares_network.or_else(|| hardening::host_lacks(layer, runtime)) {
                Some(lack) => {
                    let attempt = Attempt::NotRun { why: lack.into() };
                    measurement.manifest.runs.insert(trial_name(layer).into(), attempt);
                }
                None => {
                    self.run(
                        measurement,
                        folder,
                        (&trial_name(layer), plan),
                        Some(Trial { layer, runtime }),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The probes run in the sandbox that the user's workload gets, but as root and with no files.
    fn plan(&self, runtime: Runtime, name: &str, own: Option<&Scenario>) -> Result<Plan> {
        let mut settings = (self.settings)(runtime);
        let mut scenario = match own.filter(|_| name == WORKLOAD) {
            Some(own) => own.clone(),
            None => Scenario::load(name)?,
        };
        if let Some(own) = own {
            let theirs = own.settings(runtime);
            settings = Settings {
                flags: [theirs.flags, settings.flags].concat(),
                timeout: settings.timeout.or(theirs.timeout),
                mounts: if name == WORKLOAD { theirs.mounts } else { Vec::new() },
                profile: if settings.profile == Profile::Default {
                    theirs.profile
                } else {
                    settings.profile
                },
                no_new_privileges: theirs.no_new_privileges,
                platform: settings.platform.or(theirs.platform),
                kernel: settings.kernel.or(theirs.kernel),
                nested_kvm: theirs.nested_kvm,
                ..settings
            };
            scenario.process.cap_add.clone_from(&own.process.cap_add);
            scenario.process.cap_drop.clone_from(&own.process.cap_drop);
        }
        // `light` shows that the runtime works at all, and a profile made for other work may stop it.
        if name == LIGHT && matches!(settings.profile, Profile::Seccomp(_)) {
            settings.profile = Profile::Default;
        }
        Ok(Plan { runtime, scenario, settings })
    }

    /// Finds the mistakes in the user's workload and settings before anything runs.
    pub(crate) fn check(&self, subjects: &[Subject], own: Option<&Scenario>) -> Result<()> {
        let name = if own.is_some() { WORKLOAD } else { HEAVY };
        subjects.iter().try_for_each(|subject| {
            let plan = self.plan(subject.runtime, name, own)?;
            plan.check()?;
            self.folder.map_or(Ok(()), |folder| plan.ensure_out_of_reach(folder))
        })
    }

    fn run(
        &self,
        Measurement { manifest, runs }: &mut Measurement,
        folder: Option<&Path>,
        (name, mut plan): (&str, Plan),
        trial: Option<Trial>,
    ) -> Result<()> {
        (self.progress)(manifest.name(), name);
        if let Some(Product { settings, .. }) = &manifest.product {
            plan.settings.flags.extend(settings.flags.iter().map(ToString::to_string));
            plan.settings.nested_kvm |= settings.nested_kvm;
            if settings.privileged {
                plan.settings.profile = Profile::Privileged;
            }
        }
        let output = folder.map(|folder| recording_path(folder, name));
        let mut options = Options { output, ..Options::default() };
        options.privacy.keep_arguments = self.keep_arguments;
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
                if let Some(output) = finished.quote_last_output() {
                    log::warn!("{}: {name} failed; {output}", manifest.name());
                }
                runs.insert(name.into(), finished.run);
                Attempt::Recorded { pids_limited: watcher.pids_limited }
            }
            Err(error) => Attempt::NotRun { why: format!("{error:#}").into() },
        };
        manifest.runs.insert(name.into(), attempt);
        Ok(())
    }
}

/// runsc's platform: the one that was asked for, or else the default that its help gives.
fn platform(Plan { runtime, settings, .. }: &Plan) -> Option<Text> {
    let engine = runtime.find(settings).ok().filter(|_| *runtime == Runtime::Runsc)?;
    let by_flag =
        settings.flags.iter().rev().find_map(|flag| Some(flag.split_once("platform=")?.1.into()));
    by_flag.or(settings.platform.map(|it| it.to_string().into())).or_else(|| {
        let said = Command::new(engine.program).arg("flags").output().ok()?;
        let help = String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).into_owned();
        Some(
            help.split_once("-platform string")?
                .1
                .split_once("(default \"")?
                .1
                .split('"')
                .next()?
                .into(),
        )
    })
}

fn describe(plan @ Plan { scenario: own, .. }: &Plan, keep_arguments: bool) -> Text {
    let what = match own.steps.first().map(|step| &step.activity) {
        Some(Activity::Command(words)) if own.is_job() => {
            let words = if keep_arguments { words } else { &words[..words.len().min(1)] };
            format!("the command “{}”", shorten(&words.join(" "), 200))
        }
        _ => format!("the scenario {}", own.name),
    };
    let what = match (&own.image, &own.rootfs) {
        (Some(image), _) => format!("{what} from the image {image}"),
        (None, Some(root)) => format!("{what} from the root {}", root.display()),
        (None, None) => what,
    };
    match &plan.openings()[..] {
        [] => what.into(),
        openings => format!("{what} (with {})", openings.join(", ")).into(),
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

    fn inspect(&mut self, session: &Session, waiting: Option<u32>) -> Result<()> {
        self.pids_limited = session.live().read(|run| hardening::limited_roles(run, waiting));
        Ok(())
    }
}
