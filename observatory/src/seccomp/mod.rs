//! What a stack of seccomp filters allows.
