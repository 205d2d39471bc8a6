//! The names of the scenarios that a study runs.

pub(crate) const LIGHT: &str = "light";
pub(crate) const HEAVY: &str = "heavy";
/// The user's own, which takes the place of `heavy`.
pub(crate) const WORKLOAD: &str = "workload";
pub(crate) const PRIMITIVES: &str = "primitives";
pub(crate) const LEAKS: &str = "leaks";

pub(crate) const SWEEP: &str = "sweep";
/// Further runs of the workload, which give its times a spread.
pub(crate) const REPEATS: [&str; 2] = ["repeat-1", "repeat-2"];
