//! The guest's disk: an ext4 image of its root.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::fstatvfs;
use observatory_core::model::Text;

use crate::run::runtime::{Unavailable, find_program};

const BLOCK: u64 = 4096;

/// Room for the guest's own files. The image is sparse, so it costs nothing until it is used.
const SPARE: Usage = Usage { bytes: 512 << 20, files: 16_384 };

pub(crate) fn find_formatter() -> Result<PathBuf, Unavailable> {
    find_program("mke2fs").ok_or_else(|| {
        Unavailable::new(
            "mke2fs, which makes the guest's disk, is not on PATH",
            "install e2fsprogs",
        )
    })
}

pub(crate) fn write(image: &Path, root: &Path) -> Result<()> {
    let file = File::create(image)?;
    let space = fstatvfs(&file)?;
    let mut usage = Usage::default();
    usage.add_folder(root, space.blocks_available() * space.fragment_size())?;
    let (bytes, files) = (usage.bytes + SPARE.bytes, usage.files + SPARE.files);
    file.set_len(bytes + bytes / 8)?;
    // With no journal, the guest touches its disk only during the step that asks it to.
    let output = Command::new(find_formatter()?)
        .args(["-q", "-F", "-t", "ext4", "-O", "^has_journal,^resize_inode", "-m", "0"])
        .args(["-b", &BLOCK.to_string(), "-N", &files.to_string(), "-d"])
        .args([root, image])
        .output()?;
    ensure!(
        output.status.success(),
        "cannot make the guest's disk: {}",
        Text::from_bytes(output.stderr.trim_ascii())
    );
    Ok(())
}

#[derive(Default)]
struct Usage {
    bytes: u64,
    files: u64,
}

impl Usage {
    fn add_folder(&mut self, folder: &Path, room: u64) -> Result<()> {
        for entry in fs::read_dir(folder).context("cannot read the guest's root")? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            self.bytes += metadata.len().next_multiple_of(BLOCK) + BLOCK;
            self.files += 1;
            ensure!(
                self.bytes <= room,
                "the guest's disk is kept in memory, where {} MiB are left for it; use a smaller \
                 rootfs and fewer mounts",
                room >> 20
            );
            if metadata.is_dir() {
                self.add_folder(&entry.path(), room)?;
            }
        }
        Ok(())
    }
}
