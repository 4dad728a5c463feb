//! A link's fields as their owner writes them. Start at `table.rs`.

mod draft;
mod field;
mod limit;
pub mod names;
mod table;
mod value;
mod warnings;

pub use draft::{Draft, HIDDEN_PASSWORD, Producer, Supplied};
pub use field::{FieldSet, Role};
pub use limit::Limit;
pub use table::Field;
pub use value::boolean;
