//! A user's own image, command and seccomp profile.

/// Runs a check in each of the five runtimes, as `check::runtime`.
macro_rules! in_each_runtime {
    ($check:ident) => {{
        use $crate::support::{needs_lab, needs_program, needs_runc, needs_runsc};
        [
            in_each_runtime!($check, "runc", needs_runc),
            in_each_runtime!($check, "runsc", needs_runsc),
            in_each_runtime!($check, "firecracker", || needs_lab()
                .and(needs_program("firecracker"))),
            in_each_runtime!($check, "cloud-hypervisor", || {
                needs_lab().and(needs_program("cloud-hypervisor"))
            }),
            in_each_runtime!($check, "libkrun", needs_lab),
        ]
    }};
    ($check:ident, $runtime:literal, $need:expr) => {
        $crate::support::trial(
            concat!(module_path!(), "::", stringify!($check), "::", $runtime),
            || $check($runtime),
            $need,
        )
    };
}

mod bad_images;
mod bundles;
mod closing;
mod differential;
mod exports;
pub mod image;
mod jobs;
mod odd_images;
mod openings;
mod profiles;
mod stopping;
mod studies;
mod view;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[("make-calls", exports::make_calls), ("knock", view::knock)];

pub fn tests() -> Vec<Trial> {
    [
        jobs::tests(),
        bundles::tests(),
        closing::tests(),
        differential::tests(),
        bad_images::tests(),
        odd_images::tests(),
        openings::tests(),
        profiles::tests(),
        exports::tests(),
        stopping::tests(),
        studies::tests(),
        view::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
