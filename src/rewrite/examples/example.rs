//! One request, which is changed step by step until it meets a rule's tests.

use std::{collections::BTreeMap, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::methods;
use crate::{
    link::{
        Host, Method, Scheme,
        pattern::{Expression, literals::shortest_of},
        template::{Bank, Function, Piece, Template},
    },
    rewrite::{Check, Test},
};

const NOT_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'"');
const NOT_IN_PATH: &AsciiSet = &NOT_IN_URL.add(b'%').add(b'?');

#[derive(Debug, Clone, Default)]
pub struct Example {
    /// `None` if any will do.
    pub scheme: Option<Scheme>,
    pub host: Option<String>,
    /// Both are encoded.
    pub path: String,
    pub query: String,
    pub headers: BTreeMap<String, String>,
    /// The methods that the tests so far rule out.
    pub(super) excluded_methods: Vec<Method>,
    /// What stands in for the wildcards of expressions.
    pub(super) filler: &'static str,
    /// The part of the path that a `RewriteRule` does not see.
    pub(super) directory: String,
    /// Its rules are a directory's, and not the server's own.
    pub(super) is_in_directory: bool,
    /// The paths of all the directories of its tree, sorted.
    pub(super) directories: Arc<[String]>,
    /// For each [`Bank`], the subject and the expression that its groups come from.
    groups: [Option<(Template, Arc<Expression>)>; 2],
}

impl Example {
    pub(super) fn with_filler(filler: &'static str) -> Self {
        Self { filler, ..Self::default() }
    }

    pub(super) fn at(&self, path: &str) -> Self {
        let mut example = self.clone();
        example.set_path(path);
        example
    }

    pub(super) fn method(&self) -> Method {
        Method::NAMED.into_iter().find(|it| !self.excluded_methods.contains(it)).unwrap_or_default()
    }

    fn exclude_methods(&mut self, is_excluded: impl Fn(&Method) -> bool) {
        self.excluded_methods.extend(Method::NAMED.into_iter().filter(is_excluded));
    }

    pub(super) fn group_source(&self, bank: Bank) -> Option<&(Template, Arc<Expression>)> {
        self.groups[bank as usize].as_ref()
    }

    pub(super) fn decoded_path(&self) -> String {
        percent_decode_str(&self.path).decode_utf8_lossy().into()
    }

    fn set_path(&mut self, decoded: &str) {
        self.path =
            format!("/{}", utf8_percent_encode(decoded.trim_start_matches('/'), NOT_IN_PATH));
    }

    /// Returns false if no valid request meets the test.
    pub(super) fn meet(&mut self, test: &Test) -> bool {
        match &test.check {
            _ if methods::is_tested_by(test) => {
                self.exclude_methods(|it| methods::holds(test, *it) == Some(false));
                true
            }
            // Most requests pass such a test as they are.
            _ if test.is_negated => true,
            Check::Equals { other, .. } => {
                other.fixed().is_none_or(|it| self.fill(&test.subject, it))
            }
            Check::IsTrue => self.fill(&test.subject, "1"),
            Check::Matches(regex, bank) => {
                let is_of_path = matches!(test.subject.0[..], [Piece::Path | Piece::Subject]);
                let takes_any = regex.required_literals().iter().all(|it| shortest_of(it) < 2);
                let keeps_path =
                    is_of_path && takes_any && self.path.len() > self.directory.len() + 1;
                let is_met = keeps_path || self.fill(&test.subject, &regex.example(self.filler));
                self.groups[*bank as usize] = Some((test.subject.clone(), Arc::clone(regex)));
                is_met
            }
            _ => true,
        }
    }

    /// Changes the request so that `template` gives `text`. Returns false if that makes no valid request.
    pub(super) fn fill(&mut self, template: &Template, mut text: &str) -> bool {
        for (at, piece) in template.0.iter().enumerate() {
            let len = match (piece, template.0.get(at + 1)) {
                (Piece::Text(own), _) => Some(if text.starts_with(&**own) { own.len() } else { 0 }),
                (Piece::QueryMark, _) => Some(usize::from(text.starts_with('?'))),
                (Piece::Method, _) if !text.contains(' ') && at + 1 < template.0.len() => Some(0),
                (_, Some(Piece::Text(next))) => next.get(..1).and_then(|it| text.find(it)),
                (_, Some(Piece::Path | Piece::RequestTarget | Piece::Subject)) => text.find('/'),
                (_, Some(Piece::QueryMark)) => text.find('?'),
                _ => None,
            };
            let own;
            (own, text) = text.split_at(len.unwrap_or(text.len()));
            if !self.fill_piece(piece, own) {
                return false;
            }
        }
        true
    }

    fn fill_piece(&mut self, piece: &Piece, text: &str) -> bool {
        let encoded = utf8_percent_encode(text, NOT_IN_URL).to_string();
        match piece {
            Piece::Path | Piece::Filename => self.set_path(text),
            Piece::Subject => {
                self.set_path(&format!("{}/{}", self.directory, text.trim_start_matches('/')))
            }
            Piece::Basename | Piece::LastSegment => {
                self.set_path(&format!("{}/{text}", self.directory))
            }
            Piece::RequestTarget => {
                let (path, query) = encoded.split_once('?').unwrap_or((&encoded, ""));
                (self.path, self.query) =
                    (format!("/{}", path.trim_start_matches('/')), query.into());
            }
            Piece::Method
                if let method = Method::named(text.to_ascii_uppercase().as_bytes())
                    && method != Method::Other =>
            {
                self.exclude_methods(|it| *it != method)
            }
            Piece::Query => self.query = encoded,
            Piece::Parameter(name) => {
                self.query = format!("{name}={encoded}&{}", self.query).trim_end_matches('&').into()
            }
            Piece::Host | Piece::Authority => {
                let Ok(host) = Host::parse(text) else { return false };
                // An expression may ask for only a part of the server's name.
                if !self.host.as_ref().is_some_and(|it| it.contains(text) && !text.contains('.')) {
                    self.host = Some(host.as_str().into());
                }
            }
            Piece::Header(_) | Piece::Cookie(_) if text.contains(char::is_control) => return false,
            Piece::Header(name) => _ = self.headers.insert((**name).into(), text.into()),
            Piece::Cookie(name) => {
                _ = self.headers.insert("Cookie".into(), format!("{name}={text}"))
            }
            Piece::ByScheme(texts) if let Some(at) = texts.iter().position(|it| *it == text) => {
                self.scheme = Some([Scheme::Http, Scheme::Https][at])
            }
            Piece::Call(call) if !matches!(call.function, Function::Table(_)) => {
                return self.fill(&call.argument, text);
            }
            Piece::Group(bank, number) => return self.fill_group(*bank, *number, text),
            _ => {}
        }
        true
    }

    fn fill_group(&mut self, bank: Bank, number: u8, text: &str) -> bool {
        let Some((subject, regex)) = self.groups[bank as usize].take() else { return true };
        let whole = regex.example_with(self.filler, (number, text));
        let is_filled = self.fill(&subject, if number == 0 { text } else { &whole });
        self.groups[bank as usize] = Some((subject, regex));
        is_filled
    }
}
