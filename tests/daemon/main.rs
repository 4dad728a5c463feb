//! Tests that drive the real binary over sockets.

mod answers;
mod click_log;
mod connections;
mod database;
mod files;
mod framing;
mod injection;
mod lifecycle;
mod netlify;
mod reload;
mod routing;
mod settings;
mod support;
