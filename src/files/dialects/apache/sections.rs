//! Sections such as `<If>` and `<Files>`, and which requests the directives in them apply to.

use crate::{
    files::dialects::{
        WILDCARDS,
        rules::{self, Compiled, Compiler},
    },
    link::template::Piece,
    link::{Invalid, Method},
    rewrite::{Check, Test, apache::Precedence},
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
    /// They hold for at least the requests that it applies to.
    pub tests: Vec<Test>,
    pub precedence: Precedence,
    /// Its access rules apply to only these.
    pub methods: Vec<Method>,
}

impl Section {
    pub fn whole_file() -> Self {
        Self { tests: Vec::new(), precedence: Precedence::Directory, methods: ALL_METHODS.into() }
    }

    /// The section within this one that `name` opens, if it only selects methods or groups `Require`s. Its access
    /// rules then belong with those around it.
    pub fn narrowed(&self, name: &str, arguments: &[String]) -> Option<Self> {
        let (mut inner, named) = (self.clone(), rules::methods(arguments.iter().map(|it| &**it)));
        match name {
            "<limit" => inner.methods.retain(|it| named.contains(it)),
            // hopd does not tell the rarer methods apart, so it restricts them all.
            "<limitexcept" => {
                inner.methods.retain(|it| *it == Method::Other || !named.contains(it))
            }
            "<requireall" | "<requireany" | "<requirenone" => {}
            _ => return None,
        }
        Some(inner)
    }

    /// The same for `<If>`, `<ElseIf>` and `<Else>`, given all that must hold for it.
    pub fn branch(&self, conditions: &[Compiled]) -> Self {
        let tests = conditions.iter().filter(|it| it.1.is_none()).map(|it| it.0.clone());
        let is_testable = conditions.iter().all(|it| it.1.is_none());
        let precedence = match self.precedence {
            _ if !is_testable => Precedence::Untestable,
            Precedence::Location => Precedence::IfInLocation,
            Precedence::Files => Precedence::IfInFiles,
            _ => Precedence::If,
        };
        let tests = self.tests.iter().cloned().chain(tests).collect();
        Self { tests, precedence: precedence.min(self.precedence), ..self.clone() }
    }

    /// The same for any other section. `knows_directories` is false for a file that is served on its own.
    pub fn conditional(
        &self,
        (name, arguments): (&str, &[String]),
        knows_directories: bool,
        compiler: &mut Compiler,
    ) -> Self {
        let kind = match name.trim_end_matches("match") {
            "<files" => Precedence::Files,
            "<location" => Precedence::Location,
            "<directory" => Precedence::DirectoryMatch,
            _ => Precedence::Untestable,
        };
        let wildcards = |text| from_wildcards(text, "[^/]");
        let expression = match (name, arguments) {
            _ if kind == Precedence::Untestable => None,
            (_, [text]) if name.ends_with("match") => Some(text.clone()),
            (_, [mark, text]) if mark == "~" => Some(text.clone()),
            ("<files", [text]) => Some(format!("^{}$", wildcards(text))),
            ("<location", [text]) if text.contains(WILDCARDS) => {
                Some(format!("^{}$", wildcards(text)))
            }
            ("<location", [text]) if text.ends_with('/') => Some(format!("^{}", wildcards(text))),
            ("<location", [text]) => Some(format!("^{}(?:/|$)", wildcards(text))),
            _ => None,
        };
        let subjects: &[_] = match kind {
            Precedence::Files if knows_directories => &[Piece::Basename],
            // Any segment may be a directory, so the file may also be the last.
            Precedence::Files => &[Piece::Basename, Piece::LastSegment],
            Precedence::DirectoryMatch => &[Piece::FileOnDisk],
            _ => &[Piece::Path],
        };
        let (mut tests, mut doubt) = (self.tests.clone(), None);
        for (at, subject) in subjects.iter().cloned().enumerate() {
            let test;
            (test, doubt) = match (name, arguments, &expression) {
                ("<files", [text], _) if !text.contains(WILDCARDS) => {
                    (rules::equals(subject, text), None)
                }
                (.., Some(text)) => compiler.matches(subject, text, false),
                (.., None) => rules::untestable(Invalid(UNTESTABLE.into())),
            };
            tests.push(Test { is_or_next: at + 1 < subjects.len(), ..test });
        }
        let precedence = if doubt.is_some() { Precedence::Untestable } else { kind };
        Self { tests, precedence: precedence.min(self.precedence), ..self.clone() }
    }

    /// Where the disk was not read, a `<Files>` may also be for a later segment of the path. As a guess, that
    /// may deny but not grant.
    pub fn by_last_segment(&self, opening: (&str, &[String]), compiler: &mut Compiler) -> Self {
        let mut tests = self.conditional(opening, true, compiler).tests;
        for test in &mut tests[self.tests.len()..] {
            test.subject = Piece::LastSegment.into();
        }
        let is_same = Check::Equals { other: Piece::Basename.into(), ignores_case: false };
        tests.push(Test::new(Piece::LastSegment, is_same).negated());
        Self { tests, precedence: Precedence::Untestable, ..self.clone() }
    }

    pub fn is_untestable(&self) -> bool {
        self.precedence == Precedence::Untestable
    }

    /// For a rule in a section that hopd cannot test.
    pub fn conditions(&self) -> impl Iterator<Item = Compiled> {
        let tests = self.tests.iter().cloned().chain([rules::constant(true)]);
        tests.map(|it| (it, Some(Invalid(UNTESTABLE.into()))))
    }
}

/// An expression for a name with `*`, `?` or `[…]`. `any` is the one for `?`.
pub(super) fn from_wildcards(name: &str, any: &str) -> String {
    let (mut expression, mut is_in_class) = (String::new(), false);
    for c in name.chars() {
        match c {
            '!' if is_in_class && expression.ends_with('[') => expression.push('^'),
            '[' | ']' => {
                is_in_class = c == '[';
                expression.push(c);
            }
            _ if is_in_class => expression.push(c),
            '*' => expression.extend([any, "*"]),
            '?' => expression.push_str(any),
            _ => regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut expression),
        }
    }
    expression
}
