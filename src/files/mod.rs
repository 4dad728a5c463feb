pub mod check;
pub mod dialects;
mod entry;
pub mod input;
mod limits;
mod problem;
pub mod reload;

pub use entry::{Entry, NOT_SENT};
pub use problem::{Problem, Severity};
