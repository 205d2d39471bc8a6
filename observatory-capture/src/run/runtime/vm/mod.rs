//! The drivers of the microVM monitors. Each boots the same agent as a container runs.

mod cloud_hypervisor;
mod disk;
mod disk_guest;
mod firecracker;
mod image;
mod initramfs;
mod kernel;
pub mod libkrun;
mod modules;
mod monitor;
mod root;

pub use cloud_hypervisor::CloudHypervisor;
use disk_guest::DiskGuest;
pub use firecracker::Firecracker;
pub use libkrun::Libkrun;
use monitor::{Ending, MEMORY_MIB, PATIENCE, VCPUS, monitor_command, nested_kvm_setting};
