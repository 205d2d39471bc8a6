//! What the guest is asked to do, step by step. See docs/scenarios.md.

mod network;
mod process;
mod settings;
mod spelling;
mod step;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use observatory_core::model::Text;
use observatory_support::files::input::{parse_toml, read_text};
use serde::Deserialize;
use spelling::unknown;
use strum::VariantArray;
use toml::Spanned;

pub use network::Network;
pub use process::{Capability, ImageDefaults, Job, ProcessSettings};
pub use settings::{Mount, Platform, Profile, Runtime, Settings, Timeout};
pub use step::{Activity, Step};

const MAX_FILE_BYTES: u64 = 256 * 1024;
const MAX_STEPS: usize = 200;

const BUILT_IN: [(&str, &str); 6] = [
    ("idle", include_str!("../../../../scenarios/idle.toml")),
    ("light", include_str!("../../../../scenarios/light.toml")),
    ("heavy", include_str!("../../../../scenarios/heavy.toml")),
    ("sweep", include_str!("../../../../scenarios/sweep.toml")),
    ("primitives", include_str!("../../../../scenarios/primitives.toml")),
    ("leaks", include_str!("../../../../scenarios/leaks.toml")),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub name: Text,
    /// The user's own root file system. With none, the guest's root holds only the agent.
    pub rootfs: Option<PathBuf>,
    /// The image that is to be the root. `rootfs` is set once it has been unpacked.
    pub image: Option<String>,
    /// The digest of that image's configuration, which Docker calls its id.
    pub image_digest: Option<Text>,
    pub process: ProcessSettings,
    pub steps: Vec<Step>,
    job: Option<Job>,
    settings: BTreeMap<Runtime, Settings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioFile {
    #[expect(dead_code, reason = "it is for those who read the file")]
    description: Option<Text>,
    rootfs: Option<Spanned<PathBuf>>,
    image: Option<Spanned<String>>,
    user: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    workdir: Option<String>,
    #[serde(default)]
    cap_add: Vec<Capability>,
    #[serde(default)]
    cap_drop: Vec<Capability>,
    #[serde(default)]
    mounts: Vec<Mount>,
    timeout: Option<Timeout>,
    #[serde(default)]
    step: Vec<Spanned<step::StepTable>>,
    #[serde(default)]
    runc: Settings,
    #[serde(default)]
    runsc: Settings,
    #[serde(default)]
    firecracker: Settings,
    #[serde(default, rename = "cloud-hypervisor")]
    cloud_hypervisor: Settings,
    #[serde(default)]
    libkrun: Settings,
}

impl Scenario {
    /// Takes the name of a built-in scenario, or the path of a file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        let word = path.to_string_lossy();
        if let Some((name, text)) =
            BUILT_IN.iter().find(|(name, _)| word.eq_ignore_ascii_case(name))
        {
            return Self::parse(text, Path::new(name));
        }
        if !path.exists() && !word.contains(['/', '.']) {
            bail!(
                "{}, or name a TOML file",
                unknown("scenario", &word, &BUILT_IN.map(|(name, _)| name))
            );
        }
        Self::parse(&read_text(path, MAX_FILE_BYTES)?, path)
    }

    /// Paths in the text are relative to the folder of `path`.
    fn parse(text: &str, path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let at = |start: usize| format!("{origin}, line {}", text[..start].split('\n').count());
        let folder = path.parent().unwrap_or(Path::new(""));
        let file: ScenarioFile = parse_toml(text, &origin)?;

        ensure!(!file.step.is_empty(), "{origin} has no [[step]]; a scenario needs at least one");
        ensure!(
            file.step.len() <= MAX_STEPS,
            "{origin} has more than the limit of {MAX_STEPS} steps"
        );
        let (mut steps, mut names) = (Vec::new(), BTreeSet::new());
        for table in file.step {
            let start = table.span().start;
            match Step::try_from(table.into_inner()) {
                Ok(step) if names.insert(step.name.clone()) => steps.push(step),
                Ok(Step { name, .. }) => {
                    bail!(
                        "{}: an earlier step is also `{name}`; give one another `name`",
                        at(start)
                    )
                }
                Err(problem) => bail!("{}: {problem}", at(start)),
            }
        }

        if let Some(image) = file.image.as_ref().filter(|_| file.rootfs.is_some()) {
            bail!(
                "{}: a scenario has either `image` or `rootfs`; remove one",
                at(image.span().start)
            );
        }
        let image = file.image.map(Spanned::into_inner).map(|image| {
            let path = image.split_once(':').map_or(image.as_str(), |(path, _)| path);
            let is_path = path.starts_with('.') || is_image(&folder.join(path));
            if is_path { folder.join(image).display().to_string() } else { image }
        });
        let process = ProcessSettings {
            user: file.user,
            env: file.env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            workdir: file.workdir,
            cap_add: file.cap_add,
            cap_drop: file.cap_drop,
            input: None,
        };
        let rootfs = file.rootfs.map(|rootfs| {
            let root = folder.join(rootfs.get_ref());
            ensure!(
                root.is_dir(),
                "{}: `rootfs` must be a folder, and {} is not",
                at(rootfs.span().start),
                root.display()
            );
            Ok(root)
        });
        let mut settings = BTreeMap::from([
            (Runtime::Runc, file.runc),
            (Runtime::Runsc, file.runsc),
            (Runtime::Firecracker, file.firecracker),
            (Runtime::CloudHypervisor, file.cloud_hypervisor),
            (Runtime::Libkrun, file.libkrun),
        ]);
        for (runtime, settings) in &mut settings {
            if let Some(key) = settings.key_foreign_to(*runtime) {
                let table = text.find(&format!("[{runtime}]")).map_or(origin.clone(), at);
                bail!("{table}: `{key}` means nothing to {runtime}; remove it");
            }
            settings.timeout = settings.timeout.or(file.timeout);
            settings.mounts.splice(..0, file.mounts.iter().cloned());
            settings.resolve_paths(folder);
        }
        Ok(Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().as_ref().into(),
            rootfs: rootfs.transpose()?,
            image,
            image_digest: None,
            process,
            steps,
            job: None,
            settings,
        })
    }

    /// One command, whose output and status go to the user. It has no step until it has a command,
    /// which may have to come from its image.
    pub fn of_job(job: Job) -> Self {
        let step = Step::of_command(job.words(&ImageDefaults::default()));
        Self {
            name: step.as_ref().map(|step| step.name.clone()).unwrap_or_default(),
            rootfs: None,
            image: None,
            image_digest: None,
            process: ProcessSettings::default(),
            steps: Vec::from_iter(step),
            job: Some(job),
            settings: BTreeMap::new(),
        }
    }

    pub fn is_job(&self) -> bool {
        self.job.is_some()
    }

    /// Adds a mount in every runtime.
    pub fn add_mount(&mut self, mount: &Mount) {
        for &runtime in Runtime::VARIANTS {
            self.settings.entry(runtime).or_default().mounts.push(mount.clone());
        }
    }

    /// Gives every runtime this profile.
    pub(super) fn set_profile(&mut self, profile: &Profile) {
        for &runtime in Runtime::VARIANTS {
            self.settings.entry(runtime).or_default().profile = profile.clone();
        }
    }

    /// Takes an unpacked image as the root, and its defaults wherever the scenario says nothing.
    pub(super) fn adopt_image(&mut self, root: PathBuf, image: ImageDefaults) -> Result<()> {
        if let Some(job) = &self.job {
            let step = Step::of_command(job.words(&image))
                .context("the image has no command of its own; name one after `--`")?;
            (self.name, self.steps) = (step.name.clone(), vec![step]);
        }
        self.rootfs = Some(root);
        let process = &mut self.process;
        process.env.splice(..0, image.env);
        process.user = process.user.take().or(image.user);
        process.workdir = process.workdir.take().or(image.workdir);
        Ok(())
    }

    /// What the scenario asks of this runtime.
    pub fn settings(&self, runtime: Runtime) -> Settings {
        self.settings.get(&runtime).cloned().unwrap_or_default()
    }

    /// Whether the guest runs anything but our own agent.
    pub fn runs_commands(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.activity, Activity::Command(_)))
    }
}

/// Whether an archive or a layout is there. A folder may merely share an image's name, as `python` does.
pub(super) fn is_image(path: &Path) -> bool {
    path.is_file() || ["index.json", "manifest.json"].iter().any(|name| path.join(name).exists())
}

#[cfg(test)]
mod tests {
    use observatory_common::protocol::PROBES;

    use super::*;

    fn parse(text: &str) -> Result<Scenario> {
        Scenario::parse(text, Path::new("dir/mine.toml"))
    }

    #[test]
    fn built_in_scenarios_load_and_run_only_the_agent() {
        for (name, _) in BUILT_IN {
            assert!(!Scenario::load(name.to_uppercase()).unwrap().runs_commands());
        }
        let steps = Scenario::load("primitives").unwrap().steps;
        assert!(steps.iter().map(|step| step.name.as_str()).eq(PROBES));
    }

    #[test]
    fn settings_reach_their_runtime_with_paths_beside_the_file() {
        let scenario = parse(
            "timeout = '2m'\n[[step]]\nwork = 'Files'\n[runc]\nprofile = 'tight.json'\n\
             [runsc]\nplatform = 'KVM'\nflags = ['--directfs=false']\ntimeout = 5",
        )
        .unwrap();
        let (runc, runsc) = (scenario.settings(Runtime::Runc), scenario.settings(Runtime::Runsc));
        assert_eq!(runc.profile, Profile::Seccomp("dir/tight.json".into()));
        assert_eq!((runc.timeout, runsc.timeout), ("120s".parse().ok(), "5s".parse().ok()));
        assert_eq!((runc.flags.len(), runsc.flags.len()), (0, 1));
        assert_eq!(runsc.platform, Some(Platform::Kvm));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let cases = [
            ("[[step]]\nwrok = 'files'", "line 2: unknown field `wrok`"),
            ("[[step]]\n\nwork = 'flies'", "line 3: there is no work `flies`; try `files`"),
            ("[[step]]\nprobe = 'iouring'", "line 2: there is no probe `iouring`; try `io_uring`"),
            ("\n[[step]]\nname = 'x'", "line 2: a step needs exactly one of"),
            ("[[step]]\nwork = 'wait'\nleaks = true", "line 1: a step needs exactly one of"),
            ("[[step]]\ncommand = []", "line 1: `command` needs a program"),
            ("[[step]]\nwork = 'wait'\nrounds = 0", "line 3: invalid value"),
            ("[[step]]\nwork = 'wait'\n[[step]]\nwork = 'wait'", "line 3: an earlier step"),
            ("rootfs = 'none'\n[[step]]\nwork = 'wait'", "line 1: `rootfs` must be a folder"),
            ("timeout = 0\n[[step]]\nwork = 'wait'", "line 1: a time-out must be"),
            (
                "[[step]]\nwork = 'wait'\n[runc]\nplatform = 'kvm'",
                "line 3: `platform` means nothing",
            ),
            ("", "has no [[step]]"),
        ];
        for (text, expected) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("dir/mine.toml") && error.contains(expected), "{error}");
        }
    }
}
