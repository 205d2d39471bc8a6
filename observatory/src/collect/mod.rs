//! Loads the kernel programs and turns their counts into records.
