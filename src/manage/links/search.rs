//! What to look for in the database, given the text that someone searches for.

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

use crate::{
    database::Search,
    link::{Host, Invalid, NOT_IN_HEADER, Scheme, Source, Target, text},
    manage::domains::DomainIndex,
};

const MAX_BYTES: usize = 4096;

pub(super) fn for_text(text: &str, domain_index: &DomainIndex) -> Result<Search, Invalid> {
    if text.len() > MAX_BYTES {
        return Err(Invalid(format!("a search has {MAX_BYTES} bytes at most")));
    }
    let contains = |text: String| {
        format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
    };
    Ok(Search {
        patterns: spellings(text).map(contains).collect(),
        link: link_at(text, domain_index),
    })
}

/// Targets are stored as a header carries them, and sources as they were typed. So the text is also
/// looked for with and without percent-encoding, and with its host in punycode.
fn spellings(typed: &str) -> impl Iterator<Item = String> {
    let plain: String = percent_decode_str(typed)
        .decode_utf8()
        .ok()
        .filter(|it| !it.contains('\0'))
        .unwrap_or(typed.into())
        .nfc()
        .collect();
    let encoded = |text: &str| utf8_percent_encode(text, NOT_IN_HEADER).to_string();
    let as_target = Target::parse(&as_url(typed)).ok().filter(|_| !typed.is_ascii());
    let punycode = as_target.and_then(|it| Some(it.as_str().split_once("://")?.1.to_owned()));
    [typed.into(), encoded(&plain), encoded(&text::fold(&plain)), plain].into_iter().chain(punycode)
}

/// The link that answers, if the text is a short URL as someone would paste it. A link on the default
/// domain has no host in its text.
fn link_at(text: &str, domain_index: &DomainIndex) -> Option<(Uuid, String)> {
    let url = as_url(text.split(['?', '#']).next()?);
    let (_, authority, path) = Scheme::split_url(&url).filter(|(.., path)| !path.is_empty())?;
    let serving = domain_index.serving(&Host::parse(authority).ok()?);
    let domain =
        serving.or_else(|| domain_index.find(None).ok().filter(|it| it.record.is_default()))?;
    let source = Source { path: path.into(), ..Source::default() };
    Some((domain.id, source.key(domain.record.matching)))
}

fn as_url(text: &str) -> String {
    if Scheme::split_url(text).is_some() { text.into() } else { format!("https://{text}") }
}
