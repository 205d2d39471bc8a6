//! Footprints as text, JSON and CSV.
