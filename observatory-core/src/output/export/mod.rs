//! Writes a footprint in other tools' formats. See docs/export.md.

mod forms;
mod notes;
mod perfetto;
mod seccompiler;
