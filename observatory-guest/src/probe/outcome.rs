//! What every probe returns.

/// A probe that worked may add a remark.
pub type Outcome = nix::Result<Option<&'static str>>;
