//! Tests that drive the real binary over sockets.

mod acme;
mod answers;
mod check;
mod click_log;
mod connections;
mod database;
mod dialects;
mod files;
mod framing;
mod http2;
mod injection;
mod lifecycle;
mod limits;
mod linkctrl;
mod loops;
mod matching;
mod netlify;
mod origin;
mod peers;
mod reload;
mod routing;
mod settings;
mod support;
mod systemd;
mod tls;
mod visitors;
