//! Classifies a `User-Agent`: its device, browser and operating system, and whether it is a bot.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use crate::link::Agent;

const CACHE_SLOTS: usize = 2048;
/// How much of a user agent is examined. This is more than any real one has, and bounds the work.
const EXAMINED_BYTES: usize = 1024;

/// Patterns that identify a bot even if it is not on the list of known crawlers.
static BOT_PATTERNS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"https?:|www\.|@[a-z][\w-]*\.[a-z]|(^|[^u])bots?([^a-z]|$)|^[a-z][\w .+-]*(/v?\d+(\.\d{1,8})*)?$",
        "crawl|spider|scrap|slurp|preview|headless|monitor|checker|validat|fetcher|archiver|uptime|synthetic",
        r"\bscanner|feed|rss\b|lookup|proxy\)|transcoder|weblight|mediapartners|adwords|site24x7|lighthouse",
        r"libwww-perl|python|ruby|grpc-|okhttp|httpclient|rest-client|node-fetch|^whatsapp/|^openai/|selenium|playwright",
        r"^mozilla/5\.0 \(compatible; [\w.-]+/[\d.]+\)$|gecko; (compatible;|google)|compatible; google",
    ])
});

/// Apps that fetch links for their user, under a user agent much like a browser's.
static APPS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&["slack_ssb|electron/|outlook|microsoft office|ms-office|mozacfetch|viber|thunderbird"])
});

/// Browsers and in-app browsers that the list of crawlers mistakes for their makers' bots.
static FALSE_POSITIVES: LazyLock<Regex> =
    LazyLock::new(|| any_of(&["fb_iab|fbav/|metaiab|turingos|liebaofast|qqdownload"]));

/// The part of an Android browser's user agent that names the phone. It is removed before testing
/// for bots, since models have names such as "M bot" and "Spider 8".
static ANDROID_MODEL: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[r"(?i)\bAndroid [\d.]+;[\w ;+.-]*(Build/[\w.-]*)?(; wv)?\) AppleWebKit"])
});

/// An app that shows pages itself adds its name to the end of its web view's user agent.
static IN_APP_BROWSER: LazyLock<Regex> =
    LazyLock::new(|| any_of(&[r"like gecko\).* mobile/\w+ \S"]));

/// In the order of [`Agent::BROWSERS`], whose last name is used if nothing matches. The first match
/// wins, so browsers that also claim to be Chrome come before it.
static BROWSERS: LazyLock<RegexSet> = LazyLock::new(|| {
    set_of(&[
        r"\bedg(e|a|ios)?/",
        r"\b(opr|opt|opx|opios)/|\bopera\b",
        r"\bvivaldi",
        r"\bbrave\b",
        r"\bsamsungbrowser",
        r"firefox|\bfxios",
        r"chrome|chromium|\bcrios",
        r"safari",
        r"\bmsie\b|\btrident/",
    ])
});

/// In the order of [`Agent::SYSTEMS`], whose last name is used if nothing matches.
static SYSTEMS: LazyLock<RegexSet> = LazyLock::new(|| {
    set_of(&[
        r"windows",
        &format!(r"\b(iphone|ipad|ipod)|\b(ios|ipados)\b|{IPAD_AS_MAC}"),
        r"mac os x|macintosh",
        r"android",
        r"\bcros\b",
        r"linux|\bx11\b",
    ])
});

/// An iPad calls itself a Macintosh, and only a token of its browser or app gives it away.
const IPAD_AS_MAC: &str = r"macintosh.*\b(crios|fxios|edgios|opios|opt|mobile|gsa)/";

/// In the order of [`Agent::DEVICES`], without its first entry, the bot. `classify` separately
/// treats an Android device that does not say "mobile" as a tablet.
static DEVICES: LazyLock<RegexSet> = LazyLock::new(|| {
    set_of(&[
        &format!(r"\bipad|\btablet($|[^ ]| [^p])|kindle|playbook|{IPAD_AS_MAC}"),
        r"mobi|\b(iphone|ipod)|android|windows phone|blackberry",
        r"mozilla|webkit",
    ])
});

fn any_of(patterns: &[&str]) -> Regex {
    let any = patterns.join("|");
    RegexBuilder::new(&any).unicode(false).build().expect("the patterns are constants")
}

fn set_of(patterns: &[&str]) -> RegexSet {
    RegexSetBuilder::new(patterns).unicode(false).build().expect("the patterns are constants")
}

/// A classifier that remembers recent answers: a few user agents make most of the traffic.
#[derive(Default)]
pub struct Agents {
    recent: Vec<(u64, Agent)>,
    hasher: RandomState,
}

impl Agents {
    /// Compiles the regexes ahead of time. That takes tens of milliseconds, which would stall a
    /// worker.
    pub fn prepare() {
        LazyLock::force(&FALSE_POSITIVES);
        LazyLock::force(&IN_APP_BROWSER);
        classify("Mozilla/5.0 (compatible)");
    }

    pub fn classify(&mut self, user_agent: &[u8]) -> Agent {
        self.recent.resize(CACHE_SLOTS, Default::default());
        let user_agent = &user_agent[..user_agent.len().min(EXAMINED_BYTES)];
        let hash = self.hasher.hash_one(user_agent) | 1;
        let slot = &mut self.recent[(hash >> 1) as usize % CACHE_SLOTS];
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
    let is = |kind: &Regex| kind.is_match(lower.as_bytes());
    let first = |set: &RegexSet, names: &[&'static str]| {
        names[set.matches(lower.as_bytes()).iter().next().unwrap_or(set.len())]
    };
    let (is_app, browser) = (is(&APPS), first(&BROWSERS, Agent::BROWSERS));
    let device = if is_bot(user_agent, is_app) {
        Agent::BOT
    } else if lower.contains("android") && !lower.contains("mobi") {
        "tablet"
    } else {
        first(&DEVICES, &Agent::DEVICES[1..])
    };
    let starts_like_browser = lower.starts_with("mozilla/5.0") || lower.starts_with("opera/");
    Agent {
        device,
        browser,
        os: first(&SYSTEMS, Agent::SYSTEMS),
        is_browser: device != Agent::BOT
            && !is_app
            && starts_like_browser
            && (browser != "Other" || is(&IN_APP_BROWSER)),
    }
}

fn is_bot(user_agent: &str, is_app: bool) -> bool {
    let text = ANDROID_MODEL.replace(user_agent.as_bytes(), b"Android) AppleWebKit");
    let (text, lower) = (String::from_utf8_lossy(&text), text.to_ascii_lowercase());
    if BOT_PATTERNS.is_match(&lower) && lower != b"mozilla/5.0" {
        return true;
    }
    let Some(listed) = iscrawl::crawler_info(&text) else { return false };
    // The list has short names, such as "Sogou" and "ACHE", that browsers have inside longer words.
    let is_like_browser = text.contains("Gecko") && !text.contains("compatible");
    let is_coincidence =
        is_like_browser && is_only_inside_words(&listed.pattern.replace('\\', ""), &text);
    !(is_app || is_coincidence || FALSE_POSITIVES.is_match(&lower))
}

fn is_only_inside_words(name: &str, text: &str) -> bool {
    let joins = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphabetic)
    };
    let mut offsets = text.match_indices(name).map(|(at, _)| at).peekable();
    offsets.peek().is_some()
        && offsets.all(|at| joins(&text[..at], name) || joins(name, &text[at + name.len()..]))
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
