//! Apache's expressions, as in `<If>`, `RewriteCond expr` and `Require expr`.

use std::cmp::Ordering;

use super::{access, sections::from_wildcards, syntax::MAX_DEPTH, variables};
use crate::{
    files::{
        dialects::{
            names::leading_name,
            rules::{self, Compiler},
        },
        limits::MAX_LINE_BYTES,
    },
    link::{
        Invalid,
        template::{Bank, Piece, Template},
    },
    rewrite::{Check, Order, Place, Test},
};

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
    depth: usize,
    place: &'a Place,
    compiler: &'a mut Compiler,
}

type Parsed<T = Test> = Result<T, Invalid>;

pub(super) fn test(text: &str, place: &Place, compiler: &mut Compiler) -> Parsed {
    let mut parser = Parser { whole: text, rest: text, depth: 0, place, compiler };
    let test = parser.any()?;
    if parser.rest.trim().is_empty() { Ok(test) } else { Err(parser.unread()) }
}

/// Compares with an operator such as `<=`, `-le` or `le`. `None` if it is not one.
pub(super) fn comparison(
    subject: Template,
    operator: &str,
    order: Order,
    other: Template,
) -> Option<Test> {
    let (is, is_negated) = match operator.trim_start_matches('-') {
        "eq" => (Ordering::Equal, false),
        "ne" => (Ordering::Equal, true),
        "<" | "lt" => (Ordering::Less, false),
        ">=" | "ge" => (Ordering::Less, true),
        ">" | "gt" => (Ordering::Greater, false),
        "<=" | "le" => (Ordering::Greater, true),
        _ => return None,
    };
    let order = if operator.starts_with(['<', '>']) { order } else { Order::Number };
    Some(Test { is_negated, ..Test::new(subject, Check::Compares { other, order, is }) })
}

impl<'a> Parser<'a> {
    fn unread(&self) -> Invalid {
        Invalid::new(self.whole, "is not an expression that hopd can test")
    }

    fn take(&mut self, mark: &str) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: &str) -> Parsed<()> {
        if self.take(mark) { Ok(()) } else { Err(self.unread()) }
    }

    /// A name, perhaps with a `-` before it. It is not taken.
    fn next_name(&self) -> &'a str {
        let rest = self.rest.trim_start();
        let dash = usize::from(rest.starts_with('-'));
        &rest[..dash + leading_name(&rest[dash..]).len()]
    }

    fn take_keyword(&mut self, word: &str) -> bool {
        self.next_name() == word && self.take(word)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let parsed = if self.depth > MAX_DEPTH { Err(self.unread()) } else { parse(self) };
        self.depth -= 1;
        parsed
    }

    fn any(&mut self) -> Parsed {
        let mut tests = vec![self.all()?];
        while self.take("||") || self.take_keyword("or") {
            tests.push(self.all()?);
        }
        Ok(if tests.len() == 1 { tests.remove(0) } else { Test::any(tests, self.place) })
    }

    fn all(&mut self) -> Parsed {
        let mut tests = vec![self.one()?];
        while self.take("&&") || self.take_keyword("and") {
            tests.push(self.one()?);
        }
        Ok(if tests.len() == 1 { tests.remove(0) } else { Test::all(tests, self.place) })
    }

    fn one(&mut self) -> Parsed {
        if self.take("!") || self.take_keyword("not") {
            return self.nested(Self::one).map(Test::negated);
        }
        if self.take("(") {
            let inner = self.nested(Self::any)?;
            return self.expect(")").map(|()| inner);
        }
        match self.next_name() {
            name @ ("true" | "false") if self.take(name) => Ok(rules::constant(name == "true")),
            name if name.len() == 2 && name.starts_with('-') && self.take(name) => self.unary(name),
            _ => self.binary(),
        }
    }

    fn unary(&mut self, operator: &str) -> Parsed {
        let word = self.word()?;
        Ok(match operator {
            "-z" => rules::equals(word, ""),
            "-n" => rules::equals(word, "").negated(),
            "-T" => self.matches(word, "^(|0|off|false|no)$", true)?.negated(),
            "-d" | "-e" => Test::new(word, Check::IsDirectory),
            "-f" | "-s" | "-L" | "-h" | "-x" | "-F" => rules::constant(false),
            "-R" => self.is_from(&word)?,
            _ => return Err(self.unread()),
        })
    }

    fn binary(&mut self) -> Parsed {
        let (before, subject) = (self.rest.len(), self.word()?);
        let subject_len = before - self.rest.len();
        let signs = ["==", "=~", "=", "!=", "!~", "<=", ">=", "<", ">"];
        let sign = signs.into_iter().find(|it| self.rest.trim_start().starts_with(it));
        let operator = sign.unwrap_or(self.next_name());
        self.take(operator);
        let equals =
            |other| Test::new(subject.clone(), Check::Equals { other, ignores_case: false });
        Ok(match operator {
            "==" | "=" => equals(self.word()?),
            "!=" => equals(self.word()?).negated(),
            "=~" => self.regex(subject)?,
            "!~" => self.regex(subject)?.negated(),
            "in" | "-in" => {
                // Each item gets a copy of the subject.
                self.expect("{")?;
                let mut tests = vec![equals(self.word()?)];
                while self.take(",") {
                    if tests.len() * subject_len > MAX_LINE_BYTES {
                        return Err(self.unread());
                    }
                    tests.push(equals(self.word()?));
                }
                self.expect("}")?;
                Test::any(tests, self.place)
            }
            "-ipmatch" if subject.0 == [Piece::Address] => {
                let network = self.word()?;
                self.is_from(&network)?
            }
            "-strmatch" | "-strcmatch" | "-fnmatch" => {
                let word = self.word()?;
                let pattern = word.fixed().ok_or_else(|| self.unread())?;
                let any = if operator == "-fnmatch" { "[^/]" } else { "." };
                let text = format!("^{}$", from_wildcards(pattern, any));
                self.matches(subject, &text, operator == "-strcmatch")?
            }
            _ => comparison(subject, operator, Order::Bytes, self.word()?)
                .ok_or_else(|| self.unread())?,
        })
    }

    fn is_from(&self, network: &Template) -> Parsed {
        let networks = network.fixed().and_then(access::networks).ok_or_else(|| self.unread())?;
        Ok(rules::is_from(vec![networks.into_iter().map(|it| (it, true)).collect()]))
    }

    fn matches(&mut self, subject: Template, text: &str, ignores_case: bool) -> Parsed {
        let regex = self.compiler.regex(text, ignores_case)?;
        Ok(Test::new(subject, Check::Matches(regex, Bank::Condition)))
    }

    /// Reads `/text/` or `m#text#`, with an `i` after it or not.
    fn regex(&mut self, subject: Template) -> Parsed {
        let rest = self.rest.trim_start();
        let mut chars = rest.strip_prefix('m').unwrap_or(rest).chars();
        let mark = chars.next().filter(char::is_ascii_punctuation).ok_or_else(|| self.unread())?;
        let text = self.until(chars.as_str(), mark)?;
        let ignores_case = self.rest.starts_with('i') && self.take("i");
        self.matches(subject, text, ignores_case)
    }

    /// Takes `text` up to the first `mark` that has no backslash before it.
    fn until(&mut self, text: &'a str, mark: char) -> Parsed<&'a str> {
        let mut is_escaped = false;
        let is_end = |c| {
            let is_end = c == mark && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        };
        let (inside, rest) = text.split_once(is_end).ok_or_else(|| self.unread())?;
        self.rest = rest;
        Ok(inside)
    }

    fn word(&mut self) -> Parsed<Template> {
        let mut word = self.simple_word()?;
        while self.take(".") {
            word.0.extend(self.simple_word()?.0);
        }
        Ok(word)
    }

    fn simple_word(&mut self) -> Parsed<Template> {
        let (rest, name) = (self.rest.trim_start(), self.next_name());
        let text = match rest.as_bytes() {
            [quote @ (b'\'' | b'"'), ..] => self.until(&rest[1..], char::from(*quote))?,
            [b'%', b'{', ..] if let Some(len) = variables::braced_len(rest) => {
                self.rest = &rest[len..];
                &rest[..len]
            }
            [b'$', b'0'..=b'9', ..] => {
                self.rest = &rest[2..];
                &rest[..2]
            }
            _ if name.parse::<i64>().is_ok() && self.take(name) => name,
            _ => {
                self.take(name);
                self.expect("(")?;
                let argument = self.nested(Self::word)?;
                self.expect(")")?;
                return variables::function(name, argument, self.compiler);
            }
        };
        variables::expression_text(text, self.compiler)
    }
}
