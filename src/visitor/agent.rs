//! Device, browser and system from a `User-Agent`, and whether it is a bot's.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use regex::Regex;

use crate::link::Agent;

const REMEMBERED: usize = 2048;
/// Longer than any real one, and a bound on the work.
const EXAMINED_BYTES: usize = 1024;

/// How bots give themselves away whether or not anyone has listed them.
static TELLS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"https?:|www\.|@[a-z][\w-]*\.[a-z]|(^|[^u])bots?([^a-z]|$)|^[a-z][\w .+-]*(/v?\d+(\.\d{1,8})*)?$",
        "crawl|spider|scrap|slurp|preview|headless|monitor|checker|validat|fetcher|archiver|uptime|synthetic",
        r"\bscanner|feed|rss\b|lookup|proxy\)|transcoder|weblight|mediapartners|adwords|site24x7|lighthouse",
        r"libwww-perl|python|ruby|grpc-|okhttp|httpclient|rest-client|node-fetch|^whatsapp/|^openai/|selenium|playwright",
        r"^mozilla/5\.0 \(compatible; [\w.-]+/[\d.]+\)$|gecko; compatible;",
    ])
});

/// Apps with a person in them. The list has their names, for the previews that they also fetch.
static APPS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        "fb_iab|fbav/|metaiab|slack_ssb|electron/|outlook|microsoft office|mozacfetch",
        "viber|turingos|ms-office",
    ])
});

fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&patterns.join("|")).expect("the patterns are constants")
}

type Signs = &'static [&'static str];
/// In the order of [`Agent::BROWSERS`] and [`Agent::SYSTEMS`], whose last is for no match.
const BROWSERS: [Signs; 9] = [
    &["edg/", "edga/", "edgios/"],
    &["opr/", "opera"],
    &["vivaldi"],
    &["brave"],
    &["samsungbrowser"],
    &["firefox", "fxios"],
    &["chrome", "crios"],
    &["safari"],
    &["msie", "trident"],
];
const SYSTEMS: [Signs; 6] = [
    &["windows"],
    &["iphone", "ipad", "ipod"],
    &["mac os x", "macintosh"],
    &["android"],
    &["cros"],
    &["linux", "x11"],
];

/// A classifier that remembers recent answers: a few user agents make most of the traffic.
#[derive(Default)]
pub struct Agents {
    recent: Vec<(u64, Agent)>,
    hasher: RandomState,
}

impl Agents {
    /// Builds the matchers, which takes tens of milliseconds that no worker should spend.
    pub fn prepare() {
        classify("Mozilla/5.0 (compatible)");
    }

    pub fn classify(&mut self, user_agent: &[u8]) -> Agent {
        self.recent.resize(REMEMBERED, Default::default());
        let user_agent = &user_agent[..user_agent.len().min(EXAMINED_BYTES)];
        let hash = self.hasher.hash_one(user_agent) | 1;
        let slot = &mut self.recent[(hash >> 1) as usize % REMEMBERED];
        if slot.0 != hash {
            *slot = (hash, classify(&String::from_utf8_lossy(user_agent)));
        }
        slot.1
    }
}

fn classify(user_agent: &str) -> Agent {
    if user_agent.is_empty() {
        return Agent { device: Agent::BOT, ..Agent::default() };
    }
    let lower = user_agent.to_ascii_lowercase();
    let has = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    let first = |signs: &[Signs], names: &[&'static str]| {
        names[signs.iter().position(|it| has(it)).unwrap_or(signs.len())]
    };
    let device = if (TELLS.is_match(&lower) && lower != "mozilla/5.0")
        || (!APPS.is_match(&lower) && iscrawl::crawler_info(user_agent).is_some())
    {
        Agent::BOT
    } else if has(&["ipad", "tablet", "kindle", "playbook"])
        || (has(&["android"]) && !has(&["mobile"]))
    {
        "tablet"
    } else if has(&["mobi", "iphone", "ipod", "android", "windows phone", "blackberry"]) {
        "mobile"
    } else if has(&["mozilla", "webkit"]) {
        "desktop"
    } else {
        "unknown"
    };
    Agent {
        device,
        browser: first(&BROWSERS, Agent::BROWSERS),
        os: first(&SYSTEMS, Agent::SYSTEMS),
        is_surely_a_person: ![Agent::BOT, "unknown"].contains(&device) && !APPS.is_match(&lower),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_user_agents() {
        let webkit = "AppleWebKit/537.36 (KHTML, like Gecko)";
        for (text, expected) in [
            (
                format!(
                    "Mozilla/5.0 (Windows NT 10.0) {webkit} Chrome/126.0 Safari/537.36 Edg/126.0"
                ),
                "desktop Edge Windows",
            ),
            (
                format!(
                    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) {webkit} Mobile/15E148 Safari/604.1"
                ),
                "mobile Safari iOS",
            ),
            (
                format!(
                    "Mozilla/5.0 (Linux; Android 14; SM-X710) {webkit} Chrome/126.0 Safari/537.36"
                ),
                "tablet Chrome Android",
            ),
            (
                format!(
                    "Mozilla/5.0 (Linux; Android 11; CUBOT X30) {webkit} Chrome/126.0 Mobile Safari/537.36"
                ),
                "mobile Chrome Android",
            ),
            (
                format!(
                    "Mozilla/5.0 (X11; Linux x86_64) {webkit} HeadlessChrome/126.0 Safari/537.36"
                ),
                "bot Chrome Linux",
            ),
            ("http.rb/5.1.1 (Mastodon/4.2.0; +https://social.example/)".into(), "bot Other Other"),
            ("curl/8.5.0".into(), "bot Other Other"),
            ("Mozilla/5.0".into(), "desktop Other Other"),
            (String::new(), "bot  "),
        ] {
            let Agent { device, browser, os, .. } = Agents::default().classify(text.as_bytes());
            assert_eq!(format!("{device} {browser} {os}"), expected, "{text}");
        }
    }
}
