//! Names the events of the surfaces below the syscall.

mod hooks;
mod kvm;
mod netlink;

use std::fs;

use observatory_common::kernel::{
    Interned, Key, SurfaceCode,
    kvm::{KvmEvent, KvmRequest},
    surface::{
        ANONYMOUS_FILE, BLOCK_DEVICE, CHARACTER_DEVICE, FILE_SYSTEMS, NetlinkMessage,
        OPENED_TO_WRITE,
    },
};
use observatory_core::model::{
    Mode, Row, Surface, Text,
    names::{self, KvmTarget, NetlinkProtocol},
};

use self::{hooks::Hook, kvm::ExitReasons, netlink::NetlinkNames};
use crate::{
    arch::ARCH,
    bpf::{Btf, Scope, SharedMemory},
    host::tracefs::Tracefs,
};

pub(crate) use self::netlink::ask_for_family;

const PSEUDO_TERMINALS: std::ops::RangeInclusive<u64> = 136..=143;

/// What only the running kernel can tell.
pub(crate) struct EventNames {
    /// The hooks to watch. An event's number is an index into them.
    pub hooks: Vec<Hook>,
    /// The names of KVM's exits, or why the exits cannot be watched.
    pub kvm: Result<ExitReasons, String>,
    netlink: NetlinkNames,
}

impl EventNames {
    pub(crate) fn new(btf: &Btf, mode: Mode, scope: &Scope, tracefs: Option<&Tracefs>) -> Self {
        let kvm = ExitReasons::read(tracefs).map_err(|error| format!("{error:#}"));
        Self { hooks: hooks::choose(btf, mode, scope), kvm, netlink: NetlinkNames::default() }
    }

    /// A key's surface, name and detail. `None` for a syscall.
    pub(crate) fn name(
        &self,
        key: &Key,
        shared: &SharedMemory,
    ) -> Option<(Surface, Text, Option<Text>)> {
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
            SurfaceCode::NETLINK => self.netlink(number, detail.map(NetlinkMessage), shared),
            SurfaceCode::KVM_REQUEST => kvm_request(KvmRequest(number.try_into().ok()?), detail)?,
            SurfaceCode::IOCTL_TARGET => {
                let name = detail.and_then(|detail| ioctl_target(number, detail, shared));
                (Surface::IoctlTarget, name.unwrap_or_else(|| Row::OTHER.into()), None)
            }
            _ => return None,
        })
    }

    /// Whether the key's detail is a number that has no name.
    pub(crate) fn is_nameless(&self, key: &Key) -> bool {
        let number = key.event.number();
        match key.event.surface() {
            SurfaceCode::LSM => {
                self.hooks.get(number as usize).is_some_and(|it| it.is_nameless(key.detail))
            }
            SurfaceCode::NETLINK => self
                .netlink
                .message_type(NetlinkProtocol(number), NetlinkMessage(key.detail))
                .is_none(),
            SurfaceCode::KVM_REQUEST => {
                let target = u8::try_from(number).ok().and_then(|it| kvm_target(KvmRequest(it)));
                target.is_some_and(|target| target.known(ARCH, key.detail).is_none())
            }
            _ => false,
        }
    }

    fn netlink(
        &self,
        protocol: u32,
        message: Option<NetlinkMessage>,
        shared: &SharedMemory,
    ) -> (Surface, Text, Option<Text>) {
        let protocol = NetlinkProtocol(protocol);
        let mut detail = protocol.name();
        let Some(message) = message else {
            return (Surface::Netlink, Row::OTHER.into(), Some(detail.into()));
        };
        if let Some(kind) = shared.string(message.kind()) {
            detail += &format!("/{}", Text::from_c_bytes(&kind.0));
        } else if protocol == NetlinkProtocol::GENERIC && message != NetlinkMessage::MALFORMED {
            detail += &format!("/command_{}", message.command());
        }
        let name = self.netlink.message_type(protocol, message);
        let name = name.unwrap_or_else(|| format!("type_{:#x}", message.message_type()).into());
        (Surface::Netlink, name, Some(detail.into()))
    }
}

fn kvm_target(request: KvmRequest) -> Option<KvmTarget> {
    Some(match request.target() {
        KvmEvent::PORT => KvmTarget::Port,
        KvmEvent::MMIO => KvmTarget::Mmio,
        KvmEvent::MSR => KvmTarget::Msr,
        KvmEvent::CPUID => KvmTarget::Cpuid,
        KvmEvent::SYSTEM_REGISTER => KvmTarget::Sysreg,
        KvmEvent::HYPERCALL => KvmTarget::Hypercall,
        _ => return None,
    })
}

fn kvm_request(request: KvmRequest, address: Option<u64>) -> Option<(Surface, Text, Option<Text>)> {
    let target = kvm_target(request)?;
    let access = match target {
        KvmTarget::Cpuid | KvmTarget::Hypercall => "",
        _ if request.is_write() => "write/",
        _ => "read/",
    };
    let server = if request.is_served_by_vmm() { "vmm" } else { "kernel" };
    let name = address.map_or(Row::OTHER.into(), |address| target.name(ARCH, address).into());
    Some((Surface::KvmRequest, name, Some(format!("{access}{server}").into())))
}

fn ioctl_target(kind: u32, detail: u64, shared: &SharedMemory) -> Option<Text> {
    if matches!(kind, CHARACTER_DEVICE | BLOCK_DEVICE) {
        return path(kind, detail, shared);
    }
    let name = Text::from_c_bytes(&shared.string(detail)?.0);
    Some(match name.as_str() {
        // Without its index, as in `kvm-vcpu:3`, so that runs compare.
        name if kind == ANONYMOUS_FILE => {
            format!("anon_inode:{}", name.trim_matches(['[', ']']).split(':').next()?).into()
        }
        "sockfs" => "socket".into(),
        "pipefs" => "pipe".into(),
        file_system => format!("file:{file_system}").into(),
    })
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
