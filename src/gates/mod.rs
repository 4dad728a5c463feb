mod passwords;
mod returning;
pub mod secrets;
mod spending;
pub mod task;

pub use passwords::Passwords;
pub use task::{GateQueues, write_timeouts};
