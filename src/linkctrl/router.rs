//! Routes a visit to one of LinkCtrl's links, making the checks in the same order as LinkCtrl.

use super::{ClickIds, LinkCtrlSettings, paths};
use crate::{
    link::{
        Caching, Conventions, Domain, Method, RedirectStatus, Snapshot, Verdict, Visit, query,
        routing::Choice,
    },
    table::{LinkLookup, MatchSource, NeedsLookup, Router, RouterOutput, StoredEntry, StoredLinks},
};

const CONVENTIONS: Conventions = Conventions {
    stops_loops: false,
    signs_by_tenant: true,
    reserves_signature_parameters: true,
    hides_closed_links: false,
    forwards_qr_marker: true,
};

#[derive(Debug)]
pub(super) struct LinkCtrlRouter(pub LinkCtrlSettings);

impl Router for LinkCtrlRouter {
    fn owner(&self) -> &'static str {
        "LinkCtrl"
    }

    fn route<'a>(
        &self,
        visit: &Visit,
        domain: Option<&'a Domain>,
        links: &mut dyn StoredLinks,
        RouterOutput { key, location, attribution }: RouterOutput,
    ) -> Result<(Verdict, MatchSource<'a>), NeedsLookup> {
        let Visit { method, path, query, .. } = *visit;
        let domain =
            domain.filter(|it| it.host.is_some() || self.0.serves_default_domain(visit.authority));
        let redirect = |status| Verdict::Redirect(status, Caching::NoStoreExplicit, Choice::Own);
        if !query::has_whole_escapes(path) {
            return Ok((Verdict::Malformed, MatchSource::Path));
        }
        if paths::write_cleaned(path, query, location) {
            return Ok((redirect(RedirectStatus::Temporary), MatchSource::Path));
        }
        let Some(domain) = domain else { return Ok((Verdict::NotFound, MatchSource::Nothing)) };
        let (segment, rest) = paths::split_path(path);
        let (is_root, refused) = (path == b"/", Verdict::MethodNotAllowed { allows_post: false });
        if !method.is_get_or_head() && (is_root || method != Method::Post) {
            return Ok((
                Verdict::MethodNotAllowed { allows_post: !is_root && rest.is_none() },
                MatchSource::Path,
            ));
        }
        if let Some(target) = domain.policy.root_target.as_ref().filter(|_| is_root) {
            target.as_bytes().clone_into(location);
            return Ok((redirect(self.0.linkctrl_status), MatchSource::Root));
        }
        let link = match paths::write_key(segment, key).then(|| links.get(domain.id, key)) {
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
        let verdict = self.decide(link.snapshot, visit, key, rest, location);
        let choice = verdict.as_click().map_or(Choice::Own, |(_, choice)| choice);
        *attribution = link.extension.and_then(|it| ClickIds(it).attribute(choice, query));
        Ok((verdict, MatchSource::Link(domain, StoredEntry::of(&link, key))))
    }
}

impl LinkCtrlRouter {
    fn decide(
        &self,
        link: Snapshot,
        visit: &Visit,
        key: &[u8],
        rest: Option<&[u8]>,
        location: &mut Vec<u8>,
    ) -> Verdict {
        // A trailing path that the link does not forward makes the link count as inactive, so it is
        // refused only after the checks for bots and expiry.
        let takes_path = rest.is_none_or(|rest| link.forward_path && paths::is_short_enough(rest));
        let link = Snapshot { active: link.active && takes_path, ..link };

        match link.decide(
            &Visit { conventions: CONVENTIONS, ..*visit },
            key,
            rest.filter(|_| takes_path),
            location,
        ) {
            Some(Verdict::Redirect(..)) if visit.method == Method::Post => {
                Verdict::MethodNotAllowed { allows_post: false }
            }
            Some(Verdict::Redirect(.., choice)) => {
                Verdict::Redirect(self.0.linkctrl_status, Caching::NoStoreExplicit, choice)
            }
            verdict => verdict.unwrap_or(Verdict::NotFound),
        }
    }
}
