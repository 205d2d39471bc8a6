//! Names the events of the surfaces below the syscall.

use std::{collections::HashMap, fs};

use aya::maps::MapData;
use observatory_common::kernel::{
    Interned, Key, SurfaceCode,
    surface::{BLOCK_DEVICE, CHARACTER_DEVICE, FILE_SYSTEMS, OPENED_TO_WRITE},
};
use observatory_core::model::{Surface, names, text::Text};

use super::{hooks::Hook, kvm};
use crate::kernel::collect::sys::Pod;

/// The name of a path or device that there was no room to keep.
const OTHER: &str = "(other)";
const PSEUDO_TERMINALS: std::ops::RangeInclusive<u64> = 136..=143;

pub type StringMap = aya::maps::HashMap<MapData, Pod<Interned>, u32>;

pub struct Lexicon {
    pub(super) hooks: Vec<Hook>,
    pub(super) kvm: kvm::Tracepoint,
    interned: StringMap,
    strings: HashMap<u64, Interned>,
}

impl Lexicon {
    pub fn new(interned: StringMap) -> Self {
        Self {
            hooks: Vec::new(),
            kvm: kvm::Tracepoint::default(),
            interned,
            strings: HashMap::new(),
        }
    }

    /// A key's surface, name and detail. `None` for a syscall.
    pub fn name(&mut self, key: &Key) -> Option<(Surface, Text, Option<Text>)> {
        let (number, detail) = (key.event.number(), Some(key.detail).filter(|_| !key.is_coarse()));
        Some(match key.event.surface() {
            SurfaceCode::LSM => {
                let hook = self.hooks.get(number as usize)?;
                let string = |id| {
                    Some(Text::from_c_bytes(&string(&mut self.strings, &self.interned, id)?.0))
                };
                (
                    Surface::Lsm,
                    hook.name.clone(),
                    detail.and_then(|detail| hook.detail(detail, string)),
                )
            }
            SurfaceCode::CAPABILITY => (Surface::Capability, names::capability(number), None),
            SurfaceCode::IO_URING => (Surface::IoUring, names::io_uring_operation(number), None),
            SurfaceCode::KVM_EXIT => (Surface::KvmExit, self.kvm.reason(number), None),
            SurfaceCode::PATH => {
                let name = detail.and_then(|detail| self.path(number & !OPENED_TO_WRITE, detail));
                let access = (number & OPENED_TO_WRITE != 0).then(|| "write".into());
                (Surface::Path, name.unwrap_or_else(|| OTHER.into()), access)
            }
            _ => return None,
        })
    }

    fn path(&mut self, kind: u32, detail: u64) -> Option<Text> {
        match kind {
            CHARACTER_DEVICE => return Some(device("char", detail)),
            BLOCK_DEVICE => return Some(device("block", detail)),
            _ => {}
        }
        let file_system = FILE_SYSTEMS.get(kind as usize)?;
        let Interned(bytes) = string(&mut self.strings, &self.interned, detail)?;
        let mut path = file_system.mount_point.as_bytes().to_vec();
        // A path that fills its buffer has lost its first components.
        if file_system.folds_folders
            || bytes[Interned::BYTES - 2] != 0
            || bytes[Interned::BYTES - 1] != 0
        {
            path.extend(b"/*");
        }
        for component in bytes.rsplit(|&byte| byte == 0).filter(|component| !component.is_empty()) {
            path.push(b'/');
            path.extend(component);
        }
        Some(Text::from_bytes(&path))
    }
}

fn string(known: &mut HashMap<u64, Interned>, interned: &StringMap, id: u64) -> Option<Interned> {
    if id != 0 && !known.contains_key(&id) {
        known.extend(interned.iter().flatten().map(|(Pod(string), id)| (id.into(), string)));
    }
    known.get(&id).copied()
}

/// A device under the name that the host's kernel gives it.
fn device(class: &str, number: u64) -> Text {
    let (major, minor) = (number >> 20, number & 0xf_ffff);
    if class == "char" && PSEUDO_TERMINALS.contains(&major) {
        return "/dev/pts/N".into();
    }
    let facts =
        fs::read_to_string(format!("/sys/dev/{class}/{major}:{minor}/uevent")).unwrap_or_default();
    match facts.lines().find_map(|line| line.strip_prefix("DEVNAME=")) {
        Some(name) => format!("/dev/{name}").into(),
        None => format!("/dev/{class}/{major}:{minor}").into(),
    }
}
