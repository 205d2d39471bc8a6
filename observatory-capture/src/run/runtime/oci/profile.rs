//! What each [`Profile`] confines a container with.

use anyhow::Result;
use observatory_core::{
    analysis::seccomp::{self, Container},
    model::names,
};
use observatory_support::files::input::parse_toml;
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};
use serde::Deserialize;

use super::Bundle;
use crate::{
    arch::ARCH,
    host::kernel,
    run::scenario::{ProcessSettings, Profile},
};

const DEFAULT: &str = include_str!("../../../../../scenarios/profiles/default.toml");

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Confines {
    pub capabilities: Vec<String>,
    pub no_new_privileges: bool,
    pub masked_paths: Vec<String>,
    pub readonly_paths: Vec<String>,
    /// Resolved for these capabilities, on this host.
    pub seccomp: Option<seccomp::Profile>,
}

impl Confines {
    pub(crate) fn of(profile: &Profile, process: &ProcessSettings) -> Result<Self> {
        let default = parse_toml(DEFAULT, "the default profile")?;
        let usual = match profile {
            Profile::Default => default,
            Profile::Bare => Self {
                capabilities: ["CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"]
                    .map(String::from)
                    .into(),
                no_new_privileges: true,
                seccomp: None,
                ..default
            },
            Profile::Privileged => Self { capabilities: our_capabilities(), ..Self::default() },
            Profile::Bundle(folder) => Bundle::read(folder)?.confines()?,
            Profile::Seccomp(path) => {
                Self { seccomp: Some(seccomp::Profile::read(path)?), ..default }
            }
        };
        let capabilities = process.capabilities(&usual.capabilities, &our_capabilities());
        let kernel = &kernel::release();
        let container = Container { arch: ARCH, kernel, capabilities: &capabilities };
        let seccomp = usual.seccomp.as_ref().map(|profile| profile.resolve(&container));
        Ok(Self { capabilities, seccomp, ..usual })
    }
}

/// Our bounding set: a runtime can grant no more.
fn our_capabilities() -> Vec<String> {
    let held = |&number: &u32| {
        capability_is_in_bounding_set(CapabilitySet::from_bits_retain(1 << number)) == Ok(true)
    };
    (0..64).filter(held).map(|number| names::capability(number).to_string()).collect()
}
