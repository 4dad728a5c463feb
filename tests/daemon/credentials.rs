//! Keys, sessions, and what can be had without them.
