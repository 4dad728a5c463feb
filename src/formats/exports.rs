//! What other shorteners export, recognised by its columns or keys.

use std::ops::ControlFlow;

use serde_json::{Value, json, value::RawValue};

use super::{
    Format, Lines, Problem, Severity, Sink,
    fields::{Draft, boolean},
    rows::Rows,
};
use crate::link::{Invalid, Moment, Scheme};

/// A record with its keys in lower case and letters only.
struct Item(Vec<(String, Value)>);

struct Service {
    name: &'static str,
    /// It is this service's export if a record has all the keys of any one of these.
    signs: &'static [&'static [&'static str]],
    lacks: &'static str,
    /// A link for each short URL, with our own fields.
    links: fn(&Item) -> Vec<Value>,
}

const SERVICES: [Service; 5] = [
    Service {
        name: "Shlink",
        signs: &[&["shorturl", "longurl"], &["shortcode", "longurl"]],
        lacks: "redirect rules and past visits, and as CSV also expiry and visit limits",
        links: shlink,
    },
    Service {
        name: "YOURLS",
        signs: &[&["keyword", "url"], &["shorturl", "url"], &["source", "target", "hits"]],
        lacks: "past clicks, and whatever plugins add, such as passwords",
        links: yourls,
    },
    Service {
        name: "Kutt",
        signs: &[&["address", "target"]],
        lacks: "passwords and past visits",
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
        lacks: "expiry, routing and past clicks",
        links: bitly,
    },
    Service {
        name: "Dub",
        signs: &[&["shortlink", "destinationurl"], &["shortlink", "url"]],
        lacks: "targeting, tests and past clicks, and as CSV also passwords and expiry: check that none of its links had one",
        links: dub,
    },
];

/// `None` if the text is no export that we know.
pub(super) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    let is_export = |item: &Item| {
        SERVICES.iter().find(|it| it.signs.iter().any(|keys| keys.iter().all(|key| item.has(key))))
    };
    let mut items = match sink.options.format {
        _ if !sink.options.takes_exports => return None,
        Format::Csv | Format::Tsv => table(text, |header| is_export(header).is_some())?,
        Format::Json => listed(text, sink)?,
        _ => return None,
    }
    .peekable();
    let service = is_export(&items.peek()?.1)?;
    let message =
        format!("read as an export from {}, which cannot carry {}", service.name, service.lacks);
    sink.problems.push(Problem { line: None, severity: Severity::Warning, message });
    Some(items.try_for_each(|(line, item)| {
        (service.links)(&item).into_iter().try_for_each(|mut link| {
            finish(&mut link, &item);
            if let Some(note) = link["_note"].take().as_str() {
                sink.warn(line, Invalid::new(link["source"].as_str().unwrap_or_default(), note));
            }
            let mut draft = link.as_object().map(Draft::from_object).unwrap_or_default();
            item.text("fault").into_iter().for_each(|why| draft.fault(Invalid(why)));
            sink.link(line, draft)
        })
    }))
}

/// What holds for every service.
fn finish(link: &mut Value, item: &Item) {
    // Someone may have added columns of ours, and none that closes a link may be lost.
    const GUARDS: &str = "state starts_at expires_at max_clicks one_time confirm require_signature password_hash bots";
    for name in GUARDS.split(' ').filter(|name| link[name].is_null()).collect::<Vec<_>>() {
        link[name] = item.get(&name.replace('_', "")).clone();
    }
    if let Some(status) = item.text("status").and_then(|it| it.parse::<u16>().ok()) {
        link["status"] = status.into();
    }
    if link["target"].is_null() && link["status"] != 410 {
        link["status"] = 410.into();
        link["_note"] = "has no destination, so it answers 410".into();
    }
    disabled_if(link, item.is_set("password"), HAD_PASSWORD);
    // Spreadsheets rewrite dates, and a creation date is not worth a refusal.
    if link["created_at"].as_str().is_none_or(|it| Moment::parse(it).is_err()) {
        link["created_at"] = Value::Null;
    }
}

type Items<'a> = Box<dyn Iterator<Item = (usize, Item)> + 'a>;

fn table<'a>(text: &'a str, is_export: impl Fn(&Item) -> bool) -> Option<Items<'a>> {
    let at_header = |&delimiter: &u8| {
        let mut rows = Rows::new(text, delimiter);
        (0..Rows::HEADER_SEARCH)
            .any(|_| {
                rows.advance()
                    && is_export(&Item::new(rows.cells().map(|name| (name, Value::Null))))
            })
            .then_some(rows)
    };
    let mut rows = b",;\t".iter().find_map(at_header)?;
    let header: Vec<_> = rows.cells().map(str::to_owned).collect();
    Some(Box::new(std::iter::from_fn(move || {
        rows.advance().then_some(())?;
        // A leading quote keeps a spreadsheet from running the text as a formula.
        let text = |cell: &str| {
            cell.strip_prefix('\'')
                .filter(|it| it.starts_with(['=', '+', '-', '@']))
                .unwrap_or(cell)
                .into()
        };
        let is_broken =
            rows.has_open_quote() || rows.cells().skip(header.len()).any(|cell| !cell.is_empty());
        let fault = is_broken
            .then(|| ("fault", "the cells do not fit the header: check the row's quotes".into()));
        let cells = rows.cells().map(text).chain(std::iter::repeat(Value::Null));
        Some((rows.line, Item::new(header.iter().map(String::as_str).zip(cells).chain(fault))))
    })))
}

/// The records of a bare list, or of one under the keys that the services' APIs wrap it in.
fn listed<'a>(text: &'a str, sink: &mut Sink) -> Option<Items<'a>> {
    type Object<'a> = std::collections::BTreeMap<String, &'a RawValue>;
    const TOTALS: [(&str, &str); 4] = [
        ("total", ""),
        ("pagination", "/totalItems"),
        ("pagination", "/total"),
        ("stats", "/total_links"),
    ];
    let (mut list, mut total) = (text.trim(), None);
    let records: Vec<&RawValue> = loop {
        if list.starts_with('[') {
            break serde_json::from_str(list).ok()?;
        }
        let object: Object = serde_json::from_str(list).ok()?;
        let stated = |key: &str, pointer| {
            let value: Value = serde_json::from_str(object.get(key)?.get()).ok()?;
            value.pointer(pointer)?.to_string().trim_matches('"').parse::<usize>().ok()
        };
        total = total.or_else(|| TOTALS.iter().find_map(|&(key, pointer)| stated(key, pointer)));
        match ["shortUrls", "data", "links"].iter().find_map(|key| object.get(*key)) {
            Some(inner) => list = inner.get(),
            None => break object.into_values().collect(),
        }
    };
    if let Some(total) = total.filter(|&total| total > records.len()) {
        sink.warn(
            1,
            format!("this page holds {} of {total} links: import the others too", records.len()),
        );
    }
    let mut lines = Lines::new(text);
    let mut records: Vec<_> = records.into_iter().map(RawValue::get).collect();
    records.sort_by_key(|record| record.as_ptr());
    Some(Box::new(records.into_iter().map(move |record| {
        let object: serde_json::Map<_, _> = serde_json::from_str(record).unwrap_or_default();
        (
            lines.of(record),
            Item::new(object.iter().map(|(key, value)| (key.as_str(), value.clone()))),
        )
    })))
}

impl Item {
    fn new<'a>(fields: impl Iterator<Item = (&'a str, Value)>) -> Self {
        Self(
            fields
                .map(|(key, value)| {
                    (
                        key.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase(),
                        value,
                    )
                })
                .collect(),
        )
    }

    fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    /// The first of these keys, separated by spaces, that has a value.
    fn get(&self, keys: &str) -> &Value {
        let filled = |key| {
            self.0.iter().find(|(name, value)| name == key && !value.is_null() && value != "")
        };
        keys.split(' ').find_map(filled).map_or(&Value::Null, |(_, value)| value)
    }

    fn text(&self, keys: &str) -> Option<String> {
        match self.get(keys) {
            Value::Number(number) => Some(number.to_string()),
            other => other.as_str().map(str::to_owned),
        }
    }

    /// Anything but a clear no counts, since these flags close a link.
    fn is_set(&self, keys: &str) -> bool {
        let value = self.get(keys);
        !(value.is_null()
            || *value == false
            || *value == 0
            || value.as_str().is_some_and(|text| boolean(text) == Ok(false)))
    }

    fn tags(&self) -> Value {
        let name = |tag: &Value| tag.get("name").unwrap_or(tag).clone();
        self.get("tags")
            .as_array()
            .map_or_else(|| self.get("tags").clone(), |tags| tags.iter().map(name).collect())
    }

    /// From a code and its domain, which is the default one if there is none.
    fn source(&self, code: &str) -> Option<String> {
        let origin =
            self.text("domain").filter(|it| it != "DEFAULT").map(|host| format!("https://{host}"));
        Some(format!("{}/{}", origin.unwrap_or_default(), self.text(code)?.trim_matches('/')))
    }
}

fn with_scheme(url: &str) -> String {
    if Scheme::strip(url.as_bytes()).is_some() { url.to_owned() } else { format!("https://{url}") }
}

fn disabled_if(link: &mut Value, applies: bool, why: &str) {
    if applies {
        (link["state"], link["_note"]) =
            (json!("disabled"), json!(format!("{why}, so it arrives disabled")));
    }
}

const HAD_PASSWORD: &str = "had a password that cannot be carried over";

fn shlink(item: &Item) -> Vec<Value> {
    let meta = item.get("meta");
    let spent = [&item.get("visitssummary")["total"], item.get("visitscount")]
        .into_iter()
        .find(|it| !it.is_null() && !meta["maxVisits"].is_null());
    let mut link = json!({
        "source": item.source("shortcode").or_else(|| item.text("shorturl")),
        "target": item.get("longurl"),
        "title": item.get("title"),
        "tags": item.tags(),
        "created_at": item.get("createdat datecreated"),
        "forward_query": item.get("forwardquery"),
        "starts_at": meta["validSince"],
        "expires_at": meta["validUntil"],
        "max_clicks": meta["maxVisits"],
        "consumed": spent,
    });
    if item.is_set("hasredirectrules") {
        link["_note"] = json!("had redirect rules, which the export lacks");
    }
    vec![link]
}

fn yourls(item: &Item) -> Vec<Value> {
    // An install has one host, so its links go to the default domain.
    let path = || Some(Scheme::split_url(&with_scheme(&item.text("shorturl")?))?.2.to_owned());
    let source = item.source("keyword source").or_else(path);
    vec![json!({
        "source": source,
        "target": item.get("url target"),
        "status": 301,
        "title": item.get("title"),
        "created_at": item.get("timestamp"),
    })]
}

fn kutt(item: &Item) -> Vec<Value> {
    let mut link = json!({
        "source": item.source("address"),
        "target": item.get("target"),
        "title": item.get("description"),
        "expires_at": item.get("expirein"),
        "created_at": item.get("createdat"),
    });
    disabled_if(&mut link, item.is_set("banned"), "was banned");
    vec![link]
}

fn bitly(item: &Item) -> Vec<Value> {
    let custom = item.get("customlink customlinks custombitlinks");
    let customs = custom.as_array().map_or(std::slice::from_ref(custom), Vec::as_slice);
    let urls = [item.get("link bitlink")]
        .into_iter()
        .chain(customs)
        .filter_map(Value::as_str)
        .flat_map(|it| it.split([',', ' ']));
    let mut sources: Vec<_> =
        urls.filter(|url| !url.is_empty()).map(|url| Some(with_scheme(url))).collect();
    sources.resize(sources.len().max(1), None);
    let link = |source| {
        let mut link = json!({
            "source": source,
            "target": item.get("longurl destinationurl"),
            "status": 301,
            "title": item.get("title"),
            "tags": item.tags(),
            "created_at": item.get("createdat datecreated"),
        });
        let is_closed = item.text("status").is_some_and(|it| {
            !["active", "hidden", "archived"].contains(&it.to_ascii_lowercase().as_str())
        });
        disabled_if(&mut link, is_closed, "was not active");
        link
    };
    sources.into_iter().map(link).collect()
}

fn dub(item: &Item) -> Vec<Value> {
    let mut link = json!({
        "source": item.text("shortlink").as_deref().map(with_scheme),
        "target": item.get("destinationurl url"),
        "title": item.get("title"),
        "tags": item.tags(),
        "created_at": item.get("createdat"),
        "expires_at": item.get("expiresat"),
        "expired_target": item.get("expiredurl"),
        "state": item.is_set("archived").then_some("archived"),
    });
    if item.is_set("archived") {
        link["_note"] = json!("was archived, and here an archived link is not served");
    }
    disabled_if(
        &mut link,
        !matches!(item.get("password"), Value::Null | Value::Bool(false)),
        HAD_PASSWORD,
    );
    vec![link]
}
