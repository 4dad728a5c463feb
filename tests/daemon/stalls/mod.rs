//! No rule, file or client holds up other visitors.

mod downloads;
mod files;
mod rules;
mod turns;
