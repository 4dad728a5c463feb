//! Sources and targets that are valid as they stand, but look like a pattern or a host.
//!
//! They get a warning and not an error, since a real path may have any of these characters.

use super::Field;

const REGEX_SIGNS: [&str; 6] = [".*", ".+", "[^", "[0-9", "[a-z", "\\"];
const VARIABLES: [&str; 5] = [":splat", "${", "$uri", "$request_uri", "\\1"];
/// Not a full list, only enough to tell `old.example` from `report.pdf`.
const TOP_LEVEL_DOMAINS: &str = "com org net edu gov info biz io co app dev me tv eu uk us ca au nz de fr es it nl be ch at \
    se no dk fi cz ru jp cn in br example";

/// Says why `text` is unlikely to work as this field, and what to write instead.
pub(super) fn about(field: Field, text: &str) -> Option<String> {
    match field {
        Field::Source => about_source(text),
        Field::Target | Field::ExpiredTarget | Field::Fallback => {
            about_target(text).map(Into::into)
        }
        _ => None,
    }
}

fn about_source(source: &str) -> Option<String> {
    if !source.contains(['*', '.', '^', '$', '[', '\\', '{']) {
        return None;
    }
    let is_pattern = source.contains(['*', '^', '{'])
        || source.ends_with('$')
        || REGEX_SIGNS.iter().any(|sign| source.contains(sign));
    if is_pattern {
        return Some(
            "matches only itself, not as a pattern: for all below a path, write that path and set forward_path; \
             for more, use Netlify's or Apache's format"
                .into(),
        );
    }
    let (_, ending) = source.rsplit_once('.').filter(|_| !source.contains('/'))?;
    let is_host = source.get(..4).is_some_and(|it| it.eq_ignore_ascii_case("www."))
        || TOP_LEVEL_DOMAINS.split(' ').any(|it| it.eq_ignore_ascii_case(ending));
    is_host.then(|| {
        format!("is read as a path: write https://{source}/ for a host, or /{source} for a path")
    })
}

fn about_target(target: &str) -> Option<&'static str> {
    if memchr::memchr3(b'*', b'$', b'\\', target.as_bytes()).is_none() && !target.contains(":splat")
    {
        return None;
    }
    let path = target.split(['?', '#']).next().unwrap_or_default();
    let has_group =
        target.split('$').skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    (path.ends_with('*') || has_group || VARIABLES.iter().any(|it| target.contains(it))).then_some(
        "is sent as it stands, with nothing filled in: to add the rest of the path, drop the placeholder and set \
         forward_path; for more, use Netlify's or Apache's format",
    )
}
