//! Detects redirect loops. A rule such as `/dir/* /dir/sub/:splat` matches its own output, and
//! would redirect for ever.

use super::{MatchBuffers, Matcher, Pattern, Subject};
use crate::link::{DomainPolicy, Scheme, Verdict, Visit, forward::Parts};

/// The number of redirects after which browsers give up.
const MAX_HOPS: usize = 20;
/// A rule counts as endless once the URLs that it has produced add up to this many bytes.
const MAX_BYTES: usize = 16 << 10;

impl Pattern {
    /// Whether the visited URL could be this rule's own output, and the rule would keep matching
    /// from `location` onwards. The first redirect into a loop is therefore still served, and so is
    /// a rule that matches its own output only a few times.
    pub(super) fn is_endless(
        &self,
        visit: &Visit,
        kind: Subject,
        location: &[u8],
        scratch: &mut MatchBuffers,
    ) -> bool {
        let in_segments = matches!(self.matcher, Matcher::Prefix(_));
        if visit.on_own_host(location).is_none()
            || !self.target.could_produce(visit.path, in_segments)
        {
            return false;
        }
        let MatchBuffers { expressions, values, target, url, subject, output } = scratch;
        location.clone_into(url);
        let (mut scheme, mut examined) = (visit.scheme, 0);
        for _ in 0..MAX_HOPS {
            let Some(local) = visit.on_own_host(url) else { return false };
            scheme = Scheme::strip(url).map_or(scheme, |(scheme, _)| scheme);
            if scheme != visit.scheme && self.within.as_ref().is_some_and(|it| it.has_one_scheme) {
                return false;
            }
            let Parts { base: path, query, .. } = Parts::of(local);
            let path = if path.is_empty() { b"/" } else { path };
            let next = Visit { scheme, path, query, policy: DomainPolicy::NONE, ..*visit };
            let verdict = kind.write(&next, subject).and_then(|()| {
                self.apply(&next, subject, || true, (expressions, values, target), output)
            });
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
