//! Compares hopd's answers with those of the server that it replaces, for `hopd check --compare`.

use std::{cmp::Reverse, io};

use hashbrown::{HashMap, HashSet};

use super::{
    BATCH, Checker,
    findings::{Difference, Finding, FindingKind},
    generated::distinct,
    old_server::{Address, Outcome},
    request::{Reply, Request, is_declined_by_both},
    uses::Uses,
};
use crate::{files::ANY_HOST, link::Scheme, resolve::dry_run::Hop};

/// The requests as they can be sent to these addresses, with `host` for those that name none. Also returns how
/// many are left out, since only a server that listens for the other scheme has them.
pub fn for_addresses(
    requests: Vec<Request>,
    addresses: &[Address],
    host: Option<&str>,
    checker: &Checker,
) -> (Vec<Request>, usize) {
    let is_given = |scheme| addresses.iter().any(|it| it.scheme == scheme);
    let Some(first) = addresses.first() else { return (Vec::new(), requests.len()) };
    let (served, mut left_out) = (checker.hosts_only_on(|it| !is_given(it)), 0);
    let sendable = requests.iter().filter_map(|request| {
        let (scheme, own, local) = request.parts();
        let is_left_out = !is_given(scheme) && served.contains(own);
        left_out += usize::from(is_left_out);
        let scheme = if is_given(scheme) { scheme } else { first.scheme };
        let own = if own == ANY_HOST { host.unwrap_or(&first.host) } else { own };
        let url =
            format!("{}://{own}{}", scheme.name(), if local.is_empty() { "/" } else { local });
        (!is_left_out && url.parse::<http::Uri>().is_ok())
            .then(|| Request { url, ..request.clone() })
    });
    let mut sendable = distinct(sendable);
    // A connection over TLS is for one host.
    sendable
        .sort_by(|a, b| (a.parts().0.name(), a.parts().1).cmp(&(b.parts().0.name(), b.parts().1)));
    (sendable, left_out)
}

/// nginx's `return 444` closes the connection, where hopd answers 404.
fn reply_of(outcome: &Outcome) -> Result<Reply, &'static str> {
    match outcome {
        Outcome::Replied(reply) => Ok(reply.clone()),
        Outcome::Closed => Ok(Reply { status: 404, location: String::new() }),
        Outcome::Failed(what) => Err(what),
    }
}

/// Writes the old server's replies as an `--expect` file. Those for `passed_over` are only comments.
pub fn record(
    requests: &[Request],
    replies: &[Outcome],
    passed_over: Option<&str>,
    mut out: impl io::Write,
) -> io::Result<()> {
    for (request, reply) in requests.iter().zip(replies) {
        match reply_of(reply) {
            Ok(reply) if passed_over == Some(request.parts().1) => {
                writeln!(out, "# {request}: {reply}")?
            }
            Ok(reply) => writeln!(out, "{} {reply}{}", request.url, request.option_words())?,
            Err(what) => writeln!(out, "# {request}: {what}")?,
        }
    }
    out.flush()
}

impl Checker<'_> {
    /// The hosts that have a server for a scheme that `is_wanted`, and no server for both.
    fn hosts_only_on(&self, is_wanted: impl Fn(Scheme) -> bool) -> HashSet<String> {
        let all = self.files.iter().filter_map(|it| it.rules());
        let only = [(Scheme::Http, [true, false]), (Scheme::Https, [false, true])];
        all.flat_map(|rules| {
            only.iter().filter(|it| is_wanted(it.0)).flat_map(|it| rules.hosts_served_for(it.1))
        })
        .collect()
    }

    /// Whether the files name some hosts, but not this one.
    pub fn names_only_others(&self, host: &str) -> bool {
        self.hosts().next().is_some() && self.hosts().all(|it| it != host)
    }

    /// The files that the steps of a request are counted for. Rules may apply without answering, and it is
    /// then not known whose they were, so all the files count that may have had the request.
    fn files_run_for(&self, request: &Request, hop: &Hop) -> Vec<usize> {
        if hop.uses.is_empty() || hop.file_line().is_some() {
            return Vec::from_iter(hop.file_line().map(|it| it.0.0));
        }
        let with_rules = (0..self.files.len()).filter(|&it| self.files[it].rules().is_some());
        let (naming, others): (Vec<_>, _) =
            with_rules.partition(|&it| self.files[it].names_host(request.parts().1.as_bytes()));
        if naming.is_empty() { others } else { naming }
    }

    /// A finding for each reply that is not hopd's. Those of one rule are together, and the largest group is first.
    /// After them comes one for each entry that no request has reached.
    pub fn differences(
        &self,
        requests: &[Request],
        replies: &[Outcome],
    ) -> anyhow::Result<Vec<Finding>> {
        let (mut groups, mut uses) = (HashMap::<_, Vec<_>>::new(), Uses::default());
        for (requests, replies) in requests.chunks(BATCH).zip(replies.chunks(BATCH)) {
            let hops = self.try_each(requests, |run, request| Some(request.ask(run)))?;
            for ((request, theirs), hop) in requests.iter().zip(replies).zip(hops) {
                for file in self.files_run_for(request, &hop) {
                    uses.note_steps(&hop, file);
                }
                uses.note_answerer(hop.by.clone());
                let (ours, reply) = (Reply::of(&hop, request), reply_of(theirs));
                if reply.as_ref().is_ok_and(|reply| {
                    ours.as_ref().is_none_or(|it| it == reply)
                        || is_declined_by_both(request, &hop, reply.status)
                }) {
                    continue;
                }
                let expected = reply.as_ref().map_or_else(|it| it.to_string(), Reply::to_string);
                let difference = Difference::new(request, &hop, expected);
                let ours = &difference.answer;
                let there = match theirs {
                    Outcome::Replied(reply) => &reply.to_string(),
                    Outcome::Closed => "nothing",
                    Outcome::Failed(what) => what,
                };
                let message = format!("{request} answers {ours}, but {there} on the old server");
                let finding = match hop.file_line() {
                    Some(line) => self.finding_at(line, FindingKind::Different, message),
                    None => {
                        let what = reply.map_or_else(String::from, |it| format!("a {}", it.status));
                        let place = format!("no rule, for {what}");
                        Finding::new(place, None, FindingKind::Different, message)
                    }
                };
                let finding = Finding {
                    url: Some(request.to_string()),
                    difference: Some(difference),
                    ..finding
                };
                groups.entry((finding.file.clone(), finding.line)).or_default().push(finding);
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by(|a, b| (Reverse(a.1.len()), &a.0).cmp(&(Reverse(b.1.len()), &b.0)));
        let what = "was not compared, since no request reached it";
        // A file that is included several times has its rules as often.
        let mut unreached = Vec::from_iter(uses.others(self));
        unreached.sort_unstable();
        unreached.dedup();
        let unreached =
            unreached.into_iter().map(|it| self.finding_of(it, FindingKind::Unreached, what));
        Ok(groups.into_iter().flat_map(|it| it.1).chain(unreached).collect())
    }
}
