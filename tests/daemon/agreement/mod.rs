//! What `explain`, `check`, the API and the console say is what visitors get.

mod check;
mod explain;
mod generated;
mod targets;
mod writes;
