//! The `kfunc` surface.
