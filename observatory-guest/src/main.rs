//! The agent that runs inside a sandbox. It is linked statically, so it needs nothing around it.
//! A second copy runs on the host, as the sandbox's [`guard`].

mod command;
mod guard;
mod machine;
mod probe;
mod program;
mod serve;
mod survey;
mod sweep;
mod vm;
mod work;

use std::{env, process::ExitCode};

use observatory_common::protocol::AGENT_GIVES_UP;

fn main() -> ExitCode {
    let rest = || env::args().skip(2).collect::<Vec<_>>();
    let result = match env::args().nth(1).as_deref() {
        None => survey::survey(true),
        Some("--allow-module-load") => survey::survey(false),
        Some("serve") => serve::serve(&[]),
        Some("guard") => guard::guard(),
        Some("boot") => vm::boot(&rest()).map(drop),
        Some("vm") => vm::serve(&rest()).map(drop),
        Some(work::DO_NOTHING) => Ok(()),
        _ => Err(std::io::Error::other("usage: agent [--allow-module-load]")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{AGENT_GIVES_UP}{error}");
            vm::flush_console();
            ExitCode::FAILURE
        }
    }
}
