//! The logs whose fields have names: JSON, and the W3C format of CloudFront and IIS.

use std::{borrow::Cow, collections::HashMap};

use serde_json::value::RawValue;

use super::{Logged, parse_request_line, parse_url};

// The first name of each list that has a value counts. nginx has no JSON format of its own, so its
// names are those of its variables, and what people commonly call them.
const METHOD: &[&str] = &["method", "request_method", "http_method", "RequestMethod", "cs-method"];
const SCHEME: &[&str] = &["scheme", "request_scheme", "RequestScheme", "cs-protocol"];
/// CloudFront's `cs(Host)` is the distribution's own name.
const HOST: &[&str] = &[
    "x-host-header",
    "http_host",
    "host",
    "vhost",
    "RequestHost",
    "cs-host",
    "cs(Host)",
    "server_name",
];
/// These have the path and the query as they were sent.
const TARGET: &[&str] = &["request_uri", "RequestPath", "cs-uri"];
const PATH: &[&str] = &["path", "uri", "url", "cs-uri-stem"];
const QUERY: &[&str] = &["query", "args", "query_string", "request_query", "cs-uri-query"];
const STATUS: &[&str] =
    &["status", "response_status", "status_code", "DownstreamStatus", "sc-status"];

type Object<'a> = HashMap<&'a str, &'a RawValue, foldhash::fast::RandomState>;

pub(super) fn parse_json(line: &str) -> Option<Logged<'_>> {
    if let Ok(own @ Logged { own_key: Some(_), .. }) = serde_json::from_str(line) {
        return Some(own);
    }
    let fields: Object = serde_json::from_str(line).ok()?;
    let Some(request) = fields.get("request").filter(|it| it.get().starts_with('{')) else {
        return assemble(|name| text(fields.get(name)?));
    };
    // Caddy has the request in an object of its own, with `tls` if it came that way.
    let request: Object = serde_json::from_str(request.get()).ok()?;
    let logged = assemble(|name| text(request.get(name).or(fields.get(name))?))?;
    let is_caddy = fields.contains_key("logger");
    let scheme = if request.contains_key("tls") { "https" } else { "http" };
    Some(if is_caddy { Logged { scheme: scheme.into(), ..logged } } else { logged })
}

/// A string's contents, or a number's digits.
fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = value.get();
    if json.starts_with(|it: char| it.is_ascii_digit()) {
        return Some(json.into());
    }
    // Only a string without escapes can be borrowed.
    serde_json::from_str::<&str>(json).map(Cow::from).or_else(|_| serde_json::from_str(json)).ok()
}

/// The columns of a W3C log, from its latest `#Fields:` line.
#[derive(Default)]
pub(super) struct Columns(HashMap<String, usize, foldhash::fast::RandomState>);

impl Columns {
    pub fn of(line: &str) -> Option<Self> {
        let names = line.strip_prefix("#Fields:")?.split_ascii_whitespace();
        Some(Self(names.map(str::to_owned).zip(0..).collect()))
    }

    pub fn parse<'a>(&self, line: &'a str) -> Option<Logged<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let values = Vec::from_iter(line.split(if line.contains('\t') { '\t' } else { ' ' }));
        // A line that was cut short may end in the middle of its path.
        values.get(self.0.len() - 1)?;
        assemble(|name| Some((*values.get(*self.0.get(name)?)?).into()))
    }
}

/// IIS's own format has no header, and a comma after each of its 15 fields.
pub(super) fn parse_iis(line: &str) -> Option<Logged<'_>> {
    let values = Vec::from_iter(line.strip_suffix(',')?.split(", "));
    let [_, _, _, _, site, _, _, _, _, _, status, _, method, path, query] = values[..] else {
        return None;
    };
    site.strip_prefix("W3SVC")?;
    let fields = [
        ("sc-status", status),
        ("cs-method", method),
        ("cs-uri-stem", path),
        ("cs-uri-query", query),
    ];
    assemble(|name| fields.iter().find(|it| it.0 == name).map(|it| it.1.into()))
}

fn assemble<'a>(field: impl Fn(&str) -> Option<Cow<'a, str>>) -> Option<Logged<'a>> {
    let first = |names: &[&str]| {
        names.iter().filter_map(|name| field(name)).find(|it| !matches!(&**it, "" | "-"))
    };
    let whole = first(TARGET).and_then(|it| parse_url(&it).map(Logged::into_owned));
    let line =
        first(&["request"]).map(|it| parse_request_line(&it).into_owned()).unwrap_or_default();
    let line_method = line.method.clone();
    // nginx's `$uri` comes last, since it has been decoded and may have been rewritten.
    let mut logged = whole.or(Some(line).filter(|it| !it.path.is_empty())).or_else(|| {
        let logged = parse_url(&first(PATH)?)?.into_owned();
        Some(Logged { query: first(QUERY).unwrap_or(logged.query), ..logged })
    })?;
    logged.method = first(METHOD).unwrap_or(line_method);
    logged.host = first(HOST).filter(|it| it != "_").unwrap_or(logged.host);
    let by_port = || (field("s-port")? == "80").then_some("http".into());
    logged.scheme = first(SCHEME).or_else(by_port).unwrap_or(logged.scheme);
    logged.status =
        first(STATUS).and_then(|it| it.trim_end_matches(".0").parse().ok()).unwrap_or(0);
    if field("x-edge-location").or(field("x-host-header")).is_some() {
        // CloudFront encodes the URL once more.
        logged = logged.edit_target(|it| it.replace("%25", "%").into());
    } else if field("cs-uri-stem").is_some() {
        // IIS writes a space as `+`, and by default refuses a path that has a real one.
        logged.path = logged.path.replace('+', "%20").into();
    }
    Some(logged)
}
