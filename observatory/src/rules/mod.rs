//! Role and phase rules.
