//! What a leak probe returns, and its limits.

use serde::{Deserialize, Serialize};

/// The most values in one reading.
pub const MAX_VALUES: usize = 32;
/// The most bytes in one value. A longer one is cut, and ends in a digest of the whole.
pub const MAX_VALUE_BYTES: usize = 96;

/// What one probe found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub name: String,
    pub values: Vec<String>,
}
