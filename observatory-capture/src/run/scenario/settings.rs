//! The runtimes, and what a scenario or the command line may ask of each.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use observatory_support::{files::input::parse_duration, vocabulary};
use serde::{Deserialize, Deserializer, de::Error};
use strum::VariantArray;

use super::{Network, unknown};

vocabulary! {
    pub Runtime {
        Runc = "runc",
        Runsc = "runsc",
        Firecracker = "firecracker",
        CloudHypervisor = "cloud-hypervisor",
        Libkrun = "libkrun",
    }
}

impl Runtime {
    /// As `from_str`, with an error for a person.
    pub fn named(word: &str) -> Result<Self, String> {
        named("runtime", word)
    }

    /// Whether the guest boots a kernel of its own.
    pub fn is_microvm(self) -> bool {
        !matches!(self, Self::Runc | Self::Runsc)
    }
}

vocabulary! {
    /// How runsc catches the guest's calls.
    pub Platform {
        Ptrace = "ptrace",
        Systrap = "systrap",
        Kvm = "kvm",
    }
}

impl Platform {
    /// As `from_str`, with an error for a person.
    pub fn named(word: &str) -> Result<Self, String> {
        named("platform", word)
    }
}

fn named<T>(kind: &str, word: &str) -> Result<T, String>
where
    T: FromStr + VariantArray + Copy + Into<&'static str>,
{
    let choices: Vec<&str> = T::VARIANTS.iter().map(|&choice| choice.into()).collect();
    word.trim().parse().map_err(|_| unknown(kind, word, &choices))
}

/// How a container is confined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Profile {
    /// Ours, in the manner of Docker's.
    #[default]
    Default,
    /// As `runc spec` writes: three capabilities and no seccomp filter.
    Bare,
    /// Every capability, the host's devices, nothing masked and no seccomp filter.
    Privileged,
    /// The default, with the seccomp rules of this file.
    Seccomp(PathBuf),
    /// As the config.json in this folder says.
    Bundle(PathBuf),
}

impl Profile {
    const NAMED: [(&str, Self); 3] =
        [("default", Self::Default), ("bare", Self::Bare), ("privileged", Self::Privileged)];
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match Self::NAMED.into_iter().find(|(name, _)| word.trim().eq_ignore_ascii_case(name)) {
            Some((_, profile)) => Ok(profile),
            None if word.contains(['/', '.']) => Ok(Self::Seccomp(word.into())),
            None => Err(unknown("profile", word, &Self::NAMED.map(|(name, _)| name))
                + ", or name a seccomp profile's file"),
        }
    }
}

impl TryFrom<String> for Profile {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        word.parse()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Bare => f.write_str("bare"),
            Self::Privileged => f.write_str("privileged"),
            Self::Bundle(_) => f.write_str("bundle"),
            Self::Seccomp(path) => path.file_name().unwrap_or_default().display().fmt(f),
        }
    }
}

/// How long a sandbox may take to start, to do one step, or to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
        let sensible =
            parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= WEEK);
        sensible
            .map(Self)
            .ok_or("a time-out must be above 0 and at most a week, as 30s or 5m".into())
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(Error::custom)
    }
}

/// A file or folder of the host that the guest gets.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    #[serde(default)]
    pub writable: bool,
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, writable) = match text.rsplit_once(':') {
            Some((paths, access @ ("ro" | "rw"))) => (paths, access == "rw"),
            _ => (text, false),
        };
        match paths.rsplit_once(':') {
            Some((source, _)) if !Path::new(source).exists() => {
                Err("the host has no such file or folder".into())
            }
            Some((source, target)) if target.starts_with('/') => {
                Ok(Self { source: source.into(), target: target.into(), writable })
            }
            _ => Err("write the host's path and then the guest's, as in ./data:/data".into()),
        }
    }
}

/// The fields that a file cannot set are the user's own consent, given on the command line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Passed to the runtime, after our own flags.
    pub flags: Vec<String>,
    pub timeout: Option<Timeout>,
    pub mounts: Vec<Mount>,
    pub profile: Profile,
    /// `None` leaves it to the profile.
    pub no_new_privileges: Option<bool>,
    /// `None` leaves it to runsc.
    #[serde(deserialize_with = "platform")]
    pub platform: Option<Platform>,
    pub kernel: Option<PathBuf>,
    pub nested_kvm: bool,
    /// The runtime's program or library, in place of the installed one.
    #[serde(skip)]
    pub binary: Option<PathBuf>,
    #[serde(skip)]
    pub network: Network,
    /// Log the calls that the seccomp profile would refuse, and let them through.
    #[serde(skip)]
    pub log_refusals: bool,
    #[serde(skip)]
    pub allow_module_load: bool,
    #[serde(skip)]
    pub allow_privileged_command: bool,
    #[serde(skip)]
    pub keep_leaked_values: bool,
}

fn platform<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Platform>, D::Error> {
    Platform::named(&String::deserialize(from)?).map(Some).map_err(Error::custom)
}

impl Settings {
    /// A key that is set, though this runtime would ignore it.
    pub(super) fn key_foreign_to(&self, runtime: Runtime) -> Option<&'static str> {
        let vm = runtime.is_microvm();
        let keys = [
            ("profile", vm && self.profile != Profile::Default),
            ("no_new_privileges", vm && self.no_new_privileges.is_some()),
            ("platform", runtime != Runtime::Runsc && self.platform.is_some()),
            ("kernel", !vm && self.kernel.is_some()),
            ("nested_kvm", !vm && self.nested_kvm),
        ];
        keys.into_iter().find_map(|(key, foreign)| foreign.then_some(key))
    }

    pub(crate) fn has_writable_mount(&self) -> bool {
        self.mounts.iter().any(|mount| mount.writable)
    }

    /// Makes the host's paths relative to `folder`, that of the file which named them.
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        let seccomp = match &mut self.profile {
            Profile::Seccomp(path) => Some(path),
            _ => None,
        };
        let sources = self.mounts.iter_mut().map(|mount| &mut mount.source);
        for path in sources.chain(&mut self.kernel).chain(seccomp) {
            *path = folder.join(&*path);
        }
    }
}
