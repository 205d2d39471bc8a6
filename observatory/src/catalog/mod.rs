//! What is known of each engine: advisories, releases, fuzzing and product pins.
