mod attempts;
pub mod changes;
pub mod clicks;
pub mod domains;
pub mod gates;
pub mod links;
pub mod listener;
pub mod lookup;
pub mod migrations;

pub use attempts::Attempts;
