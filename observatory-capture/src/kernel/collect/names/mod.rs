//! Names the events of the surfaces below the syscall.

mod hooks;
mod kvm;

use std::fs;

use observatory_common::kernel::{
    Interned, Key, SurfaceCode,
    surface::{BLOCK_DEVICE, CHARACTER_DEVICE, FILE_SYSTEMS, OPENED_TO_WRITE},
};
use observatory_core::model::{Row, Surface, names, text::Text};

use self::{hooks::Hook, kvm::ExitReasons};
use super::{load::btf::Btf, scope::Scope, shared::SharedMemory};
use crate::kernel::mounts::Tracefs;

const PSEUDO_TERMINALS: std::ops::RangeInclusive<u64> = 136..=143;

/// What only the running kernel can tell.
pub struct EventNames {
    /// The hooks to watch. An event's number is an index into them.
    pub hooks: Vec<Hook>,
    /// Or why KVM's exits cannot be watched.
    pub kvm: Result<ExitReasons, String>,
}

impl EventNames {
    pub fn new(btf: &Btf, scope: &Scope, tracefs: Option<&Tracefs>) -> Self {
        let kvm = ExitReasons::read(tracefs).map_err(|error| format!("{error:#}"));
        Self { hooks: hooks::choose(btf, scope), kvm }
    }

    /// A key's surface, name and detail. `None` for a syscall.
    pub fn name(&self, key: &Key, shared: &SharedMemory) -> Option<(Surface, Text, Option<Text>)> {
        let (number, detail) = (key.event.number(), Some(key.detail).filter(|_| !key.is_coarse()));
        Some(match key.event.surface() {
            SurfaceCode::LSM => {
                let hook = self.hooks.get(number as usize)?;
                let string = |id| Some(Text::from_c_bytes(&shared.string(id)?.0));
                (
                    Surface::Lsm,
                    hook.name.clone(),
                    detail.and_then(|detail| hook.detail(detail, string)),
                )
            }
            SurfaceCode::CAPABILITY => (Surface::Capability, names::capability(number), None),
            SurfaceCode::IO_URING => (Surface::IoUring, names::io_uring_operation(number), None),
            SurfaceCode::KVM_EXIT => {
                (Surface::KvmExit, self.kvm.as_ref().ok()?.reason(number), None)
            }
            SurfaceCode::PATH => {
                let name =
                    detail.and_then(|detail| path(number & !OPENED_TO_WRITE, detail, shared));
                let access = (number & OPENED_TO_WRITE != 0).then(|| "write".into());
                (Surface::Path, name.unwrap_or_else(|| Row::OTHER.into()), access)
            }
            _ => return None,
        })
    }
}

fn path(kind: u32, detail: u64, shared: &SharedMemory) -> Option<Text> {
    match kind {
        CHARACTER_DEVICE => return Some(device("char", detail)),
        BLOCK_DEVICE => return Some(device("block", detail)),
        _ => {}
    }
    let file_system = FILE_SYSTEMS.get(kind as usize)?;
    let Interned(bytes) = shared.string(detail)?;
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
