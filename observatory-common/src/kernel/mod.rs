//! The layout of the maps and events of the kernel programs.
