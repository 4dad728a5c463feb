//! How Apache leads a request through a tree of `.htaccess` files.
//!
//! In each round, the deepest directory on the request's path decides. Its `SetEnvIf` rules run, then
//! its access rules, its `RewriteRule`s, any `Redirect`, and then a directory gets its slash. If none
//! of them has answered and the path has been rewritten, a new round starts with that path.

use std::{mem, ops::Range, sync::Arc};

use hashbrown::HashMap;
use percent_encoding::NON_ALPHANUMERIC;

use super::{
    Block, Found, Header, Place, Rule, Stop,
    machine::{Answered, Machine, Step},
};
use crate::{
    link::template::{Encoding, Name, Piece, Template, Text},
    link::{Verdict, Visit, forward, pattern::Subject},
};

/// Apache's default `LimitInternalRecursion`.
const MAX_INTERNAL_REDIRECTS: usize = 10;
const GROUP: Encoding =
    Encoding { is_lower_case: true, ..Encoding::of(&NON_ALPHANUMERIC.remove(b'_')) };
/// Apache takes a target with any other scheme for a relative path.
const SCHEMES: [&str; 7] = ["https://", "http://", "ftp://", "ws://", "wss://", "mailto:", "news:"];
/// `STATUS`, which Apache sets so that a later round can read it as `REDIRECT_STATUS`.
pub const STATUS: Name = Name { id: 0, redirects: 0 };

#[derive(Debug, Default)]
pub struct Tree {
    /// By their paths without a final slash, so the top is the empty path.
    pub directories: HashMap<Vec<u8>, Arc<Directory>>,
    /// Some rule or `Redirect` turns visitors away.
    pub can_refuse: bool,
}

/// What applies in a directory, with all that it inherits.
#[derive(Debug, Clone, Default)]
pub struct Directory {
    /// Its `.htaccess`, or the nearest above it.
    pub place: Place,
    /// Answers every request, because the file is broken. A directory with a file of its own does not inherit it.
    pub refusal: Option<Arc<Rule>>,
    /// The rules of `Require`, and those of `Allow` and `Deny`. In each list, a rule that stops overrides
    /// those after it.
    pub access: [Vec<(Precedence, Arc<Block>)>; 2],
    pub environment: Vec<Arc<Block>>,
    pub rewrites: Option<Arc<Rewrites>>,
    pub is_engine_on: bool,
    pub options: RewriteOptions,
    pub adds_no_slash: bool,
    pub headers: Vec<Header>,
    /// The redirects that `ErrorDocument` puts in place of errors.
    pub error_rules: Vec<(u16, Arc<Rule>)>,
}

impl Directory {
    pub fn can_refuse(&self) -> bool {
        self.refusal.is_some()
            || self.access.iter().any(|it| !it.is_empty())
            || self.rewrites.iter().flat_map(|it| &it.blocks).any(|it| it.has_refusal)
    }
}

/// The order of access rules. Among equals, the deeper or later one comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// The rule of a section that hopd cannot test may deny, and overrides nothing.
    Untestable,
    Location,
    Files,
    Directory,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RewriteOptions {
    /// Where the parent's blocks go among a directory's own, if they are inherited.
    pub inherited_at: Option<usize>,
    pub allows_no_slash: bool,
}

#[derive(Debug)]
pub struct Rewrites {
    /// The path of the directory that they were written in, with its final slash.
    pub directory: String,
    /// What a relative target is relative to, also with a final slash.
    pub base: String,
    /// They also apply to the directory's own path without its slash.
    pub allows_no_slash: bool,
    pub blocks: Vec<Arc<Block>>,
}

/// The target of a `RewriteRule`, and the flags that affect it.
#[derive(Debug, Default)]
pub struct Substitution {
    pub target: Template,
    /// `R`
    pub status: Option<u16>,
    /// `NE`
    pub is_unescaped: bool,
    /// `B`
    pub escapes_groups: bool,
    /// `BNP`
    pub has_no_plus: bool,
    /// `QSA`
    pub appends_query: bool,
    /// `QSD`
    pub discards_query: bool,
    /// The target ended in `?`, so there is no query at all.
    pub has_no_query: bool,
    /// `QSL`
    pub splits_at_last_mark: bool,
    /// `DPI`
    pub discards_path_info: bool,
    /// `UnsafeAllow3F`
    pub allows_encoded_mark: bool,
}

impl Substitution {
    pub(super) fn redirects(&self) -> bool {
        let first_text = self.target.0.iter().find_map(|piece| match piece {
            Piece::Text(text) => Some(text),
            _ => None,
        });
        self.status.is_some()
            || first_text.is_some_and(|it| !it.starts_with('/') && it.contains("://"))
    }
}

/// The state of the current round's rewriting.
#[derive(Debug, Default)]
pub(super) struct Round {
    /// A URL, or a path from the top of the tree.
    pub target: Text,
    /// Where the path has the name of the file that Apache would look for.
    pub basename: Range<usize>,
    form: Form,
    /// The request's path from its first segment that is not a directory. Apache adds this to the subject
    /// again after every substitution.
    path_info: Text,
    directory: String,
    base: String,
    status: u16,
    is_unescaped: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Form {
    /// Below the directory of the rules.
    #[default]
    Relative,
    Path,
    Url,
    /// A path that a redirect has made a URL of, by putting this many bytes before it.
    OwnUrl(usize),
}

impl Tree {
    pub(super) fn has_directory(&self, path: &[u8]) -> bool {
        self.directories.contains_key(path.strip_suffix(b"/").unwrap_or(path))
    }

    /// The deepest directory on `path`, and the length of its own path.
    fn deepest(&self, path: &[u8]) -> Option<(&Directory, usize)> {
        let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
        ends.map_while(|end| Some((&**self.directories.get(&path[..end])?, end))).last()
    }
}

impl<'r> Machine<'r, '_> {
    pub fn walk(
        mut self,
        tree: &'r Tree,
        redirects: &mut dyn FnMut(&Visit, &mut Vec<u8>) -> Found<'r>,
    ) -> Found<'r> {
        let (mut sent, mut directory, mut by_pattern) = (self.memory.text(), None, None);
        self.can_refuse = tree.can_refuse;
        sent.push(self.visit.path, true);
        let mut redirects = |visit: &Visit, location: &mut Vec<u8>| {
            by_pattern = redirects(visit, location);
            by_pattern.map(|it| it.0)
        };
        let answered = self.run_rounds(tree, &mut sent, &mut directory, &mut redirects).err();
        self.memory.recycle(sent);
        let status = match answered.as_ref().map(|it| it.0) {
            None | Some(Verdict::NotFound) => 404,
            Some(Verdict::Gone) => 410,
            Some(Verdict::Page(status)) => status,
            Some(_) => 0,
        };
        match directory.iter().flat_map(|it| &it.error_rules).rfind(|it| it.0 == status) {
            Some((_, rule)) => self.apply(rule).err().and_then(|it| self.finish(it, None)),
            None => self.finish(answered?, by_pattern),
        }
    }

    /// Returns `Ok` if nothing answers. `sent` is the round's path, still encoded.
    fn run_rounds(
        &mut self,
        tree: &'r Tree,
        sent: &mut Text,
        current: &mut Option<&'r Directory>,
        redirects: &mut dyn FnMut(&Visit, &mut Vec<u8>) -> Option<Verdict>,
    ) -> Step {
        let mut has_ended = false;
        for _ in 0..=MAX_INTERNAL_REDIRECTS {
            let is_decoded = self.start_at(Subject::NormalisedWithoutEncodedSlash, &sent.bytes)?;
            let Some((directory, len)) =
                tree.deepest(&self.memory.path.bytes).filter(|_| is_decoded)
            else {
                return Ok(());
            };
            (*current, self.headers) = (Some(directory), &directory.headers);
            directory.environment.iter().try_for_each(|block| self.run(block).map(drop))?;
            self.check_access(directory, len)?;

            let lacks_slash = len == self.memory.path.len();
            if let Some(rewrites) =
                directory.rewrites.as_ref().filter(|_| directory.is_engine_on && !has_ended)
                && (rewrites.allows_no_slash || self.memory.path.len() >= rewrites.directory.len())
            {
                has_ended = self.run_rewrites(rewrites, len)? == Some(Stop::End);
            }
            let visit =
                Visit { path: &sent.bytes, query: &self.memory.query().bytes, ..*self.visit };
            if let Some(verdict) = redirects(&visit, self.location) {
                self.note_refusal(verdict);
                return Err(Answered(verdict));
            }
            if lacks_slash && !directory.adds_no_slash {
                return Err(self.add_slash(directory));
            }
            if !self.is_rewritten {
                return Ok(());
            }
            self.write_target_path(sent.clear());
            self.trace(|_| {
                format!("the request starts again as {}", String::from_utf8_lossy(&sent.bytes))
            });
            let mut status = self.memory.text();
            status.push_own("200");
            self.memory.set(STATUS, status, false);
            self.memory.round += 1;
        }
        self.trace(|_| "it is rewritten without end".into());
        Ok(())
    }

    fn check_access(&mut self, directory: &'r Directory, directory_len: usize) -> Step {
        let path = &self.memory.path.bytes;
        let before = &path[..path.len().min(directory_len + 1)];
        let start = memchr::memrchr(b'/', before).map_or(0, |at| at + 1);
        let end = memchr::memchr(b'/', &path[start..]).map_or(path.len(), |len| start + len);
        self.memory.apache.basename = start..end;
        for blocks in &directory.access {
            for (_, block) in blocks {
                if self.run(block)?.is_some() {
                    break;
                }
            }
        }
        directory.refusal.iter().try_for_each(|rule| self.apply(rule).map(drop))
    }

    /// `directory_len` is the length of the deepest directory in the path.
    fn run_rewrites(&mut self, rewrites: &'r Rewrites, directory_len: usize) -> Step<Option<Stop>> {
        let (mut old_query, mut old_target) = (self.memory.text(), self.memory.text());
        let (path, round) = (&self.memory.path, &mut self.memory.apache);
        let file_len = memchr::memchr_iter(b'/', &path.bytes)
            .find(|&at| at > directory_len)
            .unwrap_or(path.len());
        round.target.clear().append_part(path, 0..file_len);
        round.path_info.clear().append_part(path, file_len..path.len());
        rewrites.directory.clone_into(&mut round.directory);
        rewrites.base.clone_into(&mut round.base);
        round.form =
            if path.len() < rewrites.directory.len() { Form::Path } else { Form::Relative };
        old_target.append(&round.target);
        old_query.append(self.memory.query());
        self.update_subject();

        let stop = rewrites.blocks.iter().find_map(|block| self.run(block).transpose()).transpose();
        let round = &self.memory.apache;
        self.is_rewritten &= round.form != Form::Relative || round.target.bytes != old_target.bytes;
        let has_new_query = old_query.bytes != self.memory.query().bytes;
        self.memory.recycle(old_query);
        self.memory.recycle(old_target);
        let (stop, round) = (stop?, &self.memory.apache);
        let is_url = matches!(round.form, Form::Url | Form::OwnUrl(_));
        let has_raw_space =
            self.memory.query().bytes.iter().any(|&byte| byte <= b' ' || byte == 0x7f);
        match (is_url, has_raw_space && (round.is_unescaped || !is_url)) {
            (_, true) => Err(self.forbid("its query has a space or a control character")),
            (true, _) => Err(self.redirect(has_new_query)),
            (false, _) => Ok(stop),
        }
    }

    fn forbid(&mut self, why: &str) -> Answered {
        self.location.clear();
        self.trace(|_| format!("Apache forbids the result: {why}"));
        Answered(Verdict::Page(403))
    }

    pub(super) fn substitute(&mut self, substitution: &Substitution) -> Step {
        let encoding = Encoding { has_plus: !substitution.has_no_plus, ..GROUP };
        let mut text = self.render_encoding_groups(
            &substitution.target,
            substitution.escapes_groups.then_some(encoding),
        )?;
        let mut marks = memchr::memchr_iter(b'?', &text.bytes);
        let mark = if substitution.splits_at_last_mark { marks.next_back() } else { marks.next() };
        if mark.is_some_and(|at| text.is_tainted(at)) && !substitution.allows_encoded_mark {
            self.memory.recycle(text);
            return Err(self.forbid("the visitor's %3F would start a query"));
        }
        if substitution.discards_query || substitution.has_no_query {
            self.memory.query_mut().clear();
        }
        if let Some(mark) = mark.filter(|_| !substitution.has_no_query) {
            let mut query = self.memory.text();
            query.append_part(&text, mark + 1..text.len());
            if substitution.appends_query {
                query.push_own(if query.is_empty() { "" } else { "&" }).append(self.memory.query());
            }
            query.truncate(query.bytes.strip_suffix(b"&").map_or(query.len(), <[u8]>::len));
            mem::swap(&mut query, self.memory.query_mut());
            self.memory.recycle(query);
            text.truncate(mark);
        }
        self.set_target(&text, substitution);
        self.memory.recycle(text);
        self.trace(|it| {
            format!(
                "  the target is now {}",
                String::from_utf8_lossy(&it.memory.apache.target.bytes)
            )
        });
        Ok(())
    }

    fn set_target(&mut self, text: &Text, substitution: &Substitution) {
        let has_scheme = |it: &&str| {
            text.bytes
                .get(..it.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(it.as_bytes()))
        };
        let round = &mut self.memory.apache;
        round.form = match text.bytes.first() {
            Some(b'/') => Form::Path,
            _ if SCHEMES.iter().any(has_scheme) => Form::Url,
            _ => Form::Relative,
        };
        round
            .target
            .clear()
            .push_own(if round.form == Form::Relative { &round.directory } else { "" })
            .append(text);
        (round.status, round.is_unescaped) =
            (substitution.status.unwrap_or(302), substitution.is_unescaped);
        if substitution.discards_path_info {
            round.path_info.clear();
        }
        if substitution.status.is_some() && round.form != Form::Url {
            let mut url = self.memory.text();
            self.write_origin(&mut url);
            let origin_len = url.len();
            self.write_target_path(&mut url);
            mem::swap(&mut url, &mut self.memory.apache.target);
            self.memory.apache.form = Form::OwnUrl(origin_len);
            self.memory.recycle(url);
        }
        self.is_rewritten = true;
        self.update_subject();
    }

    fn write_target_path(&self, out: &mut Text) {
        let Round { target, form, directory, base, .. } = &self.memory.apache;
        match form {
            Form::Relative => out.push_own(base).append_part(target, directory.len()..target.len()),
            _ => out.append(target),
        };
    }

    fn update_subject(&mut self) {
        let Round { target, form, directory, path_info, .. } = &self.memory.apache;
        let start = if *form == Form::Relative { directory.len() } else { 0 };
        self.memory.subject.clear().append_part(target, start..target.len()).append(path_info);
    }

    /// The visitor's own query is never escaped again, and any other is unless the rule says `NE`.
    fn redirect(&mut self, has_new_query: bool) -> Answered {
        let mut url = self.memory.text();
        let (round, query) = (&self.memory.apache, self.memory.query());
        let (target, start) =
            (&round.target, if let Form::OwnUrl(len) = round.form { len } else { 0 });
        let origin_len = forward::origin(&target.bytes).len();
        let path_start = match memchr::memchr(b'/', &target.bytes[origin_len..]) {
            _ if round.is_unescaped => target.len(),
            found => found.map_or(target.len(), |it| origin_len + it),
        };
        url.append_part(target, start..path_start).append_encoded(
            target,
            path_start..target.len(),
            Encoding::APACHE_PATH,
        );
        url.push_own(if query.is_empty() { "" } else { "?" });
        if has_new_query && !round.is_unescaped {
            url.append_encoded(query, 0..query.len(), Encoding::APACHE_PATH);
        } else {
            url.append(query);
        }
        self.answer(round.status, url)
    }

    fn add_slash(&mut self, directory: &'r Directory) -> Answered {
        self.trace(|_| "it is a directory, so it gets a slash".into());
        self.place = Some(&directory.place);
        let mut url = self.memory.text();
        let (path, query) = (&self.memory.path, self.memory.query());
        url.append_encoded(path, 0..path.len(), Encoding::APACHE_PATH)
            .push_own(if query.is_empty() { "/" } else { "/?" })
            .append(query);
        self.answer(301, url)
    }
}
