//! A visit's way to a link of LinkCtrl's, in the order in which LinkCtrl decides.

use super::paths::{self, Attribution, Settings};
use crate::{
    link::{
        Caching, Conventions, Domain, Method, RedirectStatus, Snapshot, Verdict, Visit, query,
        routing::Choice,
    },
    table::{LinkLookup, MatchSource, NeedsLookup, StoredEntry, StoredLinks},
};

pub struct Search<'a> {
    pub settings: &'a Settings,
    pub visit: &'a Visit<'a>,
    pub key: &'a mut Vec<u8>,
    pub location: &'a mut Vec<u8>,
    pub attribution: &'a mut Option<Attribution>,
}

impl Search<'_> {
    /// `domain` is `None` on a host that serves no links.
    pub fn find<'a>(
        mut self,
        domain: Option<&'a Domain>,
        links: &mut impl StoredLinks,
    ) -> Result<(Verdict, MatchSource<'a>), NeedsLookup> {
        let Visit { method, path, query, .. } = *self.visit;
        let redirect = |status| Verdict::Redirect(status, Caching::NoStoreExplicit, Choice::Own);
        if !query::has_whole_escapes(path) {
            return Ok((Verdict::Malformed, MatchSource::Path));
        }
        if paths::write_cleaned(path, query, self.location) {
            return Ok((redirect(RedirectStatus::Temporary), MatchSource::Path));
        }
        let Some(domain) = domain else { return Ok((Verdict::NotFound, MatchSource::Nothing)) };
        let (segment, rest) = paths::split_path(path);
        let (is_root, refused) = (path == b"/", Verdict::MethodNotAllowed { allows_post: false });
        if matches!(method, Method::Options | Method::Other) || (is_root && method == Method::Post)
        {
            return Ok((
                Verdict::MethodNotAllowed { allows_post: !is_root && rest.is_none() },
                MatchSource::Path,
            ));
        }
        if let Some(target) = domain.policy.root_target.as_ref().filter(|_| is_root) {
            target.as_bytes().clone_into(self.location);
            return Ok((redirect(self.settings.status), MatchSource::Root));
        }
        let link = match paths::write_key(segment, self.key).then(|| links.get(domain.id, self.key))
        {
            Some(LinkLookup::Unknown) => return Err(NeedsLookup),
            Some(LinkLookup::Link(link)) => Some(link),
            Some(LinkLookup::Absent) | None => None,
        };
        let has_form_below = |link: Snapshot| link.forward_path && link.gates.has_form();
        if method == Method::Post
            && rest.is_some()
            && !link.is_some_and(|it| has_form_below(it.snapshot))
        {
            return Ok((refused, MatchSource::Path));
        }
        let Some(link) = link else { return Ok((Verdict::NotFound, MatchSource::Nothing)) };
        let verdict = self.decide(link.snapshot, rest);
        let choice = verdict.as_click().map_or(Choice::Own, |(_, choice)| choice);
        *self.attribution = link.provenance.and_then(|it| it.attribute(choice, query));
        Ok((verdict, MatchSource::Link(domain, StoredEntry::of(&link, self.key))))
    }

    fn decide(&mut self, link: Snapshot, rest: Option<&[u8]>) -> Verdict {
        // A path that is not forwarded is refused only after bots and expiry, as an inactive link is.
        let takes_path = rest.is_none_or(|rest| link.forward_path && paths::is_short_enough(rest));
        let link = Snapshot { active: link.active && takes_path, ..link };
        let conventions = Conventions {
            stops_loops: false,
            signs_by_tenant: true,
            reserves_signature_parameters: true,
        };
        match link.decide(
            &Visit { conventions, ..*self.visit },
            self.key,
            rest.filter(|_| takes_path),
            self.location,
        ) {
            Some(Verdict::Redirect(..)) if self.visit.method == Method::Post => {
                Verdict::MethodNotAllowed { allows_post: false }
            }
            Some(Verdict::Redirect(.., choice)) => {
                Verdict::Redirect(self.settings.status, Caching::NoStoreExplicit, choice)
            }
            verdict => verdict.unwrap_or(Verdict::NotFound),
        }
    }
}
