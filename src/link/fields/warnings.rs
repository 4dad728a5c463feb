//! Sources and targets that are valid as they stand, but look like a pattern or a host.
//!
//! They get a warning and not an error, since a real path may have any of these characters.

use super::Field;
use crate::link::{Reach, Source, source::wildcard_for};

const REGEX_SIGNS: [&str; 6] = [".*", ".+", "[^", "[0-9", "[a-z", "\\"];
const VARIABLES: [&str; 5] = [":splat", "${", "$uri", "$request_uri", "\\1"];
/// Not a full list, only enough to tell `old.example` from `report.pdf`.
const TOP_LEVEL_DOMAINS: &str = "com org net edu gov info biz io co app dev me tv eu uk us ca au nz de fr es it nl be ch at \
    se no dk fi cz ru jp cn in br example";

/// Says why `text` is unlikely to work as this field of the link at `source`, and what to write
/// instead.
pub(super) fn about(field: Field, text: &str, source: &Source) -> Option<String> {
    match field {
        Field::Source => about_source(text, source),
        Field::ExpiredTarget => {
            about_target(text, false).map(|_| "is sent as it stands, with nothing filled in".into())
        }
        _ => about_target(text, source.reach == Reach::Wildcard).map(Into::into),
    }
}

/// A quick test that lets most values skip [`about`].
pub(super) fn may_apply(field: Field, text: &str) -> bool {
    match field {
        Field::Source => text.contains(['*', '.', '^', '$', '[', '\\', '{', '=']),
        Field::Target | Field::ExpiredTarget | Field::Fallback => {
            memchr::memchr3(b'*', b'$', b'\\', text.as_bytes()).is_some() || text.contains(":splat")
        }
        _ => false,
    }
}

fn about_source(source: &str, Source { path, reach, .. }: &Source) -> Option<String> {
    let is_pattern = path.contains(['*', '^', '{'])
        || path.ends_with('$')
        || REGEX_SIGNS.iter().any(|sign| path.contains(sign));
    if is_pattern {
        return Some(match wildcard_for(source) {
            Some(wildcard) => format!("matches only itself, not as a pattern: for all below a path, write {wildcard}"),
            None => "matches only itself, since the only pattern is /* at the end: for more, use Netlify's or Apache's format".into(),
        });
    }
    if let Reach::Query(query) = reach {
        let has_placeholder = query
            .split('&')
            .any(|it| it.ends_with(['*', '$']) || it.ends_with("*)") || it.contains("=:"));
        return has_placeholder.then(|| "matches only that very value: for any value, leave the parameter out, or use Netlify's format".into());
    }
    let (_, ending) = source.rsplit_once('.').filter(|_| !source.contains('/'))?;
    let is_host = source.get(..4).is_some_and(|it| it.eq_ignore_ascii_case("www."))
        || TOP_LEVEL_DOMAINS.split(' ').any(|it| it.eq_ignore_ascii_case(ending));
    is_host.then(|| {
        format!("is read as a path: write https://{source}/ for a host, or /{source} for a path")
    })
}

fn about_target(target: &str, is_star_filled: bool) -> Option<&'static str> {
    let path = target.split(['?', '#']).next().unwrap_or_default();
    let has_group =
        target.split('$').skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    (path.ends_with('*') && !is_star_filled || has_group || VARIABLES.iter().any(|it| target.contains(it))).then_some(
        "is sent as it stands, with nothing filled in: for the rest of the path, end the source in /* and write * \
         in the target, or set forward_path; for more, use Netlify's or Apache's format",
    )
}
