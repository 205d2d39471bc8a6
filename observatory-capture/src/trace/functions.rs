//! Kprobes on the kernel functions that a stream names.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use observatory_core::model::Text;
use observatory_support::phrase as text;

use crate::{
    bpf::{KprobeSource, refused},
    host::kallsyms::Kallsyms,
};

/// The probes stay for as long as the links that this returns.
pub(crate) fn attach<'a>(
    program: Option<&OwnedFd>,
    functions: impl Iterator<Item = &'a Text>,
) -> Result<Vec<OwnedFd>> {
    let attach = |(index, function): (u64, &Text)| {
        let (program, source) = program.zip(KprobeSource::find()).context(
            "this kernel has no kprobes, so a kernel function cannot be traced; boot one with CONFIG_KPROBES=y",
        )?;
        source.link(program.as_fd(), function, false, index).map_err(|error| {
            unknown(function).unwrap_or_else(|| refused(&format!("attach to {function}"), &error))
        })
    };
    (0..).zip(functions).map(attach).collect()
}

/// The error for a function that this kernel does not have.
fn unknown(function: &str) -> Option<anyhow::Error> {
    let symbols = Kallsyms::read().ok()?;
    let names = || (0..symbols.end()).map(|index| symbols.describe(index).0);
    if names().any(|name| name == function) {
        return None;
    }
    Some(match text::nearest(function, names()) {
        Some(near) => anyhow!("this kernel has no function `{function}`; did you mean `{near}`?"),
        None => anyhow!(
            "this kernel has no function `{function}`; if it is in a module, load that first"
        ),
    })
}
