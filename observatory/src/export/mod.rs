//! Writes a footprint in other tools' formats.
