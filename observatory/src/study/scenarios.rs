//! The names of the scenarios that a study runs.

pub const LIGHT: &str = "light";
pub const HEAVY: &str = "heavy";
/// The user's own, which takes the place of `heavy`.
pub const WORKLOAD: &str = "workload";
pub const PRIMITIVES: &str = "primitives";
pub const LEAKS: &str = "leaks";
