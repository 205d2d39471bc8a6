//! The options that every command that watches has in common.
