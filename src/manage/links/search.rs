//! What to look for in the database, given the text that someone searches for.

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

use crate::{
    database::{Search, Transaction},
    link::{Host, Invalid, NOT_IN_HEADER, Scheme, Source, Target, text},
    manage::{Error, domains::DomainIndex},
};

const MAX_BYTES: usize = 4096;

pub(super) async fn for_text(transaction: &Transaction<'_>, text: &str) -> Result<Search, Error> {
    if text.len() > MAX_BYTES {
        return Err(Invalid(format!("a search has {MAX_BYTES} bytes at most")).into());
    }
    let contains = |text: String| {
        format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
    };
    let link = match as_short_url(text) {
        Some(source) => key_of(&source, &DomainIndex::of(transaction, source.host.as_ref()).await?),
        None => None,
    };
    Ok(Search { patterns: spellings(text).map(contains).collect(), link })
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

/// Reads the text as someone would paste a short URL.
fn as_short_url(text: &str) -> Option<Source> {
    let url = as_url(text.split(['?', '#']).next()?);
    let (_, authority, path) = Scheme::split_url(&url).filter(|(.., path)| !path.is_empty())?;
    Some(Source {
        host: Some(Host::parse(authority).ok()?),
        path: path.into(),
        ..Source::default()
    })
}

/// Where the link would be that answers there. One on the default domain has no host in its text.
fn key_of(source: &Source, domain_index: &DomainIndex) -> Option<(Uuid, String)> {
    let default = || domain_index.find(None).ok().filter(|it| it.record.is_default());
    let domain = domain_index.serving(source.host.as_ref()?).or_else(default)?;
    Some((domain.id, source.key(domain.record.matching)))
}

fn as_url(text: &str) -> String {
    if Scheme::split_url(text).is_some() { text.into() } else { format!("https://{text}") }
}
