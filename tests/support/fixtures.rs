//! Recordings that this machine cannot make, and files of the oldest format, which must still open.

use super::command::Scratch;

macro_rules! embedded {
    ($($path:literal),* $(,)?) => { &[$(($path, include_bytes!(concat!("../fixtures/", $path)))),*] };
}

const FIXTURES: &[(&str, &[u8])] = embedded![
    "architectures/arm.obs.zst",
    "format-1.obs",
    "vms/cloud-hypervisor.obs.zst",
    "vms/firecracker.obs.zst",
    "released/three-containers.baseline",
    "released/three-containers.obs.zst",
];

/// A folder with a copy of each fixture, under its file name.
pub fn with_fixtures() -> Scratch {
    let scratch = Scratch::new();
    for (path, bytes) in FIXTURES {
        scratch.write(path.rsplit('/').next().unwrap(), bytes);
    }
    scratch
}
