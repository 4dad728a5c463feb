//! Each shortener's fields, and how it answered them.

use serde_json::{Value, json};

use super::{ForeignLink, item::Item};
use crate::link::Scheme;

pub(super) struct Service {
    pub name: &'static str,
    /// It is this service's export if a record has all the keys of any one of these.
    pub signs: &'static [&'static [&'static str]],
    pub json_lacks: &'static str,
    pub table_lacks: &'static str,
    /// A warning for an API whose pages do not show whether more follow.
    pub paging: Option<&'static str>,
    /// One record may have several short URLs.
    pub links: fn(&Item) -> Vec<ForeignLink>,
}

pub(super) const SERVICES: [Service; 5] = [
    Service {
        name: "Shlink",
        signs: &[&["shorturl", "longurl"], &["shortcode", "longurl"]],
        json_lacks: "redirect rules and past visits",
        table_lacks: "redirect rules, past visits, expiry and visit limits: if any link had one of the last two, use the API's JSON",
        paging: None,
        links: shlink,
    },
    Service {
        name: "YOURLS",
        signs: &[&["keyword", "url"], &["shorturl", "url"], &["source", "target", "hits"]],
        json_lacks: YOURLS_LACKS,
        table_lacks: YOURLS_LACKS,
        paging: None,
        links: yourls,
    },
    Service {
        name: "Kutt",
        signs: &[&["address", "target"]],
        json_lacks: "passwords and past visits",
        table_lacks: "passwords and past visits",
        paging: None,
        links: kutt,
    },
    Service {
        name: "Bitly",
        signs: &[
            &["link", "destinationurl"],
            &["bitlink", "longurl"],
            &["link", "longurl"],
            &["link", "custombitlinks"],
        ],
        json_lacks: "routing and past clicks",
        table_lacks: "routing, past clicks and expiry: if any link had one, use the API's JSON",
        paging: None,
        links: bitly,
    },
    Service {
        name: "Dub",
        signs: &[&["shortlink", "destinationurl"], &["shortlink", "url"]],
        json_lacks: "passwords, tests and past clicks",
        table_lacks: "targeting, tests, past clicks, passwords, expiry and disabling: \
            if any link had one of the last three, use the API's JSON",
        paging: Some(
            "Dub's API gives a page of at most 100 links, and does not say whether more follow: \
             import each page until one is empty",
        ),
        links: dub,
    },
];

const YOURLS_LACKS: &str = "past clicks, and whatever plugins add, such as passwords";

fn shlink(item: &Item) -> Vec<ForeignLink> {
    let meta = item.get("meta");
    let mut link = ForeignLink::new(json!({
        "source": source(item, "shorturl", "shortcode"),
        "target": item.get("longurl"),
        "tags": item.tags(),
        "created_at": item.get("createdat datecreated"),
        "starts_at": meta["validSince"],
        "expires_at": meta["validUntil"],
        "max_clicks": meta["maxVisits"],
    }));
    // The oldest CSV has no such column, and may mix several domains.
    link.is_on_main_host = item.has("domain") && domain(item).is_none();
    if item.is_set("hasredirectrules") {
        link.notes.push("had redirect rules, which the export lacks".into());
    }
    vec![link]
}

fn yourls(item: &Item) -> Vec<ForeignLink> {
    let link = ForeignLink::new(json!({
        "source": source(item, "shorturl", "keyword source"),
        "target": item.get("url target"),
        "status": 301,
        "forward_query": forwards_query(item),
        "created_at": item.get("timestamp"),
    }));
    // An install has one host. The plugin's CSV never names it, so a file that does is someone's own.
    vec![ForeignLink { is_on_main_host: item.has("shorturl"), ..link }]
}

fn kutt(item: &Item) -> Vec<ForeignLink> {
    // Kutt takes a target with no scheme, which browsers then take from the short URL.
    let target = |url: String| if url.starts_with("//") { format!("https:{url}") } else { url };
    let mut link = ForeignLink::new(json!({
        "source": source(item, "link", "address"),
        "target": item.text("target").map(target),
        "forward_query": forwards_query(item),
        "title": item.get("description"),
    }));
    link.is_on_main_host = domain(item).is_none();
    let lacks_domain = link.is_on_main_host && item.is_set("domainid");
    link.disable_if(lacks_domain, "was on a custom domain that the file does not name");
    vec![link]
}

fn bitly(item: &Item) -> Vec<ForeignLink> {
    let mut link = ForeignLink::new(json!({
        "target": item.get("longurl destinationurl"),
        "status": 301,
        "tags": item.tags(),
        "created_at": item.get("createdat datecreated"),
    }));
    let is_closed = item.text("status").is_some_and(|it| {
        !["active", "hidden", "archived"].contains(&it.to_ascii_lowercase().as_str())
    });
    link.disable_if(is_closed, "was not active");
    link.gone_if_without_target();
    let custom = item.get("customlink customlinks custombitlinks");
    let customs = custom.as_array().map_or(std::slice::from_ref(custom), Vec::as_slice);
    let urls = [item.get("link bitlink")].into_iter().chain(customs).filter_map(Value::as_str);
    at_each(
        link,
        urls.flat_map(|it| it.split([',', ' '])).filter(|it| !it.is_empty()).map(with_scheme),
    )
}

/// Archiving only hides a link from Dub's dashboard, so it changes nothing here.
fn dub(item: &Item) -> Vec<ForeignLink> {
    let by_system = [("ios", "iOS"), ("android", "Android")]
        .into_iter()
        .filter_map(|(key, os)| Some(json!({"when": {"os": [os]}, "target": item.text(key)?})));
    let by_country = item.get("geo").as_object().into_iter().flatten();
    let by_country =
        by_country.map(|(code, url)| json!({"when": {"country": [code]}, "target": url}));
    let mut link = ForeignLink::new(json!({
        "target": item.get("destinationurl url"),
        "tags": item.tags(),
        "expired_target": item.get("expiredurl"),
        "rules": by_system.chain(by_country).collect::<Value>(),
    }));
    link.gone_if_without_target();
    if item.is_set("rewrite") {
        link.notes.push("was cloaked, and now shows its destination".into());
    }
    // Dub keeps a key that is not ASCII in punycode, and answers both spellings.
    let url = item.text("shortlink").as_deref().map(with_scheme);
    let readable = url.as_deref().and_then(with_key_decoded);
    at_each(link, readable.into_iter().chain(url))
}

fn with_key_decoded(url: &str) -> Option<String> {
    let (origin, key) = url.split_at(url.len() - Scheme::split_url(url)?.2.len());
    let decode = |label: &str| {
        let encoded = label.strip_prefix("xn--");
        encoded.and_then(idna::punycode::decode_to_string).unwrap_or_else(|| label.to_owned())
    };
    let decoded = Vec::from_iter(key.strip_prefix('/')?.split('.').map(decode)).join(".");
    (decoded != key[1..]).then(|| format!("{origin}/{decoded}"))
}

/// With no source at all, the link is kept as it is, to be refused for that.
fn at_each(link: ForeignLink, sources: impl Iterator<Item = String>) -> Vec<ForeignLink> {
    let at = |source: String| {
        let mut link = link.clone();
        link.fields["source"] = source.into();
        link
    };
    let links: Vec<_> = sources.map(at).collect();
    if links.is_empty() { vec![link] } else { links }
}

/// The whole short URL if there is one, since only that has the path that the service is installed under.
fn source(item: &Item, url: &str, code: &str) -> Option<String> {
    item.text(url).as_deref().map(with_scheme).or_else(|| {
        let code = item.text(code)?;
        let origin = domain(item).map(|host| format!("https://{host}")).unwrap_or_default();
        let is_url = Scheme::strip(code.as_bytes()).is_some();
        Some(if is_url { code } else { format!("{origin}/{}", code.trim_matches('/')) })
    })
}

fn domain(item: &Item) -> Option<String> {
    item.text("domain").filter(|it| it != "DEFAULT")
}

/// Kutt and YOURLS drop the visitor's query. A column of ours may say otherwise.
fn forwards_query(item: &Item) -> bool {
    item.is_set("forwardquery")
}

fn with_scheme(url: &str) -> String {
    if Scheme::strip(url.as_bytes()).is_some() { url.to_owned() } else { format!("https://{url}") }
}
