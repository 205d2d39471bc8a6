//! The six-axis study.
