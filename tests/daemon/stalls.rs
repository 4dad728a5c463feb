//! No rule, file or client holds up other visitors.
