//! Fills in a rule's templates from the request, the matched groups, variables and maps.

use std::{
    io::{Cursor, Write},
    mem,
    ops::Range,
};

use super::{Machine, Step};
use crate::{
    link::{Scheme, cookie, query},
    rewrite::{
        Map, Name, Piece, Rules, Template,
        text::{Encoding, Text},
    },
};

/// A map may read another map, up to this depth.
const MAX_MAP_DEPTH: usize = 16;

impl<'r> Machine<'r, '_> {
    pub fn render(&mut self, template: &Template) -> Step<Text> {
        self.render_encoding_groups(template, None)
    }

    pub fn render_encoding_groups(
        &mut self,
        template: &Template,
        encoding: Option<Encoding>,
    ) -> Step<Text> {
        let mut out = self.memory.text();
        for piece in &template.0 {
            let start = out.len();
            if let Err(answered) = self
                .write(piece, encoding, &mut out)
                .and_then(|()| self.spend(2 + (out.len() - start) / 4))
            {
                self.memory.recycle(out);
                return Err(answered);
            }
        }
        Ok(out)
    }

    fn write(&mut self, piece: &Piece, encoding: Option<Encoding>, out: &mut Text) -> Step {
        let (visit, memory) = (self.visit, &*self.memory);
        let header = |name| {
            visit.added.inspect(|it| it.vary_by(name));
            visit.visitor.header(name)
        };
        match piece {
            Piece::Text(text) => out.push_own(&**text),
            Piece::Group(bank, number) => {
                let (text, spans) = &memory.groups[*bank as usize];
                let span = spans.get(usize::from(*number)).cloned().unwrap_or_default();
                match encoding {
                    Some(encoding) => out.append_encoded(text, span, encoding),
                    None => out.append_part(text, span),
                }
            }
            Piece::Variable(name) => return self.write_variable(*name, out),
            Piece::Subject => out.append(&memory.subject),
            Piece::Path => out.append(&memory.path),
            Piece::Filename => out.append(&memory.apache.target),
            Piece::Query => out.append(&memory.query),
            Piece::QueryMark => out.push_own(if memory.query.is_empty() { "" } else { "?" }),
            Piece::Parameter(name) => {
                out.append_part(&memory.query, value_of(&memory.query.bytes, name));
                return self.spend(memory.query.len() / 4);
            }
            Piece::RequestTarget => out
                .push(visit.path, true)
                .push(&b"?"[..visit.query.len().min(1)], true)
                .push(visit.query, true),
            Piece::Host => out.push_own(self.host),
            Piece::Authority => out.push_own(visit.authority),
            Piece::ServerName => out.push_own(self.server_name),
            // A proxy names the scheme in a header, and either scheme is safe.
            Piece::Header(name) => {
                let value = header(name);
                out.push(value, !matches!(value, b"http" | b"https"))
            }
            Piece::Address => {
                self.is_personal = true;
                let mut text = Cursor::new([0; 48]);
                _ = write!(text, "{}", visit.visitor.client_address());
                out.push_own(&text.get_ref()[..text.position() as usize])
            }
            Piece::Cookie(name) => {
                out.push(cookie(header("Cookie"), name.as_bytes()).unwrap_or_default(), true)
            }
            Piece::Method => out.push_own(visit.method.name()),
            Piece::ByScheme(texts) => {
                out.push_own(texts[usize::from(visit.scheme == Scheme::Https)])
            }
            Piece::Unknown => {
                return Err(self.refuse("it needs a variable that hopd does not have"));
            }
        };
        Ok(())
    }

    fn write_variable(&mut self, name: Name, out: &mut Text) -> Step {
        self.spend(self.memory.variables.len())?;
        if let Rules::Nginx(servers) = self.rules
            && self.memory.variables.iter().all(|it| it.0 != name)
            && let Some(map) = servers.maps.get(&name)
        {
            self.read_map(name, map)?;
        }
        self.memory.variables.iter().filter(|it| it.0 == name).for_each(|it| _ = out.append(&it.1));
        Ok(())
    }

    /// Sets the map's variable.
    fn read_map(&mut self, name: Name, map: &'r Map) -> Step {
        self.map_depth += 1;
        if self.map_depth > MAX_MAP_DEPTH {
            return Err(self.refuse("its maps depend on each other"));
        }
        let (mut key, mut folded) = (self.render(&map.key)?, self.memory.text());
        folded.append(&key).bytes.make_ascii_lowercase();
        let mut value = map.values.get(&folded.bytes);
        self.memory.recycle(folded);
        if value.is_none() {
            mem::swap(&mut key, &mut self.memory.subject);
            let has_matched =
                !self.memory.subject.is_empty() && self.run(&map.expressions)?.is_some();
            mem::swap(&mut key, &mut self.memory.subject);
            value = (!has_matched).then_some(&map.default);
        }
        if let Some(value) = value {
            let value = self.render(value)?;
            let [key, shown] = [&key, &value].map(|it| &it.bytes);
            self.trace(|_| {
                format!(
                    "  a map gives {:?} for {:?}",
                    String::from_utf8_lossy(shown),
                    String::from_utf8_lossy(key)
                )
            });
            self.memory.set(name, value);
        }
        self.memory.recycle(key);
        self.map_depth -= 1;
        Ok(())
    }
}

/// Where the first parameter of this name, in any case, has its value.
fn value_of(text: &[u8], name: &str) -> Range<usize> {
    let value = query::pieces(text)
        .filter(|it| it.name.eq_ignore_ascii_case(name.as_bytes()))
        .find_map(|it| it.value);
    value.map_or(0..0, |value| {
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        start..start + value.len()
    })
}
