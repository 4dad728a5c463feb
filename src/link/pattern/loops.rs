//! A rule such as `/dir/* /dir/sub/:splat` matches its own output, and would do so for ever.

use super::{MatchBuffers, Matcher, Pattern, Subject};
use crate::link::{DomainPolicy, Scheme, Verdict, Visit, forward::Parts, visitor::Anonymous};

/// Where browsers give up.
const MAX_HOPS: usize = 20;
/// How much of its own output a rule is given, in all, before it is taken to be endless.
const MAX_BYTES: usize = 16 << 10;

impl Pattern {
    /// Whether the visit could be this rule's own output, and the rule would go on matching from `location`.
    /// So the first redirect is served, and a rule that repeats only until its work is done is too.
    pub(super) fn is_endless(
        &self,
        visit: &Visit,
        kind: Subject,
        location: &[u8],
        scratch: &mut MatchBuffers,
    ) -> bool {
        let in_segments = matches!(self.matcher, Matcher::Prefix(_));
        if visit.on_own_host(location).is_none() || !self.target.could_give(visit.path, in_segments)
        {
            return false;
        }
        let MatchBuffers { expressions, url, subject, output } = scratch;
        location.clone_into(url);
        let (mut scheme, mut examined) = (visit.scheme, 0);
        for _ in 0..MAX_HOPS {
            let Some(local) = visit.on_own_host(url) else { return false };
            scheme = Scheme::strip(url).map_or(scheme, |(scheme, _)| scheme);
            let Parts { base: path, query, .. } = Parts::of(local);
            let path = if path.is_empty() { b"/" } else { path };
            let next = Visit {
                scheme,
                path,
                query,
                visitor: &Anonymous,
                policy: DomainPolicy::NONE,
                ..*visit
            };
            let verdict = kind
                .write(&next, subject)
                .and_then(|()| self.apply(&next, subject, || true, expressions, output));
            if !matches!(verdict, Some(Verdict::Redirect(..))) {
                return false;
            }
            examined += url.len();
            if examined > MAX_BYTES {
                break;
            }
            std::mem::swap(url, output);
        }
        true
    }
}
