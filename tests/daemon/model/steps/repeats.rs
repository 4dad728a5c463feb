//! A POST that is sent again with its `Idempotency-Key`. It changes nothing, so neither does the
//! model.

use super::{Memory, links::list_as};
use crate::{
    model::{
        run::{Request, Run},
        state::{Filter, Host, LinkId, Model, Refusal},
    },
    support::Response,
};

#[derive(Clone)]
pub struct Post {
    request: Request,
    first: Response,
    /// The links that the response shows.
    links: Vec<LinkId>,
    /// Whether one of those, or a domain that the response names, has been erased since.
    is_erased: bool,
}

impl Memory {
    pub fn remember_post(&mut self, request: Request, first: Response) {
        self.posts.push(Post { request, first, links: Vec::new(), is_erased: false });
    }

    pub(super) fn last_post_shows(&mut self, link: LinkId) {
        self.posts.last_mut().unwrap().links.push(link);
    }

    pub(super) fn note_erasure(&mut self, host: Host, model: &Model) {
        for post in &mut self.posts {
            post.is_erased |= post.first.body.contains(host)
                || post.links.iter().any(|&id| model.links[id].versions.is_empty());
        }
    }
}

pub fn repeat(run: &mut Run) {
    let at = run.random.usize(..run.memory.posts.len());
    send_again(run, run.memory.posts[at].clone());
}

pub fn repeat_erased(run: &mut Run) {
    let erased = Vec::from_iter(run.memory.posts.iter().filter(|it| it.is_erased).cloned());
    for post in erased.into_iter().rev().take(4) {
        send_again(run, post);
    }
}

fn send_again(run: &mut Run, Post { request, first, is_erased, .. }: Post) {
    run.note("the next call is a repeat");
    let again = run.send(&request);
    if run.model.keys[request.key].is_revoked {
        let refusal = Refusal::of(again.status);
        run.expect("a repeat by a revoked key", refusal, Some(Refusal::Unauthorized));
    } else if is_erased {
        let what = format!("a repeat after an erasure, with the body {}", again.body);
        // A verification looks for its domain first, since the DNS check precedes the transaction.
        let lacks_domain = request.line.contains("/verify") && again.status == 404;
        let right = if lacks_domain { Refusal::NotFound } else { Refusal::Conflict };
        run.expect(&what, Refusal::of(again.status), Some(right));
    } else {
        run.expect("a repeat's response", (again.status, again.body), (first.status, first.body));
    }
    list_as(run, Model::TOKEN, Filter::default());
}
