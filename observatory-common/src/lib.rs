//! Types that cross a boundary: kernel to host, and host to guest.
#![cfg_attr(not(any(feature = "protocol", test)), no_std)]

pub mod arm32;
#[cfg(feature = "reads")]
pub mod guard;
pub mod kernel;
#[cfg(feature = "protocol")]
pub mod leaks;
#[cfg(feature = "protocol")]
pub mod protocol;
#[cfg(feature = "protocol")]
pub mod survey;
