//! The drivers of the microVM monitors. Each boots the same agent as a container runs.

mod cloud_hypervisor;
mod disk;
mod disk_guest;
mod firecracker;
mod image;
mod initramfs;
mod kernel;
mod libkrun;
mod modules;
mod monitor;
mod root;

pub(crate) use cloud_hypervisor::CloudHypervisor;
use disk_guest::DiskGuest;
pub(crate) use firecracker::Firecracker;
pub(super) use libkrun::Libkrun;
pub use libkrun::LibkrunGuest;
use monitor::{Ending, MEMORY_MIB, PATIENCE, VCPUS, monitor_command, nested_kvm_setting};
