//! Why a CVE has its tier, in words.

use std::fmt;

use observatory_support::phrase::{join, some_of};
use serde::{Serialize, Serializer};

use crate::analysis::cves::{Entered, Ground, Grounds};

const LISTED_MODULES: usize = 2;

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, "; "))
    }
}

impl Serialize for Grounds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Ground {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |modules| some_of(modules, LISTED_MODULES);
        let unknown_use = "it is not known whether the host uses this driver";
        match self {
            Self::Gate(why) => why.fmt(f),
            Self::Entered(Entered { function, is_ambiguous, is_inlined }) => {
                let doubt = if *is_ambiguous { ", or another function of that name," } else { "" };
                let inlined = if *is_inlined { ", and has its code inlined" } else { "" };
                write!(f, "{function}{doubt} was entered{inlined}")
            }
            Self::NoFile => f.write_str("the record names no file"),
            Self::NoGate => f.write_str("no gate is known to stand before it"),
            Self::OtherArchitecture(name) => write!(f, "it is code for {name}"),
            Self::FileNotBuilt => f.write_str("it is in this kernel's source, and is not built"),
            Self::FeatureNotBuilt => f.write_str("no file of that feature is built"),
            Self::FeatureAbsent => f.write_str("this kernel is built without it"),
            Self::NotInMap => f.write_str("the map lacks this file, whose code may have moved"),
            Self::DriverRuns => {
                f.write_str("the host has this driver, and the sandbox's I/O may pass through it")
            }
            Self::DriverNotLoaded(modules) => {
                write!(f, "the host has not loaded {}", listed(modules))
            }
            Self::DriverUnmapped => write!(f, "without a map, {unknown_use}"),
            Self::DriverUnknown => f.write_str(unknown_use),
            Self::ModulesBlocked(modules) => {
                write!(f, "the module {} is not loaded, and cannot be", listed(modules))
            }
            Self::ModulesNotLoaded(modules) => {
                write!(f, "it is in the module {}, which is not loaded", listed(modules))
            }
        }
    }
}
