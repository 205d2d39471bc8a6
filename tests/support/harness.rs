//! Declares tests, and runs them.

use std::{env, process::ExitCode};

use libtest_mimic::{Arguments, Completion};

use super::{
    needs::Need,
    plan::{JSON_SKIPS, LIST_PLANS, Lack, Place, Plan, When},
};

/// A program with a known footprint: its name, and its `main`, which gets the arguments.
pub type Subject = (&'static str, fn(&[String]));

/// Lists test functions. `test_fn if need` skips, visibly, while `need()` lacks something.
///
/// A test runs natively or, if it needs the lab, in the lab under `--full`. An attribute such as
/// `#[always(Lab)]`, `#[full(Newest, Preempting)]` or `#[slow]` calls that method of [`Trial`].
macro_rules! trials {
    ($($(#[$method:ident $(($($place:ident),+))?])* $test:ident $(if $need:expr)?),* $(,)?) => {
        vec![$($crate::support::trial(
            concat!(module_path!(), "::", stringify!($test)),
            $test,
            || Ok(()) $(.and($need()))?,
        )$(.$method($(&[$($crate::support::Place::$place),+])?))*),*]
    };
}

pub struct Trial {
    plan: Plan,
    test: Box<dyn FnOnce() + Send>,
    need: fn() -> Need,
}

pub fn trial(path: &str, test: impl FnOnce() + Send + 'static, need: fn() -> Need) -> Trial {
    let name = path.trim_start_matches("e2e::").to_owned();
    let plan = Plan { test: name, places: Default::default(), is_slow: false };
    Trial { plan, test: Box::new(test), need }
}

impl Trial {
    /// It also runs in these places in every run. Emulation is dear, so this is for few tests.
    pub fn always(self, places: &[Place]) -> Self {
        self.declare(places, When::Always)
    }

    /// It also runs in these places under `--full`.
    pub fn full(self, places: &[Place]) -> Self {
        self.declare(places, When::Full)
    }

    /// It stays out of these places, though the rest of its area runs there.
    pub fn never(self, places: &[Place]) -> Self {
        self.declare(places, When::Never)
    }

    /// See [`Plan::is_slow`].
    pub fn slow(mut self) -> Self {
        self.plan.is_slow = true;
        self
    }

    fn declare(mut self, places: &[Place], when: When) -> Self {
        for &place in places {
            let declared = self.plan.places.entry(place).or_insert(when);
            *declared = when.max(*declared);
        }
        self
    }

    /// What was declared, and what follows from the test's needs on this machine.
    fn plan(self) -> Plan {
        use Place::*;
        let trial = match (self.need)() {
            Ok(()) | Err(Lack::FullSpeed | Lack::Unpackaged(_) | Lack::X86) => {
                self.always(&[Native])
            }
            Err(Lack::Lab) => self.full(&[Lab]).never(&[PreemptSafe]),
            Err(Lack::Systemd) => self.full(&[Systemd]).never(&[PreemptSafe]),
            // It is meant to run natively, so every run has the lab stand in for this machine.
            Err(Lack::Other(_)) => self.always(&[Native, Lab]),
        };
        trial.plan
    }

    fn runnable(self) -> libtest_mimic::Trial {
        libtest_mimic::Trial::ignorable_test(self.plan.test, move || {
            let Err(lack) = (self.need)() else {
                (self.test)();
                return Ok(Completion::Completed);
            };
            Ok(Completion::ignored_with(match env::var_os(JSON_SKIPS) {
                Some(_) => serde_json::to_string(&lack)?,
                None => lack.to_string(),
            }))
        })
    }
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
    if args == [LIST_PLANS] {
        for trial in tests() {
            println!("{}", serde_json::to_string(&trial.plan()).unwrap());
        }
        return ExitCode::SUCCESS;
    }
    // A background job starts with these ignored, and would pass that on to every test.
    for ignored in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(ignored, libc::SIG_DFL) };
    }
    let tests = tests().into_iter().map(Trial::runnable).collect();
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}
