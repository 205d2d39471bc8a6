//! Ways around a filter: where it refuses something that it lets through in another form.

use std::fmt;

use observatory_support::phrase::some_of;

use crate::model::{Abi, Text};

/// The most calls that a sentence names.
const NAMED: usize = 6;

/// Each holds the native calls that are refused, wholly or in part, and can be had this way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weakness {
    /// The filter never looks at the architecture, so this 32-bit ABI's numbers pass as native ones.
    NoArchitectureGuard(Abi, Vec<Text>),
    /// The filter tells this 32-bit ABI apart, and is laxer with it.
    WiderOn(Abi, Vec<Text>),
    /// The filter lets x32's numbers through.
    NoX32Guard(Vec<Text>),
    /// io_uring is open, and does the same work with no syscall.
    IoUring(Vec<Text>),
    /// A multiplexer such as `socketcall` is open.
    Multiplexer(Vec<Text>),
    /// The filter compares bits of an argument that the kernel ignores.
    UpperHalf(Vec<Text>),
    /// A supervisor or a tracer decides.
    Delegated(Vec<Text>),
}

impl Weakness {
    /// Its name in JSON, what is wrong, and the calls.
    fn parts(&self) -> (&'static str, &'static str, &[Text]) {
        match self {
            Self::NoArchitectureGuard(Abi::Arm, calls) => (
                "no_arch_guard",
                "no architecture guard: by their 32-bit Arm numbers it allows",
                calls,
            ),
            Self::NoArchitectureGuard(_, calls) => {
                ("no_arch_guard", "no architecture guard: by their i386 numbers it allows", calls)
            }
            Self::WiderOn(Abi::Arm, calls) => {
                ("wider_on_arm", "on 32-bit Arm it also allows", calls)
            }
            Self::WiderOn(_, calls) => ("wider_on_i386", "on i386 it also allows", calls),
            Self::NoX32Guard(calls) => {
                ("no_x32_guard", "no x32 guard: on a kernel with x32 it allows", calls)
            }
            Self::IoUring(calls) => ("io_uring", "io_uring is open, and can do the work of", calls),
            Self::Multiplexer(calls) => {
                ("multiplexer", "i386's socketcall or ipc gets around the rule for", calls)
            }
            Self::UpperHalf(calls) => (
                "upper_half",
                "setting an argument's upper 32 bits gets around the rule for",
                calls,
            ),
            Self::Delegated(calls) => {
                ("delegated", "a supervisor or tracer may let through", calls)
            }
        }
    }

    /// Its name in JSON.
    pub fn kind(&self) -> &'static str {
        self.parts().0
    }

    /// The calls whose effect can be had this way.
    pub fn calls(&self) -> &[Text] {
        self.parts().2
    }
}

impl fmt::Display for Weakness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, problem, calls) = self.parts();
        write!(f, "{problem} {}", some_of(calls, NAMED))
    }
}
