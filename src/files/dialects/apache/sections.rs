//! Sections such as `<IfModule>` and `<Files>`, and which requests the directives in them apply to.

use crate::{
    files::dialects::rules::{self, Compiled, Compiler},
    link::template::Piece,
    link::{Invalid, Method},
    rewrite::{Test, apache::Precedence},
};

pub(super) const UNTESTABLE: &str = "it is in a section whose condition hopd cannot test";
pub(super) const ALL_METHODS: [Method; 8] = [
    Method::Get,
    Method::Head,
    Method::Post,
    Method::Options,
    Method::Put,
    Method::Delete,
    Method::Patch,
    Method::Other,
];

/// A section, with all that it takes from those around it.
#[derive(Clone)]
pub(super) struct Section {
    pub is_active: bool,
    /// They hold for at least the requests that it applies to.
    pub tests: Vec<Test>,
    pub precedence: Precedence,
    /// Its access rules apply to only these.
    pub methods: Vec<Method>,
}

impl Section {
    pub fn whole_file() -> Self {
        Self {
            is_active: true,
            tests: Vec::new(),
            precedence: Precedence::Directory,
            methods: ALL_METHODS.into(),
        }
    }

    /// The section within this one that `name` opens, if it only selects modules or methods. Its access
    /// rules then belong with those around it.
    pub fn narrowed(&self, name: &str, arguments: &[String]) -> Option<Self> {
        let (mut inner, named) = (self.clone(), rules::methods(arguments.iter().map(|it| &**it)));
        match name {
            "ifmodule" => {
                inner.is_active &= !arguments.first().is_some_and(|it| it.starts_with('!'))
            }
            "limit" => inner.methods.retain(|it| named.contains(it)),
            // hopd does not tell the rarer methods apart, so it restricts them all.
            "limitexcept" => inner.methods.retain(|it| *it == Method::Other || !named.contains(it)),
            "requireall" | "requireany" | "requirenone" => {}
            _ => return None,
        }
        Some(inner)
    }

    /// The same for any other section. `knows_directories` is false for a file that is served on its own.
    pub fn conditional(
        &self,
        (name, arguments): (&str, &[String]),
        knows_directories: bool,
        compiler: &mut Compiler,
    ) -> Self {
        let is_of_files = name.starts_with("files");
        let expression = match (name, arguments) {
            ("filesmatch" | "locationmatch", [text]) => Some(text.clone()),
            ("files" | "location", [mark, text]) if mark == "~" => Some(text.clone()),
            ("files", [text]) => Some(format!("^{}$", from_wildcards(text))),
            ("location", [text]) if text.ends_with('/') => {
                Some(format!("^{}", from_wildcards(text)))
            }
            ("location", [text]) => Some(format!("^{}(?:/|$)", from_wildcards(text))),
            _ => None,
        };
        let subjects: &[_] = match (is_of_files, knows_directories) {
            (false, _) => &[Piece::Path],
            (true, true) => &[Piece::Basename],
            // Any segment may be a directory, so the file may also be the last.
            (true, false) => &[Piece::Basename, Piece::LastSegment],
        };
        let (mut tests, mut doubt) = (self.tests.clone(), None);
        for (at, subject) in subjects.iter().cloned().enumerate() {
            let test;
            (test, doubt) = match (name, arguments, &expression) {
                ("files", [text], _) if !text.contains(['*', '?', '[']) => {
                    (rules::equals(subject, text), None)
                }
                (.., Some(text)) => compiler.matches(subject, text, false),
                (.., None) => rules::untestable(Invalid(UNTESTABLE.into())),
            };
            tests.push(Test { is_or_next: at + 1 < subjects.len(), ..test });
        }
        let precedence = match doubt {
            Some(_) => Precedence::Untestable,
            None if is_of_files => Precedence::Files,
            None => Precedence::Location,
        };
        Self { tests, precedence: precedence.min(self.precedence), ..self.clone() }
    }

    /// For a rule that hopd does not run in a section.
    pub fn conditions(&self) -> impl Iterator<Item = Compiled> {
        self.tests.iter().map(|it| (it.clone(), Some(Invalid(UNTESTABLE.into()))))
    }
}

/// Whether the text has a section that only a server's configuration can have.
pub(super) fn are_of_server(text: &str) -> bool {
    let starts = text.lines().filter_map(|it| it.trim_start().strip_prefix('<'));
    starts
        .map(str::to_ascii_lowercase)
        .any(|start| ["directory", "virtualhost", "proxy"].iter().any(|it| start.starts_with(it)))
}

/// An expression for a name with `*`, `?` or `[…]`.
fn from_wildcards(name: &str) -> String {
    let (mut expression, mut is_in_class) = (String::new(), false);
    for c in name.chars() {
        match c {
            '!' if is_in_class && expression.ends_with('[') => expression.push('^'),
            '[' | ']' => {
                is_in_class = c == '[';
                expression.push(c);
            }
            _ if is_in_class => expression.push(c),
            '*' => expression.push_str("[^/]*"),
            '?' => expression.push_str("[^/]"),
            _ => regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut expression),
        }
    }
    expression
}
