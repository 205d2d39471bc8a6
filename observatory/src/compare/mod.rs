//! Compares footprints.
