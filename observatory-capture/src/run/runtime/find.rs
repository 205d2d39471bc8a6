//! From a runtime to its driver.

use super::{Driver, Engine, Unavailable, oci, vm};
use crate::run::scenario::{Network, Profile, Runtime, Settings};

impl Runtime {
    /// The runtime as it is installed, or what it lacks here and the fix.
    pub fn find(self, settings: &Settings) -> Result<Engine, Unavailable> {
        self.supports(settings)?;
        self.driver().find(settings)
    }

    pub(super) fn supports(self, settings: &Settings) -> Result<(), Unavailable> {
        let lacking = match self.is_microvm() {
            true if settings.network != Network::None => "--network",
            true if matches!(settings.profile, Profile::Bundle(_)) => "--bundle",
            true if settings.has_writable_mount() => "a writable mount",
            _ => return Ok(()),
        };
        let why = format!("only runc and runsc take {lacking}");
        Err(Unavailable::new(why, "leave that out, or pass --runtime runc,runsc"))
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
