//! How each shortener's fields and redirect behaviour map to hopd's links.

use serde_json::{Value, json};

use super::{ForeignLink, item::Item};
use crate::link::Scheme;

pub(super) struct Service {
    pub name: &'static str,
    /// Sets of keys that identify the service. A record that has every key of any one set is from
    /// this service.
    pub identifying_keys: &'static [&'static [&'static str]],
    /// What the service's JSON export cannot carry, as named in a warning.
    pub json_lacks: &'static str,
    /// The same for its CSV or TSV export.
    pub table_lacks: &'static str,
    /// A warning for an API whose pages do not show whether more follow.
    pub paging: Option<&'static str>,
    /// Converts one record, which may have several short URLs.
    pub links: fn(&Item) -> Vec<ForeignLink>,
}

pub(super) const SERVICES: [Service; 5] = [
    Service {
        name: "Shlink",
        identifying_keys: &[&["shorturl", "longurl"], &["shortcode", "longurl"]],
        json_lacks: "redirect rules and past visits",
        table_lacks: "redirect rules, past visits, expiry and visit limits: if any link had one of the last two, use the API's JSON",
        paging: None,
        links: shlink,
    },
    Service {
        name: "YOURLS",
        identifying_keys: &[
            &["keyword", "url"],
            &["shorturl", "url"],
            &["source", "target", "hits"],
        ],
        json_lacks: YOURLS_LACKS,
        table_lacks: YOURLS_LACKS,
        paging: None,
        links: yourls,
    },
    Service {
        name: "Kutt",
        identifying_keys: &[&["address", "target"]],
        json_lacks: "passwords and past visits",
        table_lacks: "passwords and past visits",
        paging: None,
        links: kutt,
    },
    Service {
        name: "Bitly",
        identifying_keys: &[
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
        identifying_keys: &[&["shortlink", "destinationurl"], &["shortlink", "url"]],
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
    // Shlink's oldest CSV has no `domain` column, and may mix links from several domains.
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
    // A YOURLS installation has only one host, so `shorturl` is on the main host. The export
    // plugin's CSV never names a host, so sources that do name one were written by the user.
    vec![ForeignLink { is_on_main_host: item.has("shorturl"), ..link }]
}

fn kutt(item: &Item) -> Vec<ForeignLink> {
    // Kutt accepts a target with no scheme (`//host/path`), for which browsers use the short URL's
    // scheme.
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
    copy_per_source(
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
    // Dub stores a non-ASCII key in punycode, and answers to both spellings.
    let url = item.text("shortlink").as_deref().map(with_scheme);
    let readable = url.as_deref().and_then(with_key_decoded);
    copy_per_source(link, readable.into_iter().chain(url))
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

/// Makes a copy of `link` for each source. If there is none, it returns the link unchanged, so that
/// the missing source is reported as an error.
fn copy_per_source(link: ForeignLink, sources: impl Iterator<Item = String>) -> Vec<ForeignLink> {
    let at = |source: String| {
        let mut link = link.clone();
        link.fields["source"] = source.into();
        link
    };
    let links: Vec<_> = sources.map(at).collect();
    if links.is_empty() { vec![link] } else { links }
}

/// Prefers the whole short URL to the short code, since only the URL includes the path that the
/// service is installed under.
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

/// Kutt and YOURLS drop the visitor's query, so this is false unless the user added hopd's
/// `forward_query` column.
fn forwards_query(item: &Item) -> bool {
    item.is_set("forwardquery")
}

/// Whether a record only shares its headers with an export. A service writes whole short URLs, whereas a
/// person's column `Short URL` holds the likes of `spring`, or nothing.
pub(super) fn has_own_alias(item: &Item) -> bool {
    let has_any = |keys: &str| keys.split(' ').any(|it| item.has(it));
    let urls = "shorturl shortlink link bitlink";
    has_any(urls)
        && !has_any("shortcode keyword address custombitlinks")
        && item.text(urls).is_none_or(|it| Scheme::strip(with_scheme(&it).as_bytes()).is_none())
}

/// Text that starts with no host is a path, and stays as it is.
fn with_scheme(url: &str) -> String {
    let has_host = url.split_once('/').is_some_and(|(front, _)| front.contains(['.', ':']));
    let lacks_scheme = has_host && Scheme::strip(url.as_bytes()).is_none();
    if lacks_scheme { format!("https://{url}") } else { url.to_owned() }
}
