//! Picks the modules that a distribution's kernel needs to be a guest.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::image;

/// The disk and its file system, which takes crc32c without saying so.
const TO_BOOT: [&str; 5] = ["virtio_mmio", "virtio_pci", "virtio_blk", "crc32c_generic", "ext4"];

/// The devices that probes and the sweep open. The KVM module is always tried, so that whether the guest has
/// /dev/kvm depends on its monitor alone.
fn for_probes() -> [&'static str; 4] {
    let kvm = if Path::new("/sys/module/kvm_amd").exists() { "kvm-amd" } else { "kvm-intel" };
    [kvm, "fuse", "tun", "msr"]
}

pub(crate) struct Module {
    pub name: String,
    pub contents: Vec<u8>,
}

/// Uncompressed, in the order to load them. One that `folder` lacks is taken to be built in.
pub(crate) fn for_guest(folder: &Path) -> Result<Vec<Module>> {
    let index = fs::read_to_string(folder.join("modules.dep"))?;
    let read = |file: &str| {
        let path = folder.join(file);
        let contents =
            fs::read(&path).map_err(Into::into).and_then(|it| image::decompress_elf(&it));
        let contents = contents.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Module { name: name_of(file).to_owned(), contents })
    };
    load_order(&index, &[&TO_BOOT[..], &for_probes()].concat()).into_iter().map(read).collect()
}

/// A line of modules.dep is `file: needs…`, with what must be loaded first at the end.
fn load_order<'a>(index: &'a str, wanted: &[&str]) -> Vec<&'a str> {
    let mut order = Vec::new();
    for (file, needs) in index.lines().filter_map(|line| line.split_once(':')) {
        if wanted.contains(&name_of(file)) {
            for file in needs.split_whitespace().rev().chain([file]) {
                if !order.contains(&file) {
                    order.push(file);
                }
            }
        }
    }
    order
}

fn name_of(file: &str) -> &str {
    let name = file.rsplit_once('/').map_or(file, |(_, name)| name);
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_module_comes_once_after_what_it_needs() {
        let index = "a/blk.ko.xz: v/virtio.ko.xz v/ring.ko.xz\nb/other.ko:\nv/pci.ko: v/ring.ko.xz";
        let order = load_order(index, &["pci", "blk", "built_in"]);
        assert_eq!(order, ["v/ring.ko.xz", "v/virtio.ko.xz", "a/blk.ko.xz", "v/pci.ko"]);
    }
}
