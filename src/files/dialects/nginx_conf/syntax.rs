//! Parses nginx's configuration into a tree of directives, with its includes put in place.

use std::{collections::HashMap, ops::ControlFlow, rc::Rc};

use super::includes::{self, Shared};
use crate::{
    files::dialects::{
        Bundle, Lines, NOT_UTF8, Sink,
        rules::{MAX_REPEATED_BYTES, TOO_MANY_REPEATS},
        words::Words,
    },
    link::Invalid,
    link::fields::Remark,
};

/// Of blocks and includes together. The limit bounds the recursion of all that walks the tree.
const MAX_DEPTH: usize = 32;
/// A shorter include is not worth sharing. Each server then has rules that are named for it.
const MIN_SHARED_BYTES: usize = 2 << 10;
/// Files that come with nginx or certbot, and have no bearing on a redirect. They need not exist.
const IRRELEVANT_FILES: &str = "mime.types fastcgi.conf fastcgi_params fastcgi-php.conf proxy_params scgi_params uwsgi_params koi-utf koi-win win-utf snakeoil.conf options-ssl-nginx.conf";

#[derive(Debug, Clone)]
pub(super) struct Directive {
    pub part: u32,
    pub line: usize,
    pub words: Vec<String>,
    pub block: Option<Vec<Directive>>,
    /// Set for an `include` whose rules are compiled once for all the places that name it.
    pub shared: Option<Rc<Shared>>,
}

impl Directive {
    pub fn name(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.words.iter().skip(1).map(String::as_str).collect()
    }

    /// The names of the groups in its regular expressions, each of which sets a variable.
    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        let groups = self.words.iter().flat_map(|word| word.split("(?").skip(1));
        groups
            .filter_map(|it| Some(it.trim_start_matches('P').strip_prefix('<')?.split_once('>')?.0))
    }

    /// Whether it, or any directive within it, is such a one.
    pub fn has(&self, is_wanted: &dyn Fn(&Self) -> bool) -> bool {
        is_wanted(self) || self.children().iter().any(|it| it.has(is_wanted))
    }

    pub fn children(&self) -> &[Self] {
        self.block.as_deref().unwrap_or_default()
    }
}

/// The argument of each `include` in `text` that has to be read.
pub fn includes_in(text: &str) -> Vec<String> {
    let mut words = Words::new(text, ";{");
    let statements = std::iter::from_fn(|| words.statement()?.1.ok());
    statements
        .filter_map(|it| Some(included_by(&it)?.to_owned()))
        .filter(|it| !is_irrelevant(it))
        .collect()
}

fn included_by(statement: &[String]) -> Option<&str> {
    match statement {
        [name, argument, end] if name == "include" && end == ";" => Some(argument),
        _ => None,
    }
}

fn is_irrelevant(path: &str) -> bool {
    IRRELEVANT_FILES.split(' ').any(|it| path.rsplit('/').next() == Some(it))
}

pub(super) fn parse(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<(), Vec<Directive>> {
    let bytes_left = bundle.parts.iter().flat_map(|it| &it.text).map(String::len).sum::<usize>()
        + MAX_REPEATED_BYTES;
    let mut directives = Vec::new();
    let mut uses = HashMap::new();
    let texts = bundle.parts.iter().flat_map(|it| &it.text).filter(|it| it.contains("include"));
    for argument in texts.flat_map(|it| includes_in(it)) {
        *uses.entry(argument).or_default() += 1;
    }
    let mut parser = Parser { bundle, sink, bytes_left, uses, shared: HashMap::new() };
    parser.part(0, Level::default(), &mut directives)?;
    ControlFlow::Continue(directives)
}

struct Parser<'a, 's> {
    bundle: &'a Bundle,
    sink: &'a mut Sink<'s>,
    bytes_left: usize,
    /// For the argument of each `include`, how often it is written.
    uses: HashMap<String, usize>,
    /// The directives that stand for a shared include, by its argument and depth.
    shared: HashMap<(String, usize), Vec<Directive>>,
}

#[derive(Clone, Copy, Default)]
struct Level {
    depth: usize,
    /// It is the body of a `server`, or of a block within one.
    has_rules: bool,
}

/// A part, and how far it has been read.
struct Reader<'a> {
    part: u32,
    words: Words<'a>,
    lines: Lines<'a>,
}

impl Parser<'_, '_> {
    fn stop<T>(&mut self, part: u32, line: usize, why: impl Into<Remark>) -> ControlFlow<(), T> {
        self.sink.enter(self.bundle, part);
        self.sink.error(line, why);
        ControlFlow::Break(())
    }

    fn count(&mut self, part: u32, line: usize, bytes: usize) -> ControlFlow<()> {
        let Some(left) = self.bytes_left.checked_sub(bytes) else {
            return self.stop(part, line, TOO_MANY_REPEATS);
        };
        self.bytes_left = left;
        ControlFlow::Continue(())
    }

    /// `at` is the `include` itself.
    fn include(
        &mut self,
        at: Directive,
        level: Level,
        out: &mut Vec<Directive>,
    ) -> ControlFlow<()> {
        let argument = &at.words[1];
        let Some(parts) = self.bundle.includes.get(argument) else {
            if is_irrelevant(argument) {
                return ControlFlow::Continue(());
            }
            return self.stop(at.part, at.line, Invalid::new(argument, "cannot be included here"));
        };
        let key = (argument.clone(), level.depth);
        if let Some(known) = self.shared.get(&key).filter(|_| level.has_rules) {
            out.extend_from_slice(known);
            return self.count(at.part, at.line, includes::copied_bytes(known));
        }
        let (start, bytes_left) = (out.len(), self.bytes_left);
        let inner = Level { depth: level.depth + 1, ..level };
        parts.iter().try_for_each(|&it| self.part(it, inner, out))?;
        let bytes = bytes_left - self.bytes_left;
        let is_large = bytes >= MIN_SHARED_BYTES;
        if level.has_rules && is_large && self.uses.get(argument).is_some_and(|&it| it > 1) {
            let directives = includes::share(at, out.split_off(start), bytes);
            out.extend_from_slice(self.shared.entry(key).or_insert(directives));
        }
        ControlFlow::Continue(())
    }

    fn part(&mut self, part: u32, level: Level, out: &mut Vec<Directive>) -> ControlFlow<()> {
        let text = match self.bundle.parts.get(part as usize).map(|it| &it.text) {
            Some(Ok(text)) => text,
            Some(Err(why)) => return self.stop(part, 1, why.as_str()),
            None => "",
        };
        self.count(part, 1, text.len() + 64)?;
        self.block(
            &mut Reader { part, words: Words::new(text, ";{"), lines: Lines::new(text) },
            None,
            level,
            out,
        )
    }

    /// Reads up to the `}` of the block that was `opened_at` a line, or else to the end of the part.
    fn block(
        &mut self,
        reader: &mut Reader,
        opened_at: Option<usize>,
        level: Level,
        out: &mut Vec<Directive>,
    ) -> ControlFlow<()> {
        let part = reader.part;
        while let Some((start, statement)) = reader.words.statement() {
            let line = reader.lines.of(start);
            let mut words = match statement {
                _ if level.depth > MAX_DEPTH => {
                    return self.stop(
                        part,
                        line,
                        "blocks or includes are nested too deeply; does a file include itself?",
                    );
                }
                Ok(words) if words.iter().any(|it| it.contains('\u{fffd}')) => {
                    return self.stop(part, line, NOT_UTF8);
                }
                Ok(words) => words,
                Err(why) => return self.stop(part, line, why),
            };
            if included_by(&words).is_some() {
                words.pop();
                self.include(
                    Directive { part, line, words, block: None, shared: None },
                    level,
                    out,
                )?;
                continue;
            }
            let block = match words.pop().as_deref() {
                Some("}") if words.is_empty() && opened_at.is_some() => {
                    return ControlFlow::Continue(());
                }
                Some("}") if words.is_empty() => {
                    return self.stop(part, line, "this } closes no block");
                }
                Some("{") if words.first().is_some_and(|it| it.ends_with("_by_lua_block")) => {
                    return self.stop(part, line, "hopd cannot run Lua: remove this block");
                }
                Some(";") if !reader.words.had_stray_brace => None,
                Some("{") if !reader.words.had_stray_brace => {
                    let mut children = Vec::new();
                    let has_rules = words.first().is_some_and(|it| {
                        matches!(it.as_str(), "server" | "location" | "if" | "limit_except")
                    });
                    let inner = Level { depth: level.depth + 1, has_rules };
                    self.block(reader, Some(line), inner, &mut children)?;
                    Some(children)
                }
                _ => return self.stop(part, line, "this directive lacks its ;"),
            };
            out.push(Directive { part, line, words, block, shared: None });
        }
        opened_at.map_or(ControlFlow::Continue(()), |line| {
            self.stop(part, line, "this block lacks its }")
        })
    }
}
