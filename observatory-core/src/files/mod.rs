//! Files: recordings, and the text files that people type.

pub mod input;
pub mod recording;
