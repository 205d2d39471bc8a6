//! The work that a guest is led through.
