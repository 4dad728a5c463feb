mod link;
mod payload;

pub use link::{LinkRow, OWN_COLUMNS};
