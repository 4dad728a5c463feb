//! Runs a list of `RewriteRule`s, and makes their targets as Apache does.

use std::{mem, ops::Range};

use percent_encoding::NON_ALPHANUMERIC;

use super::Rewrites;
use crate::{
    link::{
        Verdict, forward,
        template::{Encoding, Piece, Template, Text},
    },
    rewrite::{
        Stop,
        machine::{Answered, Machine, Step},
    },
};

const GROUP: Encoding =
    Encoding { is_lower_case: true, ..Encoding::of(&NON_ALPHANUMERIC.remove(b'_')) };
/// Apache takes a target with any other scheme for a relative path.
const SCHEMES: [&str; 7] = ["https://", "http://", "ftp://", "ws://", "wss://", "mailto:", "news:"];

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
    /// `PT`
    pub passes_through: bool,
}

impl Substitution {
    pub(in crate::rewrite) fn redirects(&self) -> bool {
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
pub(in crate::rewrite) struct Round {
    /// The round's path, still encoded.
    pub sent: Text,
    /// The path of the file that Apache looks for. It is the request's, unless the server's rules chose another.
    pub file: Text,
    /// A URL, or a path from the top of the tree.
    pub target: Text,
    /// Where `file` has its first segment that is not a directory.
    pub basename: Range<usize>,
    form: Form,
    /// The request's path from its first segment that is not a directory. Apache adds this to the subject
    /// again after every substitution.
    path_info: Text,
    directory: String,
    base: String,
    above: String,
    pub(super) passes_through: bool,
    /// A list of rules has answered, and this was the query before it.
    pub(super) is_rewriting: bool,
    pub(super) query_before: Text,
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

impl<'r> Machine<'r, '_> {
    /// `directory_len` is the length of the deepest directory in the path.
    pub(super) fn run_rewrites(
        &mut self,
        rewrites: &'r Rewrites,
        above: &str,
        directory_len: usize,
    ) -> Step<Option<Stop>> {
        let (mut old_query, mut old_target) =
            (mem::take(&mut self.memory.apache.query_before), self.memory.text());
        let round = &mut self.memory.apache;
        let path = &round.file;
        let file_len = memchr::memchr_iter(b'/', &path.bytes)
            .find(|&at| at > directory_len)
            .unwrap_or(path.len());
        round.target.clear().append_part(path, 0..file_len);
        round.path_info.clear().append_part(path, file_len..path.len());
        rewrites.directory.clone_into(&mut round.directory);
        rewrites.base.clone_into(&mut round.base);
        above.clone_into(&mut round.above);
        round.form =
            if path.len() < rewrites.directory.len() { Form::Path } else { Form::Relative };
        old_target.append(&round.target);
        old_query.clear().append(self.memory.query());
        self.update_subject();

        let stop = rewrites.blocks.iter().find_map(|block| self.run(block).transpose()).transpose();
        let round = &self.memory.apache;
        self.is_rewritten &= round.form != Form::Relative || round.target.bytes != old_target.bytes;
        let has_new_query = old_query.bytes != self.memory.query().bytes;
        (self.memory.apache.query_before, self.memory.apache.is_rewriting) = (old_query, true);
        self.memory.recycle(old_target);
        let (stop, round) = (stop?, &self.memory.apache);
        let is_url = matches!(round.form, Form::Url | Form::OwnUrl(_));
        let has_raw_space =
            self.memory.query().bytes.iter().any(|&byte| byte <= b' ' || byte == 0x7f);
        match (is_url, has_raw_space && (round.is_unescaped || !is_url)) {
            (_, true) => Err(self.forbid("its query has a space or a control character")),
            (true, _) => Err(self.redirect(has_new_query)),
            (false, _) => {
                self.memory.apache.is_rewriting = false;
                Ok(stop)
            }
        }
    }

    fn forbid(&mut self, why: &str) -> Answered {
        self.location.clear();
        self.trace(|_| format!("Apache forbids the result: {why}"));
        Answered(Verdict::Page(403))
    }

    pub(in crate::rewrite) fn substitute(&mut self, substitution: &Substitution) -> Step {
        let encoding = Encoding { has_plus: !substitution.has_no_plus, ..GROUP };
        let mut text = self.render_target(
            &substitution.target,
            substitution.escapes_groups.then_some(encoding),
            substitution.status.is_some(),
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
            .push_own(match round.form {
                Form::Relative if round.directory.is_empty() => "/",
                Form::Relative => &round.directory,
                _ => "",
            })
            .append(text);
        (round.status, round.is_unescaped) =
            (substitution.status.unwrap_or(302), substitution.is_unescaped);
        // A server's rules are in no directory that a target could be relative to.
        if round.form == Form::Relative && round.directory.is_empty() {
            round.form = Form::Path;
        }
        round.passes_through = substitution.passes_through;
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

    pub(super) fn write_target_path(&self, out: &mut Text) {
        let Round { target, form, directory, base, .. } = &self.memory.apache;
        match form {
            Form::Relative => out.push_own(base).append_part(target, directory.len()..target.len()),
            _ => out.append(target),
        };
    }

    fn update_subject(&mut self) {
        let Round { target, form, directory, above, path_info, .. } = &self.memory.apache;
        let (above, start) =
            if *form == Form::Relative { (&**above, directory.len()) } else { ("", 0) };
        self.memory
            .subject
            .clear()
            .push_own(above)
            .append_part(target, start..target.len())
            .append(path_info);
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
}
