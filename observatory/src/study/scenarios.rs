//! The names of the scenarios that a study runs.

pub(crate) const LIGHT: &str = "light";
pub(crate) const HEAVY: &str = "heavy";
/// The user's own, which takes the place of `heavy`.
pub(crate) const WORKLOAD: &str = "workload";
pub(crate) const PRIMITIVES: &str = "primitives";
pub(crate) const LEAKS: &str = "leaks";
