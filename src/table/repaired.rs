//! The search for a link whose path was damaged, after everything else has missed.

use super::{
    HostTable, MatchSource, NeedsLookup, StoredEntry, StoredLinks, domains::StoredSearch,
    name::Name, site::Site,
};
use crate::link::{
    Matching, Verdict, Visit,
    repair::{self, Repairs},
};

pub(super) struct RepairSearch<'t, 'a> {
    pub table: &'t HostTable,
    pub site: Site<'t>,
    pub name: Name<'a>,
    /// For the files, and for the site's domain.
    pub repairs: &'a [Repairs; 2],
}

impl<'t> RepairSearch<'t, '_> {
    /// Each repair is tried in the files and then in the database, before the next one is.
    pub fn find(
        &self,
        visit: &Visit,
        buffer: &mut Vec<u8>,
        location: &mut Vec<u8>,
        links: &mut impl StoredLinks,
    ) -> Result<Option<(Verdict, MatchSource<'t>)>, NeedsLookup> {
        let [of_files, of_domain] = self.repairs;
        if of_files.is_empty() && of_domain.is_empty() {
            return Ok(None);
        }
        let repaired = |key| match visit.query {
            [] => Visit { query: repair::joined_query(visit.path, key), ..*visit },
            _ => *visit,
        };
        for index in 0..2 {
            let in_file = of_files.get(index).and_then(|key| {
                let (name, visit) = (self.name.with_key(key, buffer), &repaired(key));
                self.table.search(self.site.scopes, |file, scope| {
                    (file.matching != Matching::Exact)
                        .then(|| file.links.exact(scope, name, visit, location))?
                })
            });
            if in_file.is_some() {
                return Ok(in_file);
            }
            let Some((domain, key)) = self.site.domain.zip(of_domain.get(index)) else { continue };
            let mut stored = StoredSearch {
                domain,
                is_www_alias: self.site.is_www_alias,
                key,
                visit: &repaired(key),
                links,
            };
            match stored.exact(key, location) {
                Ok(None) => {}
                Ok(Some((verdict, entry))) => {
                    let entry = StoredEntry { repair: Some(index as u8), ..entry };
                    return Ok(Some((verdict, MatchSource::Link(domain, entry))));
                }
                Err(NeedsLookup) => {
                    // Asking for the next one too lets one query fetch both.
                    _ = of_domain.get(index + 1).map(|key| stored.get(key));
                    return Err(NeedsLookup);
                }
            }
        }
        Ok(None)
    }
}
