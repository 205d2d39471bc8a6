//! What the end-to-end tests share: the harness, ways to run the binary, and what subjects are made of.

pub mod archive;
pub mod attached;
pub mod bundle;
mod command;
pub mod expect;
pub mod fixtures;
pub mod leftovers;
pub mod mounts;
mod needs;
pub mod raw;
pub mod work;

use std::{env, process::ExitCode};

pub use command::{Output, Scratch, observatory, subject, subject_command, wait_until};
pub use libtest_mimic::Trial;
use libtest_mimic::{Arguments, Completion};
pub use needs::*;

/// A program with a known footprint: its name, and its `main`, which gets the arguments.
pub type Subject = (&'static str, fn(&[String]));

/// Lists test functions. `test_fn if need` skips, visibly, while `need()` gives a reason to.
macro_rules! trials {
    ($($test:ident $(if $need:expr)?),* $(,)?) => {
        vec![$($crate::support::trial(
            concat!(module_path!(), "::", stringify!($test)),
            $test,
            || Ok(()) $(.and($need()))?,
        )),*]
    };
}

/// The user with no privileges.
pub const NOBODY: u32 = 65534;

pub fn trial(path: &str, test: fn(), need: fn() -> Need) -> Trial {
    Trial::ignorable_test(path.trim_start_matches("e2e::"), move || {
        if let Err(reason) = need() {
            return Ok(Completion::ignored_with(reason));
        }
        test();
        Ok(Completion::Completed)
    })
}

pub fn main(subjects: &[&[Subject]], tests: fn() -> Vec<Trial>) -> ExitCode {
    let mut names: Vec<_> = subjects.iter().copied().flatten().map(|(name, _)| name).collect();
    names.sort();
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "two subjects share a name");
    let args: Vec<String> = env::args().skip(1).collect();
    if let [first, name, rest @ ..] = &args[..]
        && first == "subject"
    {
        let subject = subjects.iter().copied().flatten().find(|(known, _)| known == name);
        subject.unwrap_or_else(|| panic!("no subject is named {name}")).1(rest);
        return ExitCode::SUCCESS;
    }
    // A background job starts with these ignored, and would pass that on to every test.
    for ignored in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(ignored, libc::SIG_DFL) };
    }
    libtest_mimic::run(&Arguments::from_args(), tests()).exit_code()
}
