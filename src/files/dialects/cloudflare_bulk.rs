//! Cloudflare's Bulk Redirects CSV. The most specific entry wins, whatever its position in the
//! file.

use std::{cmp::Reverse, collections::HashMap, ops::ControlFlow};

use percent_encoding::utf8_percent_encode;

use super::{Sink, rows::Rows};
use crate::{
    files::{ENCODED_IN_REQUESTS, Entry},
    link::template::{Piece, Template},
    link::{
        Host, Invalid, Scheme, Status,
        fields::boolean,
        pattern::{Matcher, Pattern, PatternHost},
    },
};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let with_two_cells = Rows::find(text, 1, |it| it.cells().nth(1).is_some());
    let mut rows = Rows::new(text, with_two_cells.map_or(b',', |it| it.delimiter));
    let (mut patterns, mut lines) = (Vec::new(), HashMap::new());
    while rows.advance() {
        if let Some(why) = rows.exceeded_limit() {
            return sink.stop(rows.line, why);
        }
        let cells: Vec<_> = rows.cells().collect();
        let is_heading = |cell: &&str| {
            cell.to_ascii_lowercase().starts_with("target") && !cell.contains(['.', '/', ':'])
        };
        if patterns.is_empty() && cells.get(1).is_some_and(is_heading) {
            continue;
        }
        sink.count(rows.line)?;
        match pattern(&cells, sink.options.default_status) {
            Err(why) => sink.error(rows.line, why),
            Ok(pattern) => match lines.insert(pattern.source.clone(), rows.line) {
                Some(earlier) => sink.error(
                    rows.line,
                    Invalid::new(&pattern.source, format_args!("is also on line {earlier}")),
                ),
                None => patterns.push((rows.line, pattern)),
            },
        }
    }
    patterns.sort_by_cached_key(|(_, it)| {
        let site = it.site.as_ref().map(|it| {
            (it.includes_subdomains, Reverse(it.host.as_str().len()), it.scheme.is_none())
        });
        (Reverse(it.example("").len()), site)
    });
    for (line, pattern) in patterns {
        sink.accept(line, Entry::Pattern(pattern));
    }
    ControlFlow::Continue(())
}

fn pattern(cells: &[&str], default_status: Option<Status>) -> Result<Pattern, Invalid> {
    let cell = |at: usize| cells.get(at).copied().filter(|cell| !cell.is_empty());
    let (Some(source), Some(target), false) =
        (cell(0), cell(1), cells.iter().skip(7).any(|cell| !cell.is_empty()))
    else {
        return Err(Invalid("a row is a source, a target, and up to five more cells".into()));
    };
    let status =
        cell(2).map(Status::parse).transpose()?.or(default_status).unwrap_or(Status::MOVED);
    let flag = |at| cell(at).map_or(Ok(false), boolean);
    let (forward_query, includes_subdomains, covers_subpaths, keeps_suffix) =
        (flag(3)?, flag(4)?, flag(5)?, flag(6)?);

    let (scheme, rest) = Scheme::strip(source.as_bytes())
        .map_or((None, source), |(scheme, rest)| {
            (Some(scheme), &source[source.len() - rest.len()..])
        });
    if rest.contains(['?', '#']) {
        return Err(Invalid::new(source, "could never be reached: a source has no ? or #"));
    }
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let text = utf8_percent_encode(if path.is_empty() { "/" } else { path }, ENCODED_IN_REQUESTS)
        .to_string();
    let matcher = if covers_subpaths {
        Matcher::Prefix(text)
    } else {
        Matcher::Whole { text, ignores_case: false }
    };
    let target = if covers_subpaths && keeps_suffix {
        Template::ending_in(target, Piece::Below(0))?
    } else {
        Template::with_names(target, &[])?
    };
    let site = Some(PatternHost { scheme, host: Host::parse(host)?, includes_subdomains });
    Ok(Pattern { site, forward_query, ..Pattern::new(source, matcher, status, target) })
}
