//! The gates' pages in headless Chromium, driven over WebDriver.

use std::{
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

use super::{comes_to_hear, gates::HASH};
use crate::support::{Client, Hopd, Postgres, end_with_this_thread, eventually, free_port};

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
}

impl Browser {
    pub fn start() -> Self {
        Self::with_flags(&["--disable-quic"])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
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
            "--ignore-certificate-errors",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP admin.localhost 127.0.0.1, MAP s.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2",
        ];
        args.extend(flags);
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self { driver, address, session: String::new() };
        let session = browser.call(
            "POST",
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"performance": "ALL"}}}}),
        );
        browser.session =
            format!("/{}", session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}")));
        browser
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (url, body) = (
            format!("localhost/session{}{path}", self.session),
            if body.is_null() { String::new() } else { body.to_string() },
        );
        let response = Client::connect(self.address).request(method, &url, &[], &body);
        serde_json::from_str::<Value>(&response.body).unwrap()["value"].take()
    }

    pub fn act(&self, selector: &str, action: &str, body: Value) {
        let found =
            self.call("POST", "/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        assert_eq!(self.call("POST", &format!("/element/{element}/{action}"), body), Value::Null);
    }

    pub fn comes_to_show(&self, what: &str, text: &str) {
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

#[test]
fn the_original_referrer_survives_a_password_or_confirm_form() {
    let postgres = Postgres::migrated();
    let rules = r#"[{"when": {"referrer": ["127.0.0.2"]}, "target": "/healthz?by=rule"}]"#;
    for (source, gate) in [("locked", &["--password-hash", HASH][..]), ("button", &["--confirm"])] {
        postgres
            .call(&["link", "add", source, "/healthz?by=own", "--rules", rules])
            .args(gate)
            .run()
            .ok();
    }
    let own_page = "<FORM method=post><button>Go</button></FORM>";
    let replica =
        postgres.replica().file("pages/confirm.html", own_page).args(["--pages", "pages"]).start();
    comes_to_hear(&replica);
    let page =
        format!("<a id=l href=//{0}/locked>1</a> <a id=b href=//{0}/button>2</a>", replica.address);
    let site = Hopd::new().env("HOPD_LISTEN", "127.0.0.2:0").links("l.csv", "a,/1");
    let (site, browser) =
        (site.file("p/404.html", page).args(["--pages", "p"]).start(), Browser::start());
    let open = |url: String| browser.call("POST", "/url", json!({"url": url}));

    open(format!("http://{}/", site.address));
    browser.act("#l", "click", json!({}));
    for (password, what, text) in
        [("wrong", "/source", "is wrong"), ("open-sesame-123", "/url", "by=rule")]
    {
        browser.act("input", "value", json!({"text": password}));
        browser.act("button", "click", json!({}));
        browser.comes_to_show(what, text);
    }
    open(format!("http://{}/", site.address));
    browser.act("#b", "click", json!({}));
    browser.act("button", "click", json!({}));
    browser.comes_to_show("/url", "by=rule");
    open(format!("http://{}/button", replica.address));
    browser.act("button", "click", json!({}));
    browser.comes_to_show("/url", "by=own");
    let referrers = || postgres.sql("SELECT referrer_host FROM click_events ORDER BY occurred_at");
    eventually("the clicks are stored", || referrers().len() == 3);
    assert_eq!(referrers(), ["127.0.0.2", "127.0.0.2", ""]);

    let hostile = replica.visit("/button", &["Referer: https://\"><script>/"]);
    let token = crate::console::hidden(&hostile, "hopd_form");
    assert!(token.bytes().all(|it| it.is_ascii_hexdigit()));
    let field = format!("<input type=\"hidden\" name=\"hopd_form\" value=\"{token}\">");
    assert_eq!(hostile.body.replace(&field, ""), own_page);
}
