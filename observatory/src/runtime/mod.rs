//! Starts sandboxes and leads the guest agent through a scenario.
