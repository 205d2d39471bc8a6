//! Reads the host: its kernel, processes, mounts and cgroups. Each kind of file has one parser, here.
//!
//! The [`ledger`] lists what we have made on the host, so that all of it is removed again.

pub(crate) mod cgroup;
pub(crate) mod kallsyms;
pub(crate) mod kernel;
pub(crate) mod ledger;
pub(crate) mod mounts;
pub(crate) mod process;
pub(crate) mod seccomp;
pub(crate) mod tracefs;
pub(crate) mod view;
