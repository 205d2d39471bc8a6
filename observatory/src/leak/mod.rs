//! What the guest can learn about the host.
