//! Turns a [`Page`] into HTML. Every value is escaped, and no template switches that off.

use std::sync::LazyLock;

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use indicatif::HumanCount;
use jiff::{Timestamp, tz::TimeZone};
use minijinja::{AutoEscape, Environment, Value, value::Serde};

use super::{assets, page::Page};

macro_rules! templates {
    ($($name:literal)+) => {
        [$((concat!($name, ".html"), include_str!(concat!("templates/", $name, ".html")))),+]
    };
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    for (name, text) in templates!(
        "layout" "controls" "error" "sign_in" "links" "link" "link_form" "link_header" "history" "upload" "reports"
        "domains" "domain" "keys" "health" "explain" "check"
    ) {
        templates.add_template(name, text).expect("it is a constant");
    }
    templates.set_auto_escape_callback(|_| AutoEscape::Html);
    templates.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
    templates.set_formatter(|out, state, value| {
        if value.is_none() { Ok(()) } else { minijinja::escape_formatter(out, state, value) }
    });
    templates.add_global("assets", *assets::VERSION);
    templates.add_filter("number", |count: u64| HumanCount(count).to_string());
    templates.add_filter("size", |bytes: u64| bytesize::ByteSize(bytes).to_string());
    templates.add_filter("uptime", |seconds: u64| {
        indicatif::HumanDuration(std::time::Duration::from_secs(seconds)).to_string()
    });
    templates.add_filter("time", local_time);
    templates.add_filter("sentence", sentence);
    templates.add_filter("brief", brief);
    templates
});

/// Fills in the body of a response that carries a page. `shared` is added to the page's variables.
pub(super) fn render(mut response: Response, shared: serde_json::Value) -> Response {
    let Some(Page { template, mut variables }) = response.extensions_mut().remove() else {
        return response;
    };
    variables["shared"] = shared;
    match TEMPLATES.get_template(template).and_then(|it| it.render(Value::from(Serde(&variables))))
    {
        Ok(html) => (response.into_parts().0, Html(html)).into_response(),
        Err(error) => {
            tracing::error!("cannot render a page of the console: {error:#}");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}

fn local_time(time: &str, zone: &str) -> String {
    let zone = TimeZone::get(zone).unwrap_or(TimeZone::UTC);
    let shown = |at: Timestamp| at.to_zoned_datetime(zone).strftime("%-d %b %Y, %H:%M").to_string();
    time.parse().map_or_else(|_| time.into(), shown)
}

/// Makes one of hopd's messages a sentence. A first word that may be a name, such as a host, keeps its case.
fn sentence(text: &str) -> String {
    let starts_with_word =
        text.split(' ').next().is_some_and(|it| it.bytes().all(|it| it.is_ascii_alphabetic()));
    let mut text = text.trim_end_matches('.').to_owned() + ".";
    if starts_with_word && let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// Cuts users' text, so that no list grows with what one row holds.
fn brief(value: Value, chars: Option<usize>) -> String {
    let text = if value.is_none() { String::new() } else { value.to_string() };
    text.char_indices()
        .nth(chars.unwrap_or(120))
        .map_or(text.clone(), |(at, _)| format!("{}…", &text[..at]))
}
