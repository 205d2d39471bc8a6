//! The files that observatory writes: recordings, and maps of a kernel's source.

mod error;
#[cfg(feature = "cves")]
pub(crate) mod kernel_map;
pub(crate) mod recording;
pub(crate) mod upgrade;

pub use error::{Damage, Error};
#[cfg(feature = "cves")]
pub use kernel_map::{KernelMap, MapError};
pub use recording::{
    LatencyCount, PhaseMark, Reader, Record, RowId, Source, Tick, Trailer, Writer,
};
