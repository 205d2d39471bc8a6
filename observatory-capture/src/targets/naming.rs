//! Gives each sandbox the name that its user knows, from its runtime's command line.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc, thread};

use observatory_core::model::{Sandbox, Text};

use super::{
    confined::Unit,
    containers::Containers,
    engines::{Description, short},
};
use crate::{
    collect::{Handle, Launch},
    host::process::{self, file_name},
    rules::{OciCommand, Rules, option_value},
};

/// Names the sandboxes that start from now on, on a thread that ends with the session.
pub(crate) fn start(handle: &Arc<Handle>) -> io::Result<()> {
    let (launches, handle) = (handle.descriptions.launches(), Arc::downgrade(handle));
    let work = move || {
        for launch in launches {
            let Some(handle) = handle.upgrade() else { return };
            name(&handle, launch);
        }
    };
    thread::Builder::new().name("naming".into()).spawn(work).map(drop)
}

fn name(handle: &Handle, launch: Launch) {
    match launch {
        Launch::Runtime { sandbox, runtime, pid, arguments } => {
            let arguments = arguments.unwrap_or_else(|| process::arguments(pid));
            let description = describe(&handle.rules, &runtime, pid, &arguments);
            handle
                .descriptions
                .revise(sandbox, |sandbox| description.apply_to(sandbox, &handle.privacy));
        }
        Launch::Guest { sandbox, runtime, pid, program } => {
            let mut is_unknown = false;
            handle.descriptions.revise(sandbox, |it| is_unknown = it.container_id.is_none());
            // Its runtime was not followed, as when only a cgroup is watched.
            let containers =
                (is_unknown && handle.rules.is_oci(&runtime)).then(Containers::running);
            let container = containers.as_ref().and_then(|all| all.holding(pid));
            let found = container.map(|it| Description::of_container(&it.id, it.bundle.as_deref()));
            let unit = (runtime == Sandbox::PROCESS).then(|| Unit::of(pid)).flatten();
            handle.descriptions.revise(sandbox, |sandbox| {
                found.unwrap_or_default().apply_to(sandbox, &handle.privacy);
                unit.into_iter().for_each(|it| it.apply_to(sandbox));
                set_program(sandbox, program);
            });
        }
    }
}

/// A sandbox that nobody has named, as bubblewrap's, is known by what runs in it.
pub(crate) fn set_program(sandbox: &mut Sandbox, program: Text) {
    let program = sandbox.program.get_or_insert(program);
    sandbox.name.get_or_insert_with(|| program.clone());
}

/// What is known of the sandbox that the process `pid` starts with these arguments.
pub(crate) fn describe(
    rules: &Rules,
    runtime: &str,
    pid: u32,
    arguments: &[Vec<u8>],
) -> Description {
    if rules.is_oci(runtime) {
        let Some(command) = OciCommand::parse(arguments) else { return Description::default() };
        let bundle = command.makes_container().then(|| bundle_of(pid, arguments)).flatten();
        return Description::of_container(&Text::from_bytes(command.id), bundle.as_deref());
    }
    let name = rules.name_given(runtime, arguments).map(|name| short(&name));
    // A runtime that is a library, as libkrun is, goes by the program that holds it.
    let program = arguments.first().map(|path| file_name(path));
    let host = program
        .filter(|_| rules.is_library(runtime) && runtime != Sandbox::PROCESS)
        .map(|it| short(&Text::from_bytes(it)));
    Description { name: name.or(host.clone()), program: host, ..Description::default() }
}

pub(crate) fn bundle_option(arguments: &[Vec<u8>]) -> Option<PathBuf> {
    let value = option_value(arguments, "bundle").or_else(|| option_value(arguments, "b"))?;
    Some(OsStr::from_bytes(value).into())
}

/// A runtime moves into its bundle, so a relative path may lead there already.
pub(crate) fn bundle_of(pid: u32, arguments: &[Vec<u8>]) -> Option<PathBuf> {
    let (given, folder) =
        (bundle_option(arguments).unwrap_or_default(), process::working_folder(pid));
    let joined = folder.clone().unwrap_or_default().join(given);
    [Some(joined), folder]
        .into_iter()
        .flatten()
        .find(|it| it.is_absolute() && it.join("config.json").exists())
}
