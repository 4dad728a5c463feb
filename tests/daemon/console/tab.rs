//! The console in Chromium.

use std::{fmt::Display, fs, net::SocketAddr};

use serde_json::{Value, json};

use crate::{database::browser::Browser, support::eventually};

pub struct Tab {
    pub browser: Browser,
    origin: String,
}

impl Tab {
    pub fn new(scheme: &str, address: impl Display) -> Self {
        let tab = Self { browser: Browser::start(), origin: format!("{scheme}://{address}") };
        tab.devtools("Emulation.setTimezoneOverride", json!({"timezoneId": "Asia/Tokyo"}));
        tab
    }

    pub fn signed_in(address: SocketAddr, key: &str) -> Self {
        let tab = Self::new("http", address);
        tab.open("/").fill("#key", key).press("main button");
        tab
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.browser.call(
            "POST",
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    pub fn run(&self, script: &str) -> Value {
        self.browser.call("POST", "/execute/sync", json!({"script": script, "args": []}))
    }

    pub fn open(&self, path: &str) -> &Self {
        self.browser.call("POST", "/url", json!({"url": format!("{}{path}", self.origin)}));
        self
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) -> &Self {
        self.browser.act(selector, "clear", json!({}));
        self.browser.act(selector, "value", json!({"text": text}));
        self
    }

    /// For a list, or a date, whose keys depend on the locale.
    pub fn set(&self, selector: &str, value: &str) -> &Self {
        assert_eq!(self.run(&format!("const it = document.querySelector({selector:?}); it.value = {value:?}; return it.value")), value);
        self
    }

    #[track_caller]
    pub fn click(&self, selector: &str) -> &Self {
        self.run(&format!(
            "document.querySelector({selector:?}).scrollIntoView({{block: 'center'}})"
        ));
        self.browser.act(selector, "click", json!({}));
        self
    }

    #[track_caller]
    fn loads_a_page(&self, action: impl FnOnce()) -> &Self {
        self.run("window.isOld = true");
        action();
        eventually("the next page has loaded", || {
            self.run("return !window.isOld && document.readyState == 'complete'") == true
        });
        self
    }

    /// Clicks something that leads to another page.
    #[track_caller]
    pub fn press(&self, selector: &str) -> &Self {
        self.loads_a_page(|| _ = self.click(selector))
    }

    #[track_caller]
    pub fn press_and_confirm(&self, selector: &str) -> &Self {
        self.loads_a_page(|| {
            self.click(selector);
            assert_eq!(self.browser.call("POST", "/alert/accept", json!({})), Value::Null);
        })
    }

    /// Types wherever the focus is, with a tab for the Tab key, and then presses Enter.
    #[track_caller]
    pub fn type_and_enter(&self, text: &str) -> &Self {
        let keys = text.replace('\t', "\u{e004}") + "\u{e007}";
        let actions = Vec::from_iter(
            keys.chars()
                .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key}))),
        );
        self.loads_a_page(|| {
            _ = self.browser.call(
                "POST",
                "/actions",
                json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]}),
            )
        })
    }

    #[track_caller]
    pub fn property(&self, selector: &str, name: &str) -> String {
        let value = self.run(&format!("return document.querySelector({selector:?})?.{name}"));
        value
            .as_str()
            .map(String::from)
            .unwrap_or_else(|| panic!("no {selector} in {}", self.text("body")))
    }

    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.property(selector, "innerText")
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        assert!(self.text("body").contains(text), "{text:?} is not in {}", self.text("body"));
        self
    }

    /// Runs axe-core on the page, when it is light and wide, and when it is dark and as narrow as a phone.
    #[track_caller]
    pub fn is_accessible(&self) -> &Self {
        let axe = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/target/axe/axe.min.js"));
        self.run(&axe.expect("axe-core is missing; tests/run installs it"));
        for (scheme, width) in [("dark", 360), ("light", 1200)] {
            self.devtools(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            self.devtools(
                "Emulation.setDeviceMetricsOverride",
                json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
            );
            let found = self.run(
                "return axe.run().then(({violations}) => violations.filter(it => ['serious', 'critical'].includes(it.impact))
                    .map(it => `${it.id}: ${it.nodes[0].html}`).concat(document.documentElement.scrollWidth > innerWidth ? ['too wide'] : []))",
            );
            assert_eq!(
                found,
                json!([]),
                "{scheme} {}",
                self.browser.call("GET", "/url", Value::Null)
            );
        }
        self
    }
}
