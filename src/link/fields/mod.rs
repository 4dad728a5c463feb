//! A link's fields as their owner writes them. Start at `table.rs`.

mod draft;
mod field;
mod limit;
pub mod names;
mod patch;
mod remark;
mod table;
mod value;
pub mod warnings;
mod wording;

pub use draft::{Draft, HIDDEN_PASSWORD, Producer, Supplied};
pub use field::{FieldSet, Role};
pub use limit::Limit;
pub use patch::Patch;
pub use remark::{Cause, Remark};
pub use table::Field;
pub use value::boolean;
pub use wording::Interface;
