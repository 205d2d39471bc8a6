//! From a runtime to its driver.

use super::{Driver, Engine, Unavailable, oci, vm};
use crate::run::scenario::{Runtime, Settings};

impl Runtime {
    /// The runtime as it is installed, or what it lacks here and the fix.
    pub fn find(self, settings: &Settings) -> Result<Engine, Unavailable> {
        self.driver().find(settings)
    }

    pub(super) fn driver(self) -> &'static dyn Driver {
        match self {
            Self::Runc => &oci::Runc,
            Self::Runsc => &oci::Runsc,
            Self::Firecracker => &vm::Firecracker,
            Self::CloudHypervisor => &vm::CloudHypervisor,
            Self::Libkrun => &vm::Libkrun,
        }
    }
}
