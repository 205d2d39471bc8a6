//! The initramfs: the agent as `/init`, and the modules that it loads to reach its disk.

use std::{
    fs::File,
    io::{BufWriter, Cursor, Write},
    path::Path,
};

use anyhow::Result;
use cpio::NewcBuilder;

use super::{kernel::Kernel, modules};
use crate::run::runtime::AGENT;

const FILE: u32 = libc::S_IFREG | 0o755;
const FOLDER: u32 = libc::S_IFDIR | 0o755;

pub(crate) fn write(path: &Path, kernel: &Kernel) -> Result<()> {
    let modules = kernel.modules_folder().map(|folder| modules::for_guest(&folder));
    let modules = modules.transpose()?.unwrap_or_default();

    let entry = |name: &str, mode, bytes| (NewcBuilder::new(name).mode(mode), Cursor::new(bytes));
    let mut entries = vec![entry("init", FILE, AGENT), entry("modules", FOLDER, &[])];
    for (order, module) in modules.iter().enumerate() {
        entries.push(entry(&format!("modules/{order:03}-{}", module.name), FILE, &module.contents));
    }
    Ok(cpio::write_cpio(entries.into_iter(), BufWriter::new(File::create(path)?))?.flush()?)
}
