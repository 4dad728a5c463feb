//! What is asked of an HTTP origin, and what is kept of its answer. Nothing here owns a socket or a clock.

mod key;
mod payload;
mod response;
mod rule;
mod terms;

pub use key::{Key, Prefix};
pub use payload::Payload;
pub use response::{Fault, Reader, Response};
pub use rule::{Rule, Rules};
pub use terms::Terms;
