//! The web console.

mod access;
mod confirming;
mod forms;
mod jobs;
pub mod tab;

use std::net::SocketAddr;

use crate::support::{Client, Daemon, Postgres, Response};

/// A database with the verified domains `own.example` and `rival.example`, each with a link at `/a`.
pub fn two_customers() -> Postgres {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO domains (hostname, verified_at) VALUES ('own.example', now()), ('rival.example', now())");
    postgres.hopd(&["link", "add", "https://own.example/a", "/ours", "--tags", "sale"]).ok();
    postgres
        .hopd(&["link", "add", "https://rival.example/a", "/classified", "--tags", "sale"])
        .ok();
    postgres
}

/// `words` are what follows `hopd key add`.
pub fn new_key(postgres: &Postgres, words: &str) -> String {
    postgres.call(&["key", "add"]).args(words.split(' ')).run().ok().trim().into()
}

fn encoded(fields: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// A signed-in client that is not a browser.
#[derive(Clone)]
pub struct Session {
    address: SocketAddr,
    cookie: String,
}

impl Session {
    pub fn anonymous(replica: &Daemon) -> Self {
        Self { address: replica.admin, cookie: String::new() }
    }

    #[track_caller]
    pub fn sign_in(replica: &Daemon, key: &str) -> Self {
        let response = Self::anonymous(replica).post("/sign-in", &[("key", key)]);
        let cookie =
            response.header("set-cookie").expect(&response.body).split(';').next().unwrap();
        Self { address: replica.admin, cookie: cookie.into() }
    }

    /// The same cookie, sent to another replica.
    pub fn on(&self, replica: &Daemon) -> Self {
        Self { address: replica.admin, ..self.clone() }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Response {
        let cookie = format!("Cookie: {}", self.cookie);
        Client::connect(self.address).request(
            method,
            path,
            &[&[cookie.as_str()], headers].concat(),
            body,
        )
    }

    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        let headers =
            ["Origin: http://s.example", "Content-Type: application/x-www-form-urlencoded"];
        self.send("POST", path, &headers, &format!("{}&", encoded(fields)))
    }

    fn upload(&self, name: &str, contents: impl AsRef<[u8]>) -> Response {
        let start = format!(
            "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n"
        );
        let body = [start.as_bytes(), contents.as_ref(), b"\r\n--b--\r\n"].concat();
        let head = format!(
            "POST /upload HTTP/1.1\r\nHost: s.example\r\nOrigin: http://s.example\r\nCookie: {}\r\n\
             Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {}\r\n\r\n",
            self.cookie,
            body.len()
        );
        Client::connect(self.address).send([head.as_bytes(), &body].concat()).response()
    }

    pub fn is_signed_in(&self) -> bool {
        self.get("/").status == 303
    }
}

/// The value of a page's hidden input.
#[track_caller]
pub fn hidden<'a>(page: &'a Response, name: &str) -> &'a str {
    page.body
        .split_once(&format!("name=\"{name}\" value=\""))
        .expect(&page.body)
        .1
        .split('"')
        .next()
        .unwrap()
}
