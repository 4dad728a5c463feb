pub mod announcements;
pub mod attempts;
pub mod clicks;
pub mod edits;
pub mod gates;
pub mod links;
pub mod paths;
pub mod redis;
pub mod routes;
pub mod search;
pub mod settings;
pub mod tables;

pub use settings::Attached;
