//! A link's fields as their owner writes them. Start at `table.rs`.

mod draft;
mod field;
pub mod names;
mod table;
mod value;
mod warnings;

pub use draft::{Draft, HIDDEN_PASSWORD, Producer, Supplied};
pub use field::{FieldSet, Role};
pub use table::Field;
pub use value::boolean;
