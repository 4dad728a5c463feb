//! Turns a request, whatever its protocol, into a response or a wait. Apart from `dry_run/`,
//! nothing here does I/O.
//!
//! Start at `pipeline.rs`, which has the order of the steps. A request that has to wait for the
//! database, a gate or an origin keeps what it has learned in its [`Pending`]. When the wait is
//! over, it goes through all the steps again.

mod alt_svc;
mod answer;
pub mod dry_run;
mod handler;
mod headers;
mod https_redirect;
mod lifetime;
mod pending;
mod pipeline;
mod resolver;
mod search;
mod stores;
mod throttle;

pub use alt_svc::AltSvc;
pub use https_redirect::HttpsRedirect;
pub use pending::Pending;
pub use pipeline::Pipeline;
pub use resolver::{Resolver, Shared};
pub use stores::{StoreChannels, Stores};
pub use throttle::Throttle;
