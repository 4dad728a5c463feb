//! Carries out what Apache does while it reads its files: `Include`, `Define`, `<Macro>`, `<IfModule>` and
//! their like. What is left are the directives that apply to requests.

use std::{
    cmp::Reverse,
    collections::HashMap,
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use super::{
    modules::{Modules, has_version},
    syntax::{self, Directive, MAX_DEPTH, TOO_DEEP},
};
use crate::{
    files::{
        dialects::{Bundle, WILDCARDS, rules},
        limits::MAX_LINE_BYTES,
    },
    link::Invalid,
};

/// What one more directive counts as, beside its text, towards the limit on repeats.
const DIRECTIVE_BYTES: usize = 128;
/// Conditions that Apache tests while it reads, and that hopd may not be able to.
const UNTESTED: [&str; 4] = ["<ifversion", "<iffile", "<ifdirective", "<ifsection"];

/// A part, a line, and what is wrong there.
pub(super) type Fault = (u32, usize, Invalid);

pub(super) struct Preprocessor<'a> {
    bundle: &'a Bundle,
    /// False for an `.htaccess`, which can include nothing.
    pub reads_includes: bool,
    defines: HashMap<String, String>,
    modules: Modules,
    /// Each `<Macro>`, by its name in lower case.
    macros: HashMap<String, Rc<Directive>>,
    server_root: String,
    bytes_left: usize,
    /// The paths and globs that the bundle does not have yet.
    pub missing: Vec<String>,
    pub faults: Vec<Fault>,
}

impl<'a> Preprocessor<'a> {
    pub fn new(bundle: &'a Bundle, reads_includes: bool) -> Self {
        let bytes: usize = bundle.parts.iter().flat_map(|it| &it.text).map(String::len).sum();
        let (defines, modules, macros, server_root, missing, faults) = Default::default();
        let bytes_left = 16 * bytes + rules::MAX_REPEATED_BYTES;
        Self {
            bundle,
            reads_includes,
            defines,
            modules,
            macros,
            server_root,
            bytes_left,
            missing,
            faults,
        }
    }

    /// The directives of a part. After a fault that ends the reading, there are none.
    pub fn read(&mut self, part: u32) -> Vec<Directive> {
        let mut out = Vec::new();
        if let Err(fault) = self.part(part, 0, &mut out) {
            self.faults.push(fault);
            out.clear();
        }
        out
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.modules.has(name)
    }

    /// A path as the bundle names it, with no final slash.
    pub fn locate(&self, path: &str) -> String {
        let mut located = PathBuf::new();
        for component in Path::new(&self.server_root).join(path).components() {
            match component {
                Component::ParentDir if located.file_name().is_some() => _ = located.pop(),
                other => located.push(other),
            }
        }
        located.to_string_lossy().trim_end_matches('/').into()
    }

    fn part(&mut self, part: u32, depth: usize, out: &mut Vec<Directive>) -> Result<(), Fault> {
        let text = match self.bundle.parts.get(part as usize).map(|it| &it.text) {
            Some(Err(why)) => return Err((part, 1, Invalid(why.clone()))),
            other => other.into_iter().flatten().next().map_or("", String::as_str),
        };
        self.count((part, 1), text.len())?;
        let parsed = syntax::parse(part, text).map_err(|(line, why)| (part, line, why));
        self.expand(parsed?, depth, out)
    }

    fn count(&mut self, (part, line): (u32, usize), bytes: usize) -> Result<(), Fault> {
        let left = self.bytes_left.checked_sub(bytes + DIRECTIVE_BYTES);
        self.bytes_left =
            left.ok_or_else(|| (part, line, Invalid(rules::TOO_MANY_REPEATS.into())))?;
        Ok(())
    }

    fn expand(
        &mut self,
        body: Vec<Directive>,
        depth: usize,
        out: &mut Vec<Directive>,
    ) -> Result<(), Fault> {
        for mut directive in body {
            let at @ (part, line) = (directive.part, directive.line);
            if depth > MAX_DEPTH {
                return Err((part, line, Invalid(TOO_DEEP.into())));
            }
            directive.arguments = self.with_defines(at, &directive.arguments)?;
            let words = || directive.words().unwrap_or_default();
            let is_negated = directive.arguments.trim_start_matches('"').starts_with('!');
            let tested = || directive.word().trim_start_matches('!').to_owned();
            let holds = match directive.name.as_str() {
                "<ifmodule" => Some(self.modules.has(&tested()) != is_negated),
                "<ifdefine" => Some(self.defines.contains_key(&tested()) != is_negated),
                "<ifversion" => has_version(&words()),
                _ => None,
            };
            // Apache misses the end of only those conditions whose contents it has taken in.
            let may_hold = holds.unwrap_or(UNTESTED.contains(&directive.name.as_str()));
            if directive.is_unclosed && !may_hold {
                let opening = format!("{}>", directive.written_name);
                return Err((part, line, Invalid::new(&opening, "is not closed")));
            }
            match directive.name.as_str() {
                _ if holds == Some(true) => self.expand(directive.body, depth + 1, out)?,
                _ if holds == Some(false) => {}
                "define" => {
                    _ = self
                        .defines
                        .insert(directive.word(), words().get(1).cloned().unwrap_or_default())
                }
                "undefine" => _ = self.defines.remove(&directive.word()),
                "loadmodule" => self.modules.load(&directive.word()),
                "serverroot" => self.server_root = directive.word(),
                "<macro" => {
                    _ = self.macros.insert(directive.word().to_ascii_lowercase(), directive.into())
                }
                "use" => {
                    let body = self.use_macro(&directive)?;
                    self.expand(body, depth + 1, out)?
                }
                "include" | "includeoptional" if self.reads_includes => {
                    self.include(&directive, depth, out)?
                }
                _ => {
                    let body = std::mem::take(&mut directive.body);
                    self.expand(body, depth + 1, &mut directive.body)?;
                    out.push(directive);
                }
            }
        }
        Ok(())
    }

    /// As in Apache, a name that is not defined stays as it is written.
    fn with_defines(&mut self, at: (u32, usize), text: &str) -> Result<String, Fault> {
        let mut pieces = text.split("${");
        let mut out = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let start = out.len();
            match piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.defines.get(name)?, rest)))
            {
                Some((value, rest)) => out.extend([value, rest]),
                None => out.extend(["${", piece]),
            }
            self.count(at, out.len() - start)?;
            if out.len() > MAX_LINE_BYTES {
                return Err((
                    at.0,
                    at.1,
                    Invalid("its definitions make it longer than the limit of 4 MiB".into()),
                ));
            }
        }
        Ok(out)
    }

    /// The parts at a path or a glob. `None` if the bundle does not have them yet.
    pub fn parts_at(&mut self, path: &str) -> Option<&'a [u32]> {
        let path = self.locate(path);
        let found = self.bundle.includes.get(&path).map(Vec::as_slice);
        self.missing.extend(found.is_none().then_some(path));
        found
    }

    fn include(
        &mut self,
        at: &Directive,
        depth: usize,
        out: &mut Vec<Directive>,
    ) -> Result<(), Fault> {
        let path = at.word();
        let parts = self.parts_at(&path).unwrap_or_default();
        let may_be_absent = at.name == "includeoptional"
            || path.contains(WILDCARDS)
            || path.ends_with('/')
            || path.ends_with("options-ssl-apache.conf");
        if parts.is_empty() && !may_be_absent {
            self.faults.push((
                at.part,
                at.line,
                Invalid::new(&self.locate(&path), "is not there to be included"),
            ));
        }
        parts.iter().try_for_each(|&part| self.part(part, depth + 1, out))
    }

    fn use_macro(&mut self, at: &Directive) -> Result<Vec<Directive>, Fault> {
        let fault = |why| (at.part, at.line, Invalid::new(&at.word(), why));
        let known = self.macros.get(&at.word().to_ascii_lowercase()).cloned();
        let known = known.ok_or_else(|| fault("is not a macro"))?;
        let [names, values] = [&*known, at].map(|it| it.words().unwrap_or_default());
        if names.len() != values.len() {
            return Err(fault("is a macro with another number of arguments"));
        }
        let mut arguments = Vec::new();
        for (name, value) in names.iter().zip(values).skip(1).filter(|it| !it.0.is_empty()) {
            let value = if name.starts_with('@') { format!("{value:?}") } else { value };
            arguments
                .extend(name.strip_prefix('$').map(|it| (format!("${{{it}}}"), value.clone())));
            arguments.push((name.clone(), value));
        }
        arguments.sort_by_key(|it| Reverse(it.0.len()));
        self.fill_in(&known.body, &arguments)
    }

    fn fill_in(
        &mut self,
        body: &[Directive],
        arguments: &[(String, String)],
    ) -> Result<Vec<Directive>, Fault> {
        let mut filled = Vec::new();
        for directive @ Directive { part, line, name, written_name, .. } in body {
            let (mut rest, mut text) = (directive.arguments.as_str(), String::new());
            self.count((*part, *line), rest.len() * (1 + arguments.len() / 8))?;
            while let Some(first) = rest.chars().next() {
                let found = arguments.iter().find(|it| rest.starts_with(&it.0));
                let len = found.map_or(first.len_utf8(), |it| it.0.len());
                found.map(|it| self.count((*part, *line), it.1.len())).transpose()?;
                text.push_str(found.map_or(&rest[..len], |it| &it.1));
                rest = &rest[len..];
            }
            let (name, written_name) = (name.clone(), written_name.clone());
            let body = self.fill_in(&directive.body, arguments)?;
            filled.push(Directive { name, written_name, arguments: text, body, ..*directive });
        }
        Ok(filled)
    }
}
