//! Reads and analyses observatory's recordings. It needs no privilege, and never talks to the kernel.

pub mod analysis;
pub mod files;
pub mod footprint;
pub mod model;
pub mod output;
