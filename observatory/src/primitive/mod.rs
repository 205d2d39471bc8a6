//! Which kernel primitives reach the host.
