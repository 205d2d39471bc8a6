//! The leak probes: reads that guest and host both make, with the same code, to be compared.

#[cfg(feature = "reads")]
mod probes;
mod reading;
#[cfg(feature = "reads")]
mod reads;

#[cfg(feature = "reads")]
pub use probes::{Likeness, PROBES, Probe, read_all};
pub use reading::{MAX_VALUE_BYTES, MAX_VALUES, Reading};
