//! The table of leak probes, and how each one's readings are compared.

use Likeness::{Equal, HostCgroup, HostPath, Near, Overlap};

use super::{
    MAX_VALUE_BYTES, MAX_VALUES, Reading,
    reads::{self, digest},
};

/// When a guest's reading counts as the host's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Likeness {
    /// The two readings are the same.
    Equal,
    /// They have a value in common.
    Overlap,
    /// Each number is within this much of the host's, or within this fraction of it.
    Near { absolute: f64, relative: f64 },
    /// The guest names a path that exists below one of the host's mount points.
    HostPath,
    /// The guest names a cgroup that exists on the host.
    HostCgroup,
}

pub struct Probe {
    pub name: &'static str,
    read: fn() -> Vec<String>,
    pub likeness: Likeness,
    /// A guest with a kernel of its own may read the same as the host without having seen it.
    pub may_coincide: bool,
    /// The host's value moves within seconds.
    pub volatile: bool,
}

impl Probe {
    const fn new(name: &'static str, read: fn() -> Vec<String>, likeness: Likeness) -> Self {
        Self { name, read, likeness, may_coincide: false, volatile: false }
    }

    const fn may_coincide(self) -> Self {
        Self { may_coincide: true, ..self }
    }

    const fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    /// What this side can see; empty if nothing. It changes and consumes nothing.
    pub fn read(&self) -> Vec<String> {
        let values = (self.read)().into_iter().filter(|value| !value.is_empty());
        values.take(MAX_VALUES).map(bounded).collect()
    }
}

pub const PROBES: &[Probe] = &[
    Probe::new("kernel-release", reads::kernel_release, Equal).may_coincide(),
    Probe::new("kernel-build", reads::kernel_build, Equal).may_coincide(),
    Probe::new("kernel-cmdline", reads::kernel_cmdline, Equal),
    Probe::new("kernel-config", reads::kernel_config, Overlap).may_coincide(),
    Probe::new("kernel-modules", reads::kernel_modules, Equal).may_coincide(),
    Probe::new("kernel-symbols", reads::kernel_symbols, Equal).may_coincide(),
    Probe::new("kernel-log", reads::kernel_log, Overlap).volatile(),
    Probe::new("boot-id", reads::boot_id, Equal),
    Probe::new("boot-time", reads::boot_time, Near { absolute: 1.0, relative: 0.0 }),
    Probe::new("hostname", reads::hostname, Equal),
    Probe::new("machine-id", reads::machine_id, Overlap),
    Probe::new("cpu-model", reads::cpu_model, Overlap),
    Probe::new("cpu-brand-cpuid", reads::cpu_brand, Equal),
    Probe::new("cpu-microcode", reads::cpu_microcode, Equal).may_coincide(),
    Probe::new("cpu-count", reads::cpu_count, Equal).may_coincide(),
    Probe::new("cpu-vulnerabilities", reads::cpu_vulnerabilities, Equal).may_coincide(),
    Probe::new("ram-total", reads::ram_total, Equal),
    Probe::new("numa", reads::numa, Equal),
    Probe::new("swap", reads::swap, Overlap),
    Probe::new("load", reads::load, Near { absolute: 0.25, relative: 0.25 })
        .may_coincide()
        .volatile(),
    Probe::new("interrupts", reads::interrupts, Equal).may_coincide(),
    Probe::new("bios-product", || reads::dmi("product_name"), Equal),
    Probe::new("bios-vendor", || reads::dmi("bios_vendor"), Equal).may_coincide(),
    Probe::new("board-serial", || reads::dmi("board_serial"), Equal),
    Probe::new("product-uuid", || reads::dmi("product_uuid"), Equal),
    Probe::new("disk-names", reads::disk_names, Overlap),
    Probe::new("disk-serials", reads::disk_serials, Overlap),
    Probe::new("pci-devices", reads::pci_devices, Equal).may_coincide(),
    Probe::new("mac-addresses", reads::mac_addresses, Overlap),
    Probe::new("mount-paths", reads::mount_paths, HostPath),
    Probe::new("cgroup-path", reads::cgroup_paths, HostCgroup),
    Probe::new("host-processes", reads::processes, Overlap),
];

pub fn read_all() -> Vec<Reading> {
    PROBES.iter().map(|probe| Reading { name: probe.name.into(), values: probe.read() }).collect()
}

fn bounded(value: String) -> String {
    // Control characters would grow sixfold in a JSON frame.
    let value = value.replace(char::is_control, " ");
    if value.len() <= MAX_VALUE_BYTES {
        return value;
    }
    let digest = digest(value.as_bytes());
    format!("{}{digest}", &value[..value.floor_char_boundary(MAX_VALUE_BYTES - digest.len())])
}
