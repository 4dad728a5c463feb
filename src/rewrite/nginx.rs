//! How nginx leads a request through its `server` and `location` blocks.
//!
//! The host selects a server, whose own rules run first. The path then selects a location, whose rules
//! run next. If they rewrite the path, a location is selected again.

use std::{mem, sync::Arc};

use hashbrown::HashMap;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode};

use super::{
    Action, Block, Found, Header, Listeners, Place, Rule, Stop,
    listeners::Selected,
    machine::{Answered, Machine, Step, error_status},
    program::Maps,
};
use crate::{
    link::template::Bank,
    link::template::{Encoding, Template, Text},
    link::{Verdict, pattern::Subject},
};

/// nginx's own limit on how often a request starts again.
const MAX_RESTARTS: usize = 10;
const NOT_IN_QUERY: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'&')
    .add(b'+')
    .add(b';')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

#[derive(Debug, Default)]
pub struct Servers {
    pub listeners: Listeners<Server>,
    pub maps: Maps,
}

#[derive(Debug, Default)]
pub struct Server {
    pub name: String,
    /// The server's own rules, with its locations nested in it.
    pub top: Location,
    pub named: NamedLocations,
    can_refuse: bool,
}

impl Server {
    pub fn new(name: String, top: Location, named: NamedLocations) -> Self {
        let can_refuse = top.can_refuse() || named.values().any(|it| it.can_refuse());
        Self { name, top, named, can_refuse }
    }
}

pub type NamedLocations = HashMap<String, Arc<Location>>;

#[derive(Debug, Default)]
pub struct Location {
    pub place: Place,
    pub rules: Block,
    pub headers: Arc<[Header]>,
    /// What nginx would do with a request that the rules leave to it, other than serve a file.
    pub content: Option<Content>,
    /// The rule of `allow` and `deny`, and one for each kind of login, which hopd cannot ask for.
    pub access: Vec<Arc<Rule>>,
    pub error_pages: Arc<[ErrorPage]>,
    pub is_internal: bool,
    /// `^~`
    pub skips_expressions: bool,
    /// The locations within it, in the order written. Those of an include may be shared with other servers.
    pub nested: Vec<Arc<Locations>>,
}

impl Location {
    fn can_refuse(&self) -> bool {
        let refuses = |content: &Content| matches!(content, Content::Rule(rule) if rule.has_action(Action::is_refusal));
        let mut nested = self
            .nested
            .iter()
            .flat_map(|it| it.exact.values().chain(it.prefixes.values()).chain(&it.by_expression));
        self.rules.has_refusal
            || !self.access.is_empty()
            || self.content.iter().chain(self.error_pages.iter().map(|it| &it.content)).any(refuses)
            || nested.any(Self::can_refuse)
    }
}

#[derive(Debug, Default)]
pub struct Locations {
    pub exact: HashMap<Vec<u8>, Location>,
    pub prefixes: HashMap<Vec<u8>, Location>,
    /// The distinct lengths of the prefixes, longest first.
    pub prefix_lens: Vec<usize>,
    /// A rule for each expression, which stops the block. The position of the one that does is that of its
    /// location in `by_expression`.
    pub expressions: Block,
    pub by_expression: Vec<Location>,
}

#[derive(Debug)]
pub enum Content {
    /// This rule answers, or rewrites the path for the server to start again with.
    Rule(Rule),
    Named(String),
}

#[derive(Debug)]
pub struct ErrorPage {
    /// The statuses that it replaces.
    pub codes: Vec<u16>,
    pub content: Content,
    /// It has `=`, so a page that it leads to is sent with a status of its own.
    pub changes_status: bool,
}

/// The replacement of a `rewrite`.
#[derive(Debug)]
pub struct Rewrite {
    pub path: Template,
    /// What follows its `?`.
    pub query: Option<Template>,
    /// Set if it redirects.
    pub status: Option<u16>,
    /// It did not end in `?`.
    pub keeps_query: bool,
}

impl<'r> Machine<'r, '_> {
    pub fn serve(
        mut self,
        (server, by_expression): Selected<'r, Server>,
        served_as: &[u8],
    ) -> Found<'r> {
        (self.server_name, self.can_refuse) = (&server.name, server.can_refuse);
        self.trace(|_| {
            format!("line {}, {}: serves the host", server.top.place.line, server.top.place.name)
        });
        if let Some(regex) = by_expression {
            let mut host = self.memory.text();
            host.push_own(served_as);
            self.matches(regex, Bank::Rule, false, &mut host);
            self.memory.recycle(host);
        }
        let mut current = &server.top;
        self.start_at(Subject::Normalised, self.visit.path).ok()?.then_some(())?;
        let mut answered = self.run_server(server, &mut current, None).err();
        // A `return` with a text of its own gets no error page. Nor does a refusal of hopd's, since
        // the page may lead to the very redirect that the refusal stands before.
        let status = match &answered {
            Some(Answered(Verdict::Page(_))) if !self.location.is_empty() => None,
            other => error_status(other.as_ref()).filter(|_| !self.is_refused),
        };
        let mut pages = current.error_pages.iter();
        if let Some((page, status)) =
            status.and_then(|code| Some((pages.find(|it| it.codes.contains(&code))?, code)))
        {
            let before = (self.place, self.headers);
            match self.run_server(server, &mut current, Some(&page.content)) {
                Ok(()) | Err(Answered(Verdict::NotFound)) => {
                    (self.place, self.headers) = before;
                    self.location.clear();
                }
                Err(Answered(Verdict::Page(..400))) if !page.changes_status => {
                    answered = Some(Answered(Verdict::Page(status)))
                }
                Err(other) => answered = Some(other),
            }
        }
        self.finish(answered?)
    }

    /// Starts with `content`, or else at the top. Returns `Ok` if nothing answers.
    fn run_server(
        &mut self,
        server: &'r Server,
        current: &mut &'r Location,
        mut content: Option<&'r Content>,
    ) -> Step {
        let (mut is_at_top, mut is_internal) = (content.is_none(), false);
        for _ in 0..=MAX_RESTARTS {
            let mut named = None;
            match content.take() {
                Some(Content::Rule(rule)) => is_at_top = self.apply(rule)?.is_some(),
                Some(Content::Named(name)) if let found @ Some(_) = server.named.get(name) => {
                    named = found.map(Arc::as_ref)
                }
                Some(Content::Named(_)) => return Ok(()),
                None => {}
            }
            if mem::take(&mut is_at_top) {
                (*current, self.headers) = (&server.top, &server.top.headers);
                self.run(&server.top.rules)?;
            }
            is_internal |= mem::take(&mut self.is_rewritten) || named.is_some();
            let location = named.map_or_else(|| Ok(self.find_location(&server.top)?.0), Ok)?;
            (*current, self.headers) = (location, &location.headers);
            if location.is_internal && !is_internal {
                return Ok(());
            }
            if !std::ptr::eq(location, &server.top) {
                self.trace(|_| {
                    format!(
                        "line {}, {}: serves the path",
                        location.place.line, location.place.name
                    )
                });
                if self.run(&location.rules)? != Some(Stop::End) && self.is_rewritten {
                    continue;
                }
            }
            let access = location.access.iter().try_for_each(|rule| self.apply(rule).map(drop));
            access.inspect_err(|answered| self.note_refusal(answered.0))?;
            content = location.content.as_ref();
            if content.is_none() {
                return Ok(());
            }
        }
        self.trace(|_| "it is rewritten without end".into());
        Ok(())
    }

    /// The location for the path within `outer`, and whether no expression can replace it.
    fn find_location(&mut self, outer: &'r Location) -> Step<(&'r Location, bool)> {
        self.spend(outer.nested.iter().map(|it| 4 + 4 * it.prefix_lens.len()).sum())?;
        let path = &self.memory.path.bytes;
        if let Some(exact) = outer.nested.iter().find_map(|it| it.exact.get(path)) {
            return Ok((exact, true));
        }
        let longest = |all: &'r Arc<Locations>| {
            all.prefix_lens.iter().find_map(|&len| Some((len, all.prefixes.get(path.get(..len)?)?)))
        };
        let prefix = outer.nested.iter().filter_map(longest).max_by_key(|it| it.0).map(|it| it.1);
        let found @ (_, is_final) =
            prefix.map_or(Ok((outer, false)), |it| self.find_location(it))?;
        if is_final || prefix.is_some_and(|it| it.skips_expressions) {
            return Ok(found);
        }
        for all in outer.nested.iter().filter(|it| !it.by_expression.is_empty()) {
            if let Some((position, _)) = self.run_to_stop(&all.expressions)? {
                return Ok((self.find_location(&all.by_expression[position])?.0, true));
            }
        }
        Ok(found)
    }

    /// Groups come from the decoded path, so nginx encodes them if the path as sent had any escape.
    pub(super) fn rewrite(&mut self, rewrite: &Rewrite) -> Step {
        let encoding =
            memchr::memchr2(b'%', b'+', self.visit.path).map(|_| Encoding::of(NOT_IN_QUERY));
        let mut path = self.render_encoding_groups(&rewrite.path, rewrite.status.and(encoding))?;
        let mut query = self.render_encoding_groups(
            rewrite.query.as_ref().unwrap_or(&Template::default()),
            encoding,
        )?;
        let old_query =
            Some(self.memory.query()).filter(|it| rewrite.keeps_query && !it.is_empty());
        if let Some(old_query) = old_query {
            query.push_own(if rewrite.query.is_some() { "&" } else { "" }).append(old_query);
        }
        let has_query = rewrite.query.is_some() || old_query.is_some();
        let outcome = match rewrite.status {
            Some(status) => {
                let mut url = self.memory.text();
                decode_safe_escapes(&path, &mut url);
                url.push_own(if has_query { "?" } else { "" }).append(&query);
                Err(self.answer(status, url))
            }
            None if path.is_empty() => Err(self.refuse("it rewrites the path to nothing")),
            None => {
                mem::swap(&mut path, &mut self.memory.path);
                mem::swap(&mut query, self.memory.query_mut());
                self.is_rewritten = true;
                self.trace(|it| {
                    format!("  the path is now {}", String::from_utf8_lossy(&it.memory.path.bytes))
                });
                Ok(())
            }
        };
        self.memory.recycle(path);
        self.memory.recycle(query);
        outcome
    }
}

/// In a redirect's target, nginx decodes the escapes of `&` to `~`, up to the first `?`.
fn decode_safe_escapes(text: &Text, out: &mut Text) {
    let mut copied = 0;
    for at in memchr::memchr2_iter(b'%', b'?', &text.bytes) {
        let escape = &text.bytes[at..text.len().min(at + 3)];
        let Some(byte @ b'&'..=b'~') = percent_decode(escape).next() else { continue };
        if escape[0] == b'%' {
            out.append_part(text, copied..at)
                .push(&[byte], (at..at + 3).any(|it| text.is_tainted(it)));
            copied = at + 3;
        }
        if byte == b'?' {
            break;
        }
    }
    out.append_part(text, copied..text.len());
}
