//! Where one run keeps its files: a tmpfs that only this process and its children can see.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, bail};
use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use observatory_common::protocol::INPUT_PATH;

use super::{AGENT, AGENT_PATH, layers::Layers, system_root};
use crate::{
    host::{
        ledger::{self, Ledger, Made},
        process,
    },
    run::{
        root_path::create_folder,
        scenario::{Mount, Scenario},
    },
};

const NONE: Option<&str> = None;

/// The agent's current folder, in a root that [`RunDir::root`] made.
pub(super) const SCRATCH_PATH: &str = "/.observatory/scratch";

/// Moves this thread, and those it starts from now on, into a mount namespace of their own.
///
/// Every run does it. Calling it before any thread starts keeps the whole process in one.
pub fn isolate_mounts() -> Result<()> {
    static OURS: AtomicU32 = AtomicU32::new(0);
    let current = || process::namespace("thread-self", "mnt");
    if current() == Some(OURS.load(Ordering::Relaxed)) {
        return Ok(());
    }
    match unshare(CloneFlags::CLONE_NEWNS) {
        Err(Errno::EPERM) => {
            bail!("starting a sandbox needs root (CAP_SYS_ADMIN); run it again with sudo")
        }
        other => other.context("cannot make a mount namespace")?,
    }
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
        .context("cannot make our mounts private; in a chroot, bind the root onto itself first")?;
    OURS.store(
        current().context("cannot read /proc/thread-self/ns; mount /proc")?,
        Ordering::Relaxed,
    );
    Ok(())
}

/// Dropping it removes the files, and all else that is in its ledger.
pub struct RunDir {
    folder: PathBuf,
    ledger: Ledger,
    layers: Layers,
}

impl RunDir {
    pub(crate) fn new() -> Result<Self> {
        isolate_mounts()?;
        let ledger = Ledger::open()?;
        let folder = Path::new(ledger::FOLDER).join(ledger.name());
        ledger.add(Made::MountPoint(folder.clone()))?;
        fs::create_dir(&folder)?;
        // The size bounds what a hostile guest can write.
        mount(Some("tmpfs"), &folder, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=711,size=25%"))
            .with_context(|| format!("cannot mount a tmpfs on {}", folder.display()))?;
        Ok(Self { layers: Layers::new(folder.clone()), folder, ledger })
    }

    /// Unique on this host: the name for this run's container and cgroups.
    pub(crate) fn name(&self) -> &str {
        self.ledger.name()
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.join(name)
    }

    /// Makes the guest's root: the agent, laid over the scenario's own root if it has one.
    /// What the guest writes never reaches the user's folder.
    pub(crate) fn root(&self, scenario: &Scenario, has_agent: bool) -> Result<PathBuf> {
        let ours = self.path("root");
        fs::create_dir(&ours)?;
        // Whatever our umask is, a guest in a user namespace must be able to work here.
        fs::set_permissions(&ours, Permissions::from_mode(0o755))?;
        if has_agent {
            let scratch = create_folder(&ours, SCRATCH_PATH.as_ref())?;
            fs::set_permissions(scratch, Permissions::from_mode(0o1777))?;
            let input = scenario.process.input.as_deref().map(|bytes| (INPUT_PATH, bytes, 0o444));
            for (path, bytes, mode) in [(AGENT_PATH, AGENT, 0o755)].into_iter().chain(input) {
                let file = ours.join(&path[1..]);
                fs::write(&file, bytes)
                    .with_context(|| format!("cannot write {path} into the guest's root"))?;
                fs::set_permissions(file, Permissions::from_mode(mode))?;
            }
        }
        let root = match &scenario.rootfs {
            None => ours,
            Some(theirs) if system_root::is_host_root(theirs) => {
                system_root::fill(&ours, &scenario.steps, &self.layers)?;
                ours
            }
            Some(theirs) => self.layers.lay_over(theirs, &ours)?,
        };
        if let Some(folder) = &scenario.process.workdir {
            create_folder(&root, folder.as_ref())
                .with_context(|| format!("cannot make the folder {folder} in the guest"))?;
        }
        Ok(root)
    }

    /// A path that shows the mount's source, for reading only unless it is writable. Bind it with the mounts below it.
    pub(crate) fn source_of(&self, Mount { source, target, writable }: &Mount) -> Result<PathBuf> {
        let view = match writable {
            true => source.canonicalize().map_err(Into::into),
            false => self.layers.read_only(source),
        };
        view.with_context(|| {
            format!("cannot mount {} at {} in the guest", source.display(), target.display())
        })
    }
}
