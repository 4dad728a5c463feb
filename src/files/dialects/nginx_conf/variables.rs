//! nginx's variables: its own, and those that `set`, `map` and named groups define.

use std::{collections::HashSet, rc::Rc};

use hashbrown::HashMap;
use ipnet::Ipv4Subnets;

use super::{Config, includes::SharedId, referers, syntax::Directive};
use crate::{
    files::dialects::{
        names::{split_nginx_variable, unknown_variable},
        rules,
    },
    link::Invalid,
    link::template::{Bank, Name, Piece, Template},
    rewrite::{Action, Block, Map, MapValue, Names, Networks, Rule, Stop},
    values,
};

impl Config<'_, '_> {
    /// A variable may be read before the line that defines it.
    pub fn find_variables(&mut self, directives: &[Directive], seen: &mut HashSet<SharedId>) {
        for directive in directives {
            let defined = match directive.name() {
                "set" => directive.words.get(1),
                "map" | "geo" => directive.words.last(),
                _ => None,
            };
            let names = directive.group_names().chain(defined.and_then(|it| it.strip_prefix('$')));
            self.defined.extend(names.map(str::to_ascii_lowercase));
            self.find_variables(directive.children(), seen);
            if let Some(shared) = directive.shared.as_ref().filter(|it| seen.insert(Rc::as_ptr(it)))
            {
                self.find_variables(&shared.directives, seen);
            }
        }
    }

    pub fn template(&mut self, text: &str) -> Result<Template, Invalid> {
        let mut pieces = text.split('$');
        let mut template = Template::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = split_nginx_variable(piece);
            template.0.extend(self.variable(&name.to_ascii_lowercase())?);
            template.push_text(rest);
        }
        Ok(template)
    }

    /// The subject of an `if`, whose name goes on to the end of the word, as in `$arg_go-get`.
    pub fn lone_variable(&mut self, text: &str) -> Result<Template, Invalid> {
        match text.strip_prefix('$').filter(|it| !it.contains(['$', '{'])) {
            Some(name) => self.variable(&name.to_ascii_lowercase()).map(Template),
            None => self.template(text),
        }
    }

    fn variable(&mut self, name: &str) -> Result<Vec<Piece>, Invalid> {
        Ok(vec![match name {
            "request" => return Ok(Piece::request_line()),
            "args" | "query_string" => Piece::Query,
            _ if self.defined.contains(name) || name == referers::VARIABLE => {
                Piece::Variable(self.compiler.name(name))
            }
            "uri" | "document_uri" => Piece::Path,
            "request_uri" => Piece::RequestTarget,
            "is_args" => Piece::QueryMark,
            "host" => Piece::Host,
            "server_name" => Piece::ServerName,
            "scheme" => Piece::SCHEME,
            "server_port" => Piece::PORT,
            "https" => Piece::ByScheme(&["", "on"]),
            "remote_addr" => Piece::Address,
            "request_method" => Piece::Method,
            "content_type" | "content_length" => header(name),
            _ if let Some(rest) = name.strip_prefix("arg_") => Piece::Parameter(rest.into()),
            _ if let Some(rest) = name.strip_prefix("http_") => header(rest),
            _ if let Some(rest) = name.strip_prefix("cookie_") => Piece::Cookie(rest.into()),
            _ if let Ok(group @ 1..=9) = name.parse() => Piece::Group(Bank::Rule, group),
            _ => return Err(unknown_variable(&format!("${name}"))),
        }])
    }

    /// If the value cannot be known, neither can the variable, and whatever reads it is reported.
    pub fn set(&mut self, variable: &str, value: &str) -> Result<Action, Invalid> {
        let name = variable
            .strip_prefix('$')
            .ok_or_else(|| Invalid::new(variable, "is not a variable"))?
            .to_ascii_lowercase();
        let Ok(value) = self.template(value) else {
            self.defined.remove(&name);
            return Ok(rules::set_unknown(self.compiler.name(&name)));
        };
        let action = if name == "args" {
            Action::SetQuery(value)
        } else {
            Action::Set(self.compiler.name(&name), value)
        };
        self.defined.insert(name);
        Ok(action)
    }

    /// A `map` or `geo` whose key hopd does not have gives every request its default, as a guess.
    pub fn map(&mut self, directive: &Directive) -> Option<(Name, Map)> {
        let Some(variable) = directive.words.last().and_then(|it| it.strip_prefix('$')) else {
            self.error(directive, "write it as map KEY $VARIABLE { … }");
            return None;
        };
        let (name, mut map, mut expressions) =
            (self.compiler.name(variable), Map::default(), Vec::new());
        let key = match directive.arguments()[..] {
            [key, _] if directive.name() == "map" => self.template(key),
            [ref key @ .., _] if directive.name() == "geo" => self
                .networks(directive)
                .map(|it| map.networks = Some(it))
                .and_then(|()| self.template(key.first().unwrap_or(&"$remote_addr"))),
            _ => Err(Invalid("it lacks its key".into())),
        };
        let has_key = key.is_ok();
        map.key = key.unwrap_or_else(|why| {
            map.networks = None;
            let outcome =
                "always has its default, and a restriction that reads it applies to every visitor";
            self.warn(directive, format!("${variable} {outcome}: {why}"));
            Piece::Doubt.into()
        });
        let has_hostnames = directive.children().iter().any(|it| it.words == ["hostnames"]);
        for entry in directive.children() {
            let [key, value] = &entry.words[..] else {
                if entry.words.len() > 2 {
                    self.error(entry, "an entry is a key, a value and a ;");
                }
                continue;
            };
            if (!has_key || map.networks.is_some()) && key != "default" {
                continue;
            }
            let value = self.template(value).unwrap_or_else(|why| {
                self.warn(entry, format!("the requests that need this value get 404: {why}"));
                Piece::Unknown.into()
            });
            if key == "default" {
                map.default = value;
            } else if let Some(text) = key.strip_prefix('~') {
                let (test, doubt) = self.compiler.matches(
                    Piece::Subject,
                    text.strip_prefix('*').unwrap_or(text),
                    text.starts_with('*'),
                );
                let actions = vec![Action::Set(name, value), Action::Stop(Stop::Last)];
                let mut rule = Rule {
                    place: self.place(entry, &format!("${variable}"), key),
                    tests: vec![test],
                    actions,
                };
                if let Some(why) = doubt {
                    self.warn(entry, rules::disarm(&mut rule, true, &why));
                }
                expressions.push(rule);
            } else {
                let key = key.strip_prefix('\\').unwrap_or(key);
                let insert = if has_hostnames { Names::insert } else { Names::insert_exact };
                let value = MapValue { value, part: entry.part, line: entry.line as u32 };
                if !insert(&mut map.values, key, value) {
                    self.error(entry, Invalid::new(key, "is in the map twice; nginx ignores case"));
                }
            }
        }
        Some((name, Map { expressions: Block::new(expressions), ..map }))
    }

    fn networks(&self, geo: &Directive) -> Result<Networks<Template>, Invalid> {
        let mut values = HashMap::new();
        for entry in geo.children() {
            let unread = || Invalid::new(&entry.words.join(" "), "is not an entry that hopd reads");
            let network =
                |text: &str| values::network(text).map(|it| it.trunc()).map_err(|_| unread());
            match &entry.words[..] {
                // hopd has its own setting for the proxies that it trusts.
                [key, _] if key == "default" || key == "proxy" => {}
                [word] if word == "ranges" || word == "proxy_recursive" => {}
                [key, value] if let Some((first, last)) = key.split_once('-') => {
                    let (first, last) =
                        first.parse().ok().zip(last.parse().ok()).ok_or_else(unread)?;
                    let subnets = Ipv4Subnets::new(first, last, 0);
                    values.extend(subnets.map(|it| (it.into(), value.as_str().into())));
                }
                [key, deleted] if key == "delete" => _ = values.remove(&network(deleted)?),
                [key, value] => _ = values.insert(network(key)?, value.as_str().into()),
                _ => return Err(unread()),
            }
        }
        Ok(Networks::new(values))
    }
}

/// A variable's name has `_` where the header's has `-`.
fn header(name: &str) -> Piece {
    Piece::header(&name.replace('_', "-"))
}
