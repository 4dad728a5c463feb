//! Gates: signatures, passwords, confirmation and click limits. Sequential splits and the
//! `returning` condition are here too, since they also need an answer from the backend.
//!
//! | File | Runs on | Job |
//! | --- | --- | --- |
//! | `decide.rs` | a worker | decides, or says which question must be answered first |
//! | `pending.rs` | a worker | sends that question, and keeps the answers for the request |
//! | `messages.rs` | both | the question and its answer |
//! | `task.rs` | the backend | receives questions, and passes each to one of the files below |
//! | `passwords.rs`, `spending.rs`, `secrets.rs`, `returning.rs` | the backend | one kind of question each |
//! | `stores.rs` | the backend | how those reach Postgres and Redis |
//! | `hashers.rs` | two helper threads | verifies passwords |
//! | `turns.rs` | the backend | a lock at which domains take turns |
//! | `signature.rs` | both | signing, and checking a signature |
//!
//! Any failure along the way leaves the gate undecided, which answers 503. A failure never lets a
//! visitor through.

mod decide;
mod hashers;
mod messages;
mod passwords;
mod pending;
mod returning;
mod secrets;
mod signature;
mod spending;
mod stores;
mod task;
mod turns;

pub use decide::GateResults;
pub use messages::{GateClient, GateQueues, GateRequest, GatedLink, channels};
pub use passwords::Passwords;
pub use pending::PendingGate;
pub use signature::Signature;
pub use stores::GateStores;
pub use task::run;
