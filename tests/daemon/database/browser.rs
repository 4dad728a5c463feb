//! The gates' pages in headless Chromium, driven over WebDriver.

use std::{
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

use super::{comes_to_hear, gates::HASH};
use crate::support::{Client, Postgres, end_with_this_thread, eventually, free_port};

struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
}

impl Browser {
    fn start() -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut command = Command::new("chromedriver");
        end_with_this_thread(
            command.arg(format!("--port={}", address.port())).stdout(Stdio::null()),
        );
        let driver = command.spawn().expect("chromedriver is missing; tests/run installs it");
        eventually("chromedriver starts", || TcpStream::connect(address).is_ok());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self { driver, address, session: String::new() };
        let session = browser.call(
            "POST",
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}}),
        );
        browser.session =
            format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        browser
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (url, body) = (
            format!("localhost/session{}{path}", self.session),
            if body.is_null() { String::new() } else { body.to_string() },
        );
        let response = Client::connect(self.address).request(method, &url, &[], &body);
        serde_json::from_str::<Value>(&response.body).unwrap()["value"].take()
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found =
            self.call("POST", "/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        assert_eq!(self.call("POST", &format!("/element/{element}/{action}"), body), Value::Null);
    }

    fn comes_to_show(&self, what: &str, text: &str) {
        eventually(text, || {
            self.call("GET", what, Value::Null).as_str().is_some_and(|it| it.contains(text))
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call("DELETE", "", Value::Null);
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}

#[test]
fn a_browser_passes_the_password_and_the_confirm_page() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "locked", "/healthz?from=locked", "--password-hash", HASH]).ok();
    postgres.hopd(&["link", "add", "once", "/healthz?from=once", "--confirm", "--one-time"]).ok();
    let (replica, browser) = (postgres.replica().start(), Browser::start());
    comes_to_hear(&replica);
    let open = |path| {
        browser.call("POST", "/url", json!({"url": format!("http://{}{path}", replica.address)}))
    };
    let submit = |password| {
        browser.act("input", "value", json!({"text": password}));
        browser.act("button", "click", json!({}));
    };
    open("/locked?x=1");
    submit("wrong");
    browser.comes_to_show("/source", "That password is wrong");
    submit("open-sesame-123");
    browser.comes_to_show("/url", "/healthz?from=locked&x=1");

    for (what, text) in [("/url", "/healthz?from=once"), ("/source", "no longer available")] {
        open("/once");
        browser.act("button", "click", json!({}));
        browser.comes_to_show(what, text);
    }
}
