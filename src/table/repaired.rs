//! The last step of a search: after everything else has missed, tries repairs of a path that mail,
//! chat or typing may have damaged.

use super::{
    HostTable, MatchSource, NeedsLookup, StoredEntry, StoredLinks, name::Name,
    patterns::PatternScratch, site::Site, stored::StoredSearch,
};
use crate::link::{
    Matching, Verdict, Visit,
    repair::{self, Repairs},
};

pub(super) struct RepairSearch<'t, 'a> {
    pub table: &'t HostTable,
    pub site: Site<'t>,
    pub name: Name<'a>,
    /// The repaired keys: first for the files, then for the site's domain.
    pub repairs: &'a [Repairs; 2],
}

impl<'t> RepairSearch<'t, '_> {
    /// Tries the first repair in the files and then in the database, and only then the second
    /// repair.
    pub fn find(
        &self,
        visit: &Visit,
        buffer: &mut Vec<u8>,
        patterns: &mut PatternScratch,
        location: &mut Vec<u8>,
        links: &mut impl StoredLinks,
    ) -> Result<Option<(Verdict, MatchSource<'t>)>, NeedsLookup> {
        let [file_repairs, domain_repairs] = self.repairs;
        if file_repairs.is_empty() && domain_repairs.is_empty() {
            return Ok(None);
        }
        let repaired = |key| match visit.query {
            [] => Visit { query: repair::joined_query(visit.path, key), ..*visit },
            _ => *visit,
        };
        for index in 0..2 {
            let in_file = file_repairs.get(index).and_then(|key| {
                let (name, visit) = (self.name.with_key(key, buffer), &repaired(key));
                self.table.search(self.site.scopes, name.host(), |file, scope| {
                    (file.matching != Matching::Exact).then(|| {
                        file.own_scopes(scope, name.host()).into_iter().find_map(|scope| {
                            file.links.at(scope, name, visit, patterns.for_queries(), location)
                        })
                    })?
                })
            });
            if in_file.is_some() {
                return Ok(in_file);
            }
            let Some((domain, key)) = self.site.domain.zip(domain_repairs.get(index)) else {
                continue;
            };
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
                    // Ask for the next repair too, so that one database query fetches both keys.
                    _ = domain_repairs.get(index + 1).map(|key| stored.get(key));
                    return Err(NeedsLookup);
                }
            }
        }
        Ok(None)
    }
}
