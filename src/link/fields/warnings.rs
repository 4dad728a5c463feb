//! Values that are valid as they stand, but are unlikely to do what their author meant.
//!
//! They get a warning and not an error, since a real path may have any of these characters.

use super::{Cause, Field, Remark};
use crate::link::{Invalid, Reach, Record, Scheme, Source, Target, source::wildcard_for};

const REGEX_SIGNS: [&str; 6] = [".*", ".+", "[^", "[0-9", "[a-z", "\\"];
const VARIABLES: [&str; 8] = [":splat", "%s", "{*}", "{{", "${", "$uri", "$request_uri", "\\1"];
/// Not a full list, only enough to tell `old.example` from `report.pdf`.
const TOP_LEVEL_DOMAINS: &str = "com org net edu gov info biz io co app dev me tv eu uk us ca au nz de fr es it nl be ch at \
    se no dk fi cz ru jp cn in br example";

/// About the fields other than the source.
pub fn about(record: &Record) -> impl Iterator<Item = Remark> {
    let controls = record.controls_or_default();
    let targets = [
        (Field::Target, &record.target),
        (Field::ExpiredTarget, &record.expired_target),
        (Field::Fallback, &controls.fallback),
    ];
    let of_targets =
        targets.into_iter().filter_map(|(field, it)| about_target(field, it.as_ref()?, record));
    let of_rules = (1..).zip(&controls.rules).filter_map(|(number, rule)| {
        let written = serde_json::to_value(rule).ok()?;
        let mut languages =
            written["when"]["language"].as_array()?.iter().filter_map(|it| it.as_str());
        let name = languages.find(|it| it.split('-').next().is_some_and(|it| it.len() > 3))?;
        let why =
            Invalid::new(name, "is not the code of a language, such as de, so no visitor has it");
        Some(Remark { item: Some(number), ..Remark::at(Field::Rules, why) })
    });
    of_targets.chain(of_rules)
}

/// `text` is the source as it was typed.
pub(super) fn about_source(text: &str, source: &Source) -> Option<Remark> {
    let why = text
        .contains(['*', '.', '^', '$', '[', '\\', '{', '='])
        .then(|| why_mistaken(text, source))??;
    Some(Remark::at(Field::Source, Invalid::new(text, why)))
}

fn why_mistaken(source: &str, Source { path, reach, .. }: &Source) -> Option<String> {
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

fn about_target(field: Field, target: &Target, record: &Record) -> Option<Remark> {
    let target = target.as_str();
    let has_second_scheme = |(_, host, _): (_, &str, _)| {
        ["http:", "https:", "http", "https"].iter().any(|it| host.eq_ignore_ascii_case(it))
    };
    if Scheme::split_url(target).is_some_and(has_second_scheme) {
        return Some(Remark::at(
            field,
            Invalid::new(target, "has its scheme twice, and leads nowhere"),
        ));
    }
    // Most targets have none of these, and a file may have millions.
    let local = Scheme::split_url(target).map_or(target, |it| it.2).as_bytes();
    memchr::memchr3(b'*', b'$', b'\\', target.as_bytes()).or(memchr::memchr2(b'%', b':', local))?;
    let is_star_filled = record.source.reach == Reach::Wildcard && field != Field::ExpiredTarget;
    let path = target.split(['?', '#']).next().unwrap_or_default();
    let has_star = path.ends_with('*') || record.forward_path && target.contains('*');
    let has_group =
        target.split('$').skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let is_template =
        has_star && !is_star_filled || has_group || VARIABLES.iter().any(|it| target.contains(it));
    is_template.then(|| {
        Remark::at(field, Cause::NotFilledIn(Invalid::new(target, "").0.trim_end().into()))
    })
}
