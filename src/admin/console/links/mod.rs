//! The pages about links.

pub(super) mod edit;
mod form;
pub(super) mod history;
pub(super) mod list;
mod rules;
pub(super) mod upload;

use serde_json::{Value, json};

use super::{page::url, viewer::Viewer};
use crate::{
    database::Transaction,
    link::{DomainRecord, Moment, routing::Split},
    manage::{self, domains, links::Fields},
};

/// The most domains that a form lists.
const MAX_CHOICES: usize = 30;

fn url_of(source: &str) -> String {
    url("/link", &[("link", source)])
}

/// A link's fields, with what a page shows besides.
fn shown(viewer: &Viewer, mut link: Fields) -> Fields {
    let time = |name| link.get(name).and_then(Value::as_str).and_then(|it| Moment::parse(it).ok());
    let badge = match link.get("state").and_then(Value::as_str) {
        Some(state @ ("disabled" | "archived")) => Some(state),
        _ if link.get("status").is_some_and(|it| it == 410) => Some("gone"),
        _ if time("expires_at").is_some_and(|it| it <= Moment::now()) => Some("expired"),
        _ => time("starts_at").filter(|&it| it > Moment::now()).map(|_| "scheduled"),
    };
    let short_url = link.get("source").and_then(Value::as_str).and_then(|it| viewer.short_url(it));
    let destination = destination(&link);
    link.extend([
        ("destination".into(), destination.into()),
        ("badge".into(), json!(badge)),
        ("short_url".into(), json!(short_url)),
    ]);
    link
}

/// Where the link leads the visitors that no rule takes.
fn destination(link: &Fields) -> String {
    let split = link.get("split").and_then(|it| Split::read(it).ok());
    match split.filter(|it| it.is_sequential() || it.arms.iter().any(|arm| arm.weight() > 0)) {
        _ if link.get("status").is_some_and(|it| it == 410) => {
            "Tells visitors that it is gone".into()
        }
        Some(split) => format!(
            "Split: {}",
            Vec::from_iter(split.arms.iter().map(|it| it.target.as_str())).join(", ")
        ),
        None => link.get("fallback").or(link.get("target")).map(form::text).unwrap_or_default(),
    }
}

/// The names of the domains that a link can be put on. The first is the best guess: one that is
/// served, and whose address is known. It is empty if they are too many to choose from, and the
/// page then has the name typed.
async fn domain_names(
    viewer: &Viewer,
    transaction: &Transaction<'_>,
) -> Result<Vec<String>, manage::Error> {
    let page = domains::page(transaction, "", MAX_CHOICES + 1).await?;
    if page.len() > MAX_CHOICES {
        return Ok(Vec::new());
    }
    let mut all = Vec::from_iter(page.into_iter().map(|it| it.record));
    let lacks_address = |it: &DomainRecord| it.is_default() && viewer.short_url("/").is_none();
    all.sort_by_key(|it| (!it.verified, lacks_address(it), !it.is_default()));
    Ok(all.into_iter().map(|it| it.domain).collect())
}
