//! What is wrong with a plan, before it runs and after.

use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use observatory_core::{footprint::Run, model::Text};

use observatory_support::files::printable;

use super::{Plan, oci, program, user};
use crate::{
    gates,
    run::scenario::{Activity, Mount, Network, Profile, Runtime},
};

/// With any of these, root in a container has ways to become root on the host.
const HOST_CAPABILITIES: [&str; 6] = [
    "ALL",
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_RAWIO",
    "CAP_SYS_BOOT",
    "CAP_DAC_READ_SEARCH",
];

/// What the guest must not be able to write to, for a path of the host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writing {
    ToItsFolders,
    /// And to those.
    ToItself,
}

impl Plan {
    /// Finds the mistakes that can be found without starting anything.
    pub fn check(&self) -> Result<()> {
        let Self { runtime, scenario, settings } = self;
        ensure!(
            scenario.image.is_none() || scenario.rootfs.is_some(),
            "the scenario's image is not unpacked; call `Image::unpack_for` first"
        );
        let may_take_over = !scenario.runs_commands() || settings.allow_privileged_command;
        ensure!(
            settings.profile != Profile::Privileged || may_take_over,
            "a command in a privileged container can take over this host; choose another profile, \
             or pass --allow-privileged-command if you trust it"
        );
        let mut added = scenario.process.cap_add.iter().map(|capability| capability.name());
        if let Some(name) = added.find(|name| HOST_CAPABILITIES.contains(name)) {
            ensure!(
                *runtime != Runtime::Runc || may_take_over,
                "with {name}, a command in runc can take over this host; leave that out, or pass \
                 --allow-privileged-command if you trust it"
            );
        }
        self.check_bundle()?;
        if scenario.steps.iter().any(|step| step.activity == Activity::Sweep) {
            self.check_sweep()?;
        }
        runtime.supports(settings)?;
        self.check_writable_mounts()?;
        user::identity(self)?;
        for step in &scenario.steps {
            if let Activity::Command(words) = &step.activity {
                program::program(self, words)?;
            }
        }
        if !runtime.is_microvm() {
            let seccomp = oci::Confines::of(&settings.profile, &scenario.process)?.seccomp;
            ensure!(
                seccomp.is_some() || !settings.log_refusals,
                "the profile {} has no seccomp filter, so there is nothing to log",
                settings.profile
            );
        }
        Ok(())
    }

    /// A bundle gets what it asks for, but not for a command or a sweep that could then harm the host.
    fn check_bundle(&self) -> Result<()> {
        let Some(bundle) = self.bundle()? else { return Ok(()) };
        let sweeps = self.scenario.steps.iter().any(|step| step.activity == Activity::Sweep);
        ensure!(
            !sweeps || bundle.makes("network"),
            "the sweep sends nothing beyond its own loopback; give the bundle a new network namespace"
        );
        if self.settings.allow_privileged_command || !sweeps && !self.scenario.runs_commands() {
            return Ok(());
        }
        let usual = oci::Confines::of(&Profile::Default, &Default::default())?.capabilities;
        let held = oci::Confines::of(&self.settings.profile, &self.scenario.process)?.capabilities;
        let is_too_much =
            |name: &String| HOST_CAPABILITIES.contains(&&**name) || sweeps && !usual.contains(name);
        let capability = held
            .into_iter()
            .find(is_too_much)
            .filter(|_| self.runtime == Runtime::Runc && !bundle.makes("user"));
        let shared = ["pid", "ipc"].into_iter().find(|kind| !bundle.makes(kind));
        // An engine binds single files from its own folder, such as /etc/hosts.
        let is_of_system = |it: &Mount| {
            it.writable
                && gates::is_system_path(&it.source)
                && (!it.source.is_file() || it.source.starts_with("/etc"))
        };
        let folder = bundle.binds().map(|(_, mount)| mount).find(is_of_system);
        let dangers = [
            capability,
            shared.map(|kind| format!("a shared {kind} namespace")),
            folder.map(|it| format!("a writable mount of {}", printable(&it.source))),
        ];
        dangers.into_iter().flatten().next().map_or(Ok(()), |what| {
            bail!("the bundle has {what}, so what runs in it can harm this host; pass --allow-privileged-command if you trust it")
        })
    }

    fn check_writable_mounts(&self) -> Result<()> {
        let Self { scenario, settings, .. } = self;
        for mount in settings.mounts.iter().filter(|mount| mount.writable) {
            ensure!(
                !gates::is_system_path(&mount.source),
                "{} is or lies in a system folder, so the guest could take over this host by writing to \
                 it; mount it for reading only, or make a folder for the job's results",
                mount.source.display()
            );
        }
        // These are opened again for each run, so an earlier guest could swap one for a symlink.
        let sources = settings.mounts.iter().map(|mount| &mount.source);
        for source in sources.chain(&scenario.rootfs) {
            self.ensure_unwritable(source, Writing::ToItsFolders)?;
        }
        let profile = match &settings.profile {
            Profile::Seccomp(path) | Profile::Bundle(path) => Some(path),
            _ => None,
        };
        profile.into_iter().chain(&settings.binary).try_for_each(|it| self.ensure_out_of_reach(it))
    }

    /// Fails if the guest could change what is at this path of the host, which need not exist yet.
    pub fn ensure_out_of_reach(&self, path: &Path) -> Result<()> {
        self.ensure_unwritable(path, Writing::ToItself)
    }

    fn ensure_unwritable(&self, path: &Path, writing: Writing) -> Result<()> {
        let given = path::absolute(path)?;
        let places = given.ancestors().skip(usize::from(writing == Writing::ToItsFolders));
        let places = Vec::from_iter(places.filter_map(|place| place.canonicalize().ok()));
        let target = given.canonicalize().ok();
        for mount in self.settings.mounts.iter().filter(|mount| mount.writable) {
            let Ok(source) = mount.source.canonicalize() else { continue };
            let mut places =
                places.iter().map(PathBuf::as_path).chain(target.iter().flat_map(|it| it.parent()));
            ensure!(
                !places.any(|place| place.starts_with(&source)),
                "the guest could change {}, since it may write to {}; mount a folder that holds only \
                 the job's results",
                path.display(),
                mount.source.display()
            );
        }
        Ok(())
    }

    fn check_sweep(&self) -> Result<()> {
        let Self { runtime, scenario, settings } = self;
        let has_added = *runtime == Runtime::Runc && !scenario.process.cap_add.is_empty();
        ensure!(
            settings.allow_privileged_command
                || !has_added && settings.profile != Profile::Privileged,
            "with these privileges the sweep's calls reach code that acts on the whole host; leave them \
             out, or pass --allow-privileged-command on a machine that you can spare"
        );
        ensure!(
            settings.network == Network::None,
            "the sweep sends nothing beyond its own loopback; leave out --network"
        );
        Ok(())
    }

    /// What became of the user's own seccomp profile in a run of this plan, where that is not
    /// what the profile says.
    pub fn profile_warnings(&self, run: &Run) -> Vec<String> {
        let Profile::Seccomp(_) = self.settings.profile else { return Vec::new() };
        let Ok(Some(profile)) = oci::seccomp(self) else { return Vec::new() };
        let mut warnings = profile.differences_from_installed(run);
        if let Some(last) = warnings.last_mut() {
            *last +=
                ". runc drops the rules for calls that its libseccomp does not know; update that";
        }
        let unknown = profile.unknown_syscalls();
        if !unknown.is_empty() {
            let names = Text::from(unknown.join("`, `"));
            warnings.push(format!(
                "these names are not syscalls, so the runtime ignores them: `{names}`"
            ));
        }
        warnings
    }
}
