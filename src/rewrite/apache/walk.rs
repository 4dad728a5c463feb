//! How Apache leads a request through a virtual host and its directories.
//!
//! In each round, the server's own rules come first: its `SetEnvIf`s, its `RewriteRule`s and then, unless
//! those have named a file, its `Redirect`s. Then the deepest directory on the way to the file decides. Its
//! `SetEnvIf`s run, then its access rules, its `RewriteRule`s, its `Redirect`s, and then a directory gets its
//! slash. If none of them has answered and the directory's rules have rewritten the path, a new round starts.

use std::{iter, mem, sync::Arc};

use super::{Directory, EncodedSlashes, Precedence, Ranked, Rewrites, Round, STATUS, Site};
use crate::{
    link::{Found, Scheme, Verdict, Visit, pattern::Subject, template::Encoding},
    rewrite::{
        Block, Rule, Rules, Stop,
        machine::{Answered, Machine, Step, error_status},
    },
};

/// Apache's default `LimitInternalRecursion`.
const MAX_INTERNAL_REDIRECTS: usize = 10;

impl<'r> Machine<'r, '_> {
    pub(in crate::rewrite) fn walk(mut self, site: &'r Site) -> Found<'r> {
        let mut error_rules = &[][..];
        (self.can_refuse, self.server_headers) = (site.can_refuse, &site.base.headers);
        self.server_name = site.canonical_name.as_deref().unwrap_or_default();
        self.memory.apache.sent.clear().push(self.visit.path, true);
        let mut answered = self.run_rounds(site, &mut error_rules).err();
        // The sections that decide headers and error pages do not see what a rule that answers has changed.
        let Round { query_before, is_rewriting, .. } = &mut self.memory.apache;
        if mem::take(is_rewriting) {
            let mut query = mem::take(query_before);
            mem::swap(&mut query, self.memory.query_mut());
            self.memory.apache.query_before = query;
        }
        let status = error_status(answered.as_ref()).filter(|_| !self.is_refused);
        for (_, rule) in
            site.base.error_rules.iter().chain(error_rules).rev().filter(|it| Some(it.0) == status)
        {
            let place = self.place;
            match self.apply(rule) {
                Ok(None) => continue,
                Ok(Some(_)) => self.place = place,
                Err(other) => (answered, self.by_pattern) = (Some(other), None),
            }
            break;
        }
        let answered = answered?;
        if let (Some(name), Verdict::Redirect(..), Some(b'/')) =
            (&site.canonical_name, answered.0, self.location.first())
        {
            let scheme = if self.visit.scheme == Scheme::Https { "https://" } else { "http://" };
            self.location.splice(..0, scheme.bytes().chain(name.bytes()));
        }
        self.finish(answered)
    }

    /// Returns `Ok` if nothing answers. `error_rules` become those of the directory that the request ends in.
    fn run_rounds(&mut self, site: &'r Site, error_rules: &mut &'r [(u16, Arc<Rule>)]) -> Step {
        let mut has_ended = false;
        for _ in 0..=MAX_INTERNAL_REDIRECTS {
            if !self.start_round(site.encoded_slashes)? {
                return Ok(());
            }
            (*error_rules, self.headers) = (&[], &[]);
            self.find_file(site, &mut has_ended)?;
            let file = &self.memory.apache.file.bytes;
            let Some((directory, len)) = self.tree.and_then(|it| it.deepest(file)) else {
                return Ok(());
            };
            let (lacks_slash, is_index) = (len == file.len(), &file[len..] == b"/");
            (*error_rules, self.headers) = (&directory.error_rules, &directory.headers);
            directory.refusal.iter().try_for_each(|rule| self.apply(rule).map(drop))?;
            site.base
                .environment
                .iter()
                .chain(&directory.environment)
                .try_for_each(|block| self.run(block).map(drop))?;
            self.check_access(site, directory, len)?;

            if !has_ended
                && let (true, Some((rewrites, above))) = self.rewriting_in(site, Some(directory))?
                && (rewrites.allows_no_slash
                    || self.memory.apache.file.len() >= rewrites.directory.len())
            {
                has_ended = self.run_rewrites(rewrites, above, len)? == Some(Stop::End);
            }
            self.run_redirects(site, directory)?;
            if lacks_slash && !directory.adds_no_slash && !self.memory.path.bytes.ends_with(b"/") {
                return Err(self.add_slash(site, directory));
            }
            if !self.is_rewritten {
                return if is_index { self.redirect_index(site, directory) } else { Ok(()) };
            }
            if self.is_path_guessed {
                return Err(self.refuse_guess());
            }
            self.start_again();
        }
        self.trace(|_| "it is rewritten without end".into());
        Ok(())
    }

    /// Decodes the round's path. Returns false if Apache would refuse it.
    fn start_round(&mut self, slashes: EncodedSlashes) -> Step<bool> {
        let mut sent = mem::take(&mut self.memory.apache.sent);
        let subject = match slashes {
            EncodedSlashes::Refused => Subject::NormalisedWithoutEncodedSlash,
            EncodedSlashes::Decoded => Subject::Normalised,
            EncodedSlashes::Kept => {
                let mut kept = self.memory.text();
                for (at, byte) in sent.bytes.iter().enumerate() {
                    let is_slash = matches!(sent.bytes[at..], [b'%', b'2', b'f' | b'F', ..]);
                    kept.push(if is_slash { b"%25" } else { std::slice::from_ref(byte) }, true);
                }
                self.memory.recycle(mem::replace(&mut sent, kept));
                Subject::Normalised
            }
        };
        let is_valid = self.start_at(subject, &sent.bytes);
        self.memory.apache.sent = sent;
        if slashes == EncodedSlashes::Decoded {
            self.encode_path();
        }
        let (path, round) = (&self.memory.path, &mut self.memory.apache);
        round.file.clear().append(path);
        round.target.clear().append(path);
        round.basename = 0..0;
        is_valid
    }

    /// Has the `Redirect`s see the path as it is now.
    fn encode_path(&mut self) {
        let path = &self.memory.path;
        self.memory.apache.sent.clear().append_encoded(path, 0..path.len(), Encoding::APACHE_PATH);
    }

    /// Runs the server's own rules, which decide the file and its tree.
    fn find_file(&mut self, site: &'r Site, has_ended: &mut bool) -> Step {
        self.tree = site.trees.last().map(|it| &**it);
        site.environment.iter().try_for_each(|block| self.run(block).map(drop))?;
        if let Some(rewrites) = site.rewrites.as_ref().filter(|_| !*has_ended)
            && self.rewriting_in(site, None)?.0
        {
            *has_ended = self.run_rewrites(rewrites, "", usize::MAX)? == Some(Stop::End);
        }
        let is_rewritten = mem::take(&mut self.is_rewritten);
        if is_rewritten {
            if self.is_path_guessed {
                return Err(self.refuse_guess());
            }
            self.take_target_as_file()?;
            let Round { file, target, passes_through, .. } = &mut self.memory.apache;
            if !*passes_through {
                // The target may be a path on the disk.
                if let Some(tree) = site.trees.iter().rfind(|it| it.has_on_disk(&file.bytes)) {
                    mem::swap(file, target);
                    file.clear()
                        .push_own(&tree.mount)
                        .append_part(target, tree.root.len()..target.len());
                    self.tree = Some(tree);
                }
                return Ok(());
            }
            // Apache has chosen the sections by the path as it was.
            site.base.redirects[0].iter().try_for_each(|it| self.run(&it.1).map(drop))?;
            self.memory.path.clear().append(&self.memory.apache.target);
            self.encode_path();
        }
        self.run_mappings(site, is_rewritten)?;
        let file = &self.memory.apache.file.bytes;
        self.tree = site.trees.iter().find(|it| it.is_mounted_over(file)).map(|it| &**it);
        Ok(())
    }

    /// Doubled slashes and dots in the target must not lead past a directory's rules.
    fn take_target_as_file(&mut self) -> Step {
        let (mut sent, mut plain) = (self.memory.text(), self.memory.text());
        let Round { file, target, .. } = &mut self.memory.apache;
        sent.append_encoded(target, 0..target.len(), Encoding::APACHE_PATH);
        let visit = Visit { path: &sent.bytes, ..*self.visit };
        let is_valid = Subject::Normalised.write(&visit, &mut plain.bytes).is_some();
        if plain.bytes == target.bytes {
            file.clear().append(target);
        } else {
            file.clear().push(&plain.bytes, true);
        }
        self.memory.recycle(sent);
        self.memory.recycle(plain);
        if is_valid { Ok(()) } else { Err(self.refuse("its target leads out of the tree")) }
    }

    /// For a path that a rule has passed on, the `Redirect`s of sections have been tried already.
    fn run_mappings(&mut self, site: &'r Site, is_passed_on: bool) -> Step {
        let is_of_section =
            |block| site.base.redirects[0].iter().any(|it| Arc::ptr_eq(&it.1, block));
        let mut blocks = site.mappings.iter().filter(|it| !(is_passed_on && is_of_section(it)));
        blocks.try_for_each(|block| self.run(block).map(drop))
    }

    /// Whether rewriting is on for this request, and the directory's rules for it, with their [`Rewrites::above`].
    fn rewriting_in(
        &mut self,
        site: &'r Site,
        directory: Option<&'r Directory>,
    ) -> Step<(bool, Option<(&'r Rewrites, &'r str)>)> {
        let (mut is_on, mut rewrites) = (None, None);
        let own = directory.map_or(&[][..], |it| &it.section_rewrites);
        for section in by_precedence(own, &site.base.section_rewrites, |it| it.precedence) {
            if is_on.is_none() && self.apply(&section.selector)?.is_some() {
                is_on = section.is_engine_on;
                rewrites.get_or_insert((&section.rewrites, &*site.above_sections));
            }
        }
        let directory = directory.unwrap_or(&site.base);
        let of_directory = directory.rewrites.as_deref().map(|it| (it, &*it.above));
        Ok((is_on.unwrap_or(directory.is_engine_on), rewrites.or(of_directory)))
    }

    fn check_access(
        &mut self,
        site: &'r Site,
        directory: &'r Directory,
        directory_len: usize,
    ) -> Step {
        let path = &self.memory.apache.file.bytes;
        let before = &path[..path.len().min(directory_len + 1)];
        let start = memchr::memrchr(b'/', before).map_or(0, |at| at + 1);
        let end = memchr::memchr(b'/', &path[start..]).map_or(path.len(), |len| start + len);
        self.memory.apache.basename = start..end;
        for (own, of_server) in directory.access.iter().zip(&site.base.access) {
            for block in ranked(own, of_server) {
                if self.run(block)?.is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn run_redirects(&mut self, site: &'r Site, directory: &'r Directory) -> Step {
        let lists = directory.redirects.iter().zip(&site.base.redirects);
        lists
            .flat_map(|(own, of_server)| ranked(own, of_server))
            .try_for_each(|it| self.run(it).map(drop))
    }

    pub(in crate::rewrite) fn try_redirects(&mut self, list: usize) -> Step {
        let (path, query) = (&self.memory.apache.sent.bytes, &self.memory.query().bytes);
        self.by_pattern =
            (self.redirects)(list, &Visit { path, query, ..*self.visit }, self.location);
        let Some((verdict, entry)) = self.by_pattern else { return Ok(()) };
        if let (Verdict::NotFound, Rules::Apache(servers)) = (verdict, self.rules)
            && let Some(&status) = servers.error_statuses.get(&(list, entry.part, entry.line))
        {
            let no_text = self.memory.text();
            return Err(self.answer(status, no_text));
        }
        self.note_refusal(verdict);
        Err(Answered(verdict))
    }

    /// A directory is redirected if its index page is, though not by a rule with `R`.
    fn redirect_index(&mut self, site: &'r Site, directory: &'r Directory) -> Step {
        let (path, sent) = (self.memory.path.len(), self.memory.apache.sent.len());
        let index_names = directory.index_names.as_ref().or(site.base.index_names.as_ref());
        let named = index_names.iter().flat_map(|it| it.iter().map(String::as_str));
        self.is_subrequest = true;
        for name in named.chain(index_names.is_none().then_some("index.html")) {
            self.memory.path.truncate(path).push_own(name);
            self.memory.apache.sent.truncate(sent).push_own(name);
            self.memory.apache.file.clear().append(&self.memory.path);
            match self
                .find_file(site, &mut false)
                .and_then(|()| self.run_redirects(site, directory))
            {
                Err(it @ Answered(Verdict::Redirect(..) | Verdict::TooMuchWork)) => return Err(it),
                _ => (self.by_pattern, self.is_refused) = (None, false),
            }
            // The server's rules have chosen another page.
            if self.memory.apache.file.bytes != self.memory.path.bytes
                || !self.memory.path.bytes.ends_with(name.as_bytes())
            {
                break;
            }
        }
        self.memory.path.truncate(path);
        Ok(())
    }

    fn start_again(&mut self) {
        let mut sent = mem::take(&mut self.memory.apache.sent);
        self.write_target_path(sent.clear());
        self.trace(|_| {
            format!("the request starts again as {}", String::from_utf8_lossy(&sent.bytes))
        });
        self.memory.apache.sent = sent;
        let mut status = self.memory.text();
        status.push_own("200");
        self.memory.set(STATUS, status, false);
        self.memory.round += 1;
    }

    fn add_slash(&mut self, site: &'r Site, directory: &'r Directory) -> Answered {
        self.trace(|_| "it is a directory, so it gets a slash".into());
        // A directory with no file or section on its path has no place of its own.
        self.place =
            Some(if directory.place.line == 0 { &site.base.place } else { &directory.place });
        let mut url = self.memory.text();
        let (path, query) = (&self.memory.path, self.memory.query());
        url.append_encoded(path, 0..path.len(), Encoding::APACHE_PATH)
            .push_own(if query.is_empty() { "/" } else { "/?" })
            .append(query);
        self.answer(301, url)
    }
}

fn ranked<'r>(own: &'r Ranked, of_server: &'r Ranked) -> impl Iterator<Item = &'r Block> {
    by_precedence(own, of_server, |it| it.0).map(|it| &*it.1)
}

/// Merges a directory's sorted list with its server's. Among equals, the directory's come first.
fn by_precedence<'r, T>(
    mut own: &'r [T],
    mut of_server: &'r [T],
    precedence: impl Fn(&T) -> Precedence,
) -> impl Iterator<Item = &'r T> {
    iter::from_fn(move || match (own.first(), of_server.first()) {
        (Some(a), Some(b)) if precedence(b) < precedence(a) => of_server.split_off_first(),
        (Some(_), _) => own.split_off_first(),
        (None, _) => of_server.split_off_first(),
    })
}
