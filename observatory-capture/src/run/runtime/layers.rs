//! Shows the guest a folder of the host through an overlay.
//!
//! A read-only bind mount would not do. It still leads to the host's sockets and FIFOs, where an overlay
//! has inodes of its own that nobody listens on. Either one also uncovers the files that the host has
//! under a mount, so each such place is covered again here.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    os::unix::fs::{MetadataExt, chown},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};

use crate::host::{
    ledger,
    mounts::{self, Mount},
};

const NONE: Option<&str> = None;
/// An overlay takes none of these, and they can hold no socket or FIFO.
const BOUND_AS_THEY_ARE: [&str; 6] = ["exfat", "msdos", "vfat", "proc", "sysfs", "cgroup2"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    ReadOnly,
    /// The guest's writes go to memory.
    CopyOnWrite,
}

/// A folder on the run's tmpfs, for the parts of overlays.
pub(super) struct Layers {
    folder: PathBuf,
    made: AtomicU32,
}

impl Layers {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, made: AtomicU32::new(0) }
    }

    /// Returns a new path that shows the file or folder, with what is mounted below it, for reading only.
    pub(super) fn read_only(&self, source: &Path) -> Result<PathBuf> {
        let source = source.canonicalize()?;
        let facts = source.metadata()?;
        ensure!(
            facts.is_dir() || facts.is_file(),
            "a socket, FIFO or device cannot be made read-only; mount only files and folders"
        );
        let view = self.empty_like(&facts)?;
        self.show(&source, &view, Access::ReadOnly)?;
        Ok(view)
    }

    /// Shows `source`, which has no symlink in it, at `target`, with the ordinary file systems that are
    /// mounted below it.
    pub(super) fn show(&self, source: &Path, target: &Path, access: Access) -> Result<()> {
        let all = mounts_by_point()?;
        let holder = source.ancestors().find_map(|folder| all.get(folder));
        self.show_one(source, holder.map_or("", |mount| &mount.kind), target, access)?;
        for (mount, place) in below(&all, source, target) {
            let is_ordinary = mount.is_plain()
                && mount.kind != "devtmpfs"
                && !mount.point.starts_with(ledger::FOLDER)
                && mount.point.metadata().is_ok_and(|it| it.is_dir() || it.is_file());
            match place.symlink_metadata() {
                Ok(facts) if facts.is_symlink() => {}
                Ok(_) if is_ordinary => self.show_one(&mount.point, &mount.kind, &place, access)?,
                Ok(facts) => self.cover(&place, &facts, access)?,
                // It lies below a place that was covered.
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Returns a new folder that shows `above` laid over `source`, and takes writes into `above`. Where
    /// something is mounted below `source`, it is empty.
    pub(super) fn lay_over(&self, source: &Path, above: &Path) -> Result<PathBuf> {
        let source = source.canonicalize()?;
        let merged = self.empty_like(&source.metadata()?)?;
        self.overlay(&source, Some(above), &merged)?;
        for (_, place) in below(&mounts_by_point()?, &source, &merged) {
            if let Some(facts) = place.symlink_metadata().ok().filter(|it| !it.is_symlink()) {
                self.cover(&place, &facts, Access::CopyOnWrite)?;
            }
        }
        Ok(merged)
    }

    fn show_one(&self, source: &Path, kind: &str, target: &Path, access: Access) -> Result<()> {
        let facts = source.metadata()?;
        if !facts.is_dir() || BOUND_AS_THEY_ARE.contains(&kind) {
            return bind(source, target, Access::ReadOnly);
        }
        let above = (access == Access::CopyOnWrite).then(|| self.empty_like(&facts)).transpose()?;
        self.overlay(source, above.as_deref(), target)
    }

    /// Puts an empty folder or file, like the one with these facts, over a place.
    pub(super) fn cover(&self, place: &Path, facts: &Metadata, access: Access) -> Result<()> {
        bind(&self.empty_like(facts)?, place, access)
    }

    fn overlay(&self, source: &Path, above: Option<&Path>, target: &Path) -> Result<()> {
        let facts = source.metadata()?;
        let (lower, spare) = (self.empty_like(&facts)?, self.empty_like(&facts)?);
        // The user's path may hold the commas and colons that separate options; ours cannot.
        mount(Some(source), &lower, NONE, MsFlags::MS_BIND, NONE)?;
        let (lower, spare) = (lower.display(), spare.display());
        let options = match above {
            Some(above) => format!("lowerdir={lower},upperdir={},workdir={spare}", above.display()),
            // With no upper layer, the kernel wants two lower ones.
            None => format!("lowerdir={lower}:{spare}"),
        };
        let flags = above.map_or(MsFlags::MS_NOSUID | MsFlags::MS_NODEV, |_| MsFlags::empty());
        mount(Some("overlay"), target, Some("overlay"), flags, Some(options.as_str()))
            .with_context(|| {
                format!(
                    "cannot mount an overlay on {}; the kernel needs overlayfs, and that must take the \
                     folder's file system",
                    source.display()
                )
            })
    }

    /// A new, empty folder or file with this owner and mode.
    fn empty_like(&self, facts: &Metadata) -> Result<PathBuf> {
        let path = self.folder.join(format!("layer-{}", self.made.fetch_add(1, Ordering::Relaxed)));
        if facts.is_dir() {
            fs::create_dir(&path)?
        } else {
            drop(File::create_new(&path)?)
        }
        chown(&path, Some(facts.uid()), Some(facts.gid()))?;
        fs::set_permissions(&path, facts.permissions())?;
        Ok(path)
    }
}

/// The topmost mount at each point. A folder comes before all that is below it.
fn mounts_by_point() -> Result<BTreeMap<PathBuf, Mount>> {
    let all = mounts::of("thread-self").context("cannot read the table of mounts; mount /proc")?;
    Ok(all.into_iter().map(|mount| (mount.point.clone(), mount)).collect())
}

/// Each mount below `source`, with its place below `target`.
fn below<'a>(
    all: &'a BTreeMap<PathBuf, Mount>,
    source: &'a Path,
    target: &'a Path,
) -> impl Iterator<Item = (&'a Mount, PathBuf)> {
    let others = all.values().filter(move |mount| mount.point != source);
    others
        .filter_map(move |mount| Some((mount, target.join(mount.point.strip_prefix(source).ok()?))))
}

fn bind(source: &Path, target: &Path, access: Access) -> Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)?;
    if access == Access::ReadOnly {
        let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        mount(NONE, target, NONE, flags | MsFlags::MS_NOSUID | MsFlags::MS_NODEV, NONE)?;
    }
    Ok(())
}
