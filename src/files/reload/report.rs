//! Logs what came of loading a file.

use std::collections::HashMap;

use tracing::{error, info, warn};

use super::{Loaded, WatchedFile};
use crate::files::{Problem, Severity, dialects::Format};

/// Of the warnings of one kind in one file, only this many are logged one by one.
const WARNINGS_SHOWN: usize = 5;

pub(super) fn report(file: &WatchedFile, loaded: Option<&Loaded>, problems: &[Problem]) {
    let (name, mut kinds, mut first_hidden) =
        (file.path().display(), HashMap::<_, usize>::new(), Vec::new());
    for problem in problems {
        if problem.severity != Severity::Warning {
            error!("{}", problem.in_file(file.path()));
            continue;
        }
        let count = kinds.entry(problem.kind()).or_default();
        *count += 1;
        if *count < WARNINGS_SHOWN {
            warn!("{}", problem.in_file(file.path()));
        }
        first_hidden.extend((*count == WARNINGS_SHOWN).then_some(problem));
    }
    for problem in first_hidden {
        match kinds[&problem.kind()] - WARNINGS_SHOWN {
            0 => warn!("{}", problem.in_file(file.path())),
            more => warn!(
                "{}; and {more} more like it, which `hopd check` lists",
                problem.in_file(file.path())
            ),
        }
    }
    match (loaded, file.links().map(|it| it.options)) {
        (Some(Loaded::Links(table, _)), Some(options)) => {
            if options.is_format_inferred && options.format == Format::Netlify {
                info!(file = %name, "read as Netlify's, by its name; for Cloudflare Pages, give --format cloudflare-pages");
            }
            info!(file = %name, format = %options.format.name(), entries = table.entries(), "loaded")
        }
        (Some(Loaded::GeoIp(geo)), _) if !geo.has_ipv6() => {
            warn!(file = %name, "loaded, but it has IPv4 addresses only: visitors on IPv6 have no place")
        }
        (Some(_), _) => info!(file = %name, "loaded"),
        (None, _) => {}
    }
}
