//! Fills in a rule's templates from the request, the matched groups, variables and maps.

use std::{
    io::{Cursor, Write},
    mem,
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use jiff::tz::TimeZone;

use super::{Answered, Machine, Step};
use crate::{
    http::Headers,
    link::template::{Call, Encoding, Function, Name, Piece, Template, Text},
    link::{Scheme, cookies, query},
    rewrite::{Map, Rules},
};

/// A map may read another map, up to this depth.
const MAX_MAP_DEPTH: usize = 16;

static LOCAL_ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

impl<'r, 'a> Machine<'r, 'a> {
    pub fn render(&mut self, template: &Template) -> Step<Text> {
        self.render_encoding_groups(template, None)
    }

    /// Refuses a redirect whose target would be made from a value that hopd can only guess.
    pub fn render_target(
        &mut self,
        template: &Template,
        encoding: Option<Encoding>,
        has_status: bool,
    ) -> Step<Text> {
        let doubts = self.doubts;
        let target = self.render_encoding_groups(template, encoding)?;
        let is_url =
            || target.bytes.starts_with(b"http://") || target.bytes.starts_with(b"https://");
        self.is_path_guessed |= self.doubts != doubts;
        if !(self.is_path_guessed && (has_status || is_url())) {
            return Ok(target);
        }
        self.memory.recycle(target);
        Err(self.refuse_guess())
    }

    pub fn refuse_guess(&mut self) -> Answered {
        self.is_refused = true;
        self.refuse("its target needs a value that hopd does not have")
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
                .spend(2)
                .and_then(|()| self.write(piece, encoding, &mut out))
                .and_then(|()| self.spend((out.len() - start) / 4))
            {
                self.memory.recycle(out);
                return Err(answered);
            }
        }
        Ok(out)
    }

    fn write(&mut self, piece: &Piece, encoding: Option<Encoding>, out: &mut Text) -> Step {
        let (visit, memory) = (self.visit, &mut *self.memory);
        match piece {
            Piece::Text(text) => out.push_own(&**text),
            Piece::Group(bank, number) => {
                self.doubts += u32::from(self.has_doubtful_groups[*bank as usize]);
                let (text, spans) = &memory.groups[*bank as usize];
                let span = spans.get(usize::from(*number)).cloned().unwrap_or_default();
                match encoding {
                    Some(encoding) => out.append_encoded(text, span, encoding),
                    None => out.append_part(text, span),
                }
            }
            Piece::Variable(name) => return self.write_variable(*name, out),
            Piece::Presence(name) => {
                let Some(value) = memory.variable(*name) else { return Ok(()) };
                self.doubts += u32::from(value.is_doubtful);
                self.host_mentions += u32::from(value.is_for_host);
                out.push_own(if value.is_set { "1" } else { "" })
            }
            Piece::Subject => out.append(&memory.subject),
            Piece::Path => out.append(&memory.path),
            Piece::Filename => out.append(&memory.apache.target),
            Piece::FileOnDisk => {
                let (root, mount) = self.tree.map_or(("", 0), |it| (&it.root, it.mount.len()));
                let file = &memory.apache.file;
                out.push_own(root).append_part(file, mount.min(file.len())..file.len())
            }
            Piece::LastSegment if !self.tree.is_some_and(|it| it.is_on_disk) => {
                let file = &memory.apache.file;
                let start = memchr::memrchr(b'/', &file.bytes).map_or(0, |at| at + 1);
                out.append_part(file, start..file.len())
            }
            Piece::Basename | Piece::LastSegment => {
                out.append_part(&memory.apache.file, memory.apache.basename.clone())
            }
            Piece::Query => out.append(&memory.query),
            Piece::QueryMark => out.push_own(if memory.query.is_empty() { "" } else { "?" }),
            Piece::Parameter(name) => {
                let text = &memory.query.bytes;
                let steps = memory.parameters.read(text, |text| {
                    query::pieces(text).filter_map(|it| Some((it.name, it.value?)))
                });
                out.append_part(&memory.query, memory.parameters.get(text, name));
                return self.spend(steps + 4);
            }
            Piece::RequestTarget => out
                .push(visit.path, true)
                .push(&b"?"[..visit.query.len().min(1)], true)
                .push(visit.query, true),
            Piece::Host => out.push_own(self.host),
            Piece::Authority => out.push_own(visit.authority),
            Piece::ServerName if self.server_name.is_empty() && self.tree.is_some() => {
                out.push_own(self.host)
            }
            Piece::ServerName => out.push_own(self.server_name),
            // A proxy names the scheme in a header, and either scheme is safe.
            Piece::Header(name) => {
                let value = self.header(name)?;
                out.push(value, !matches!(value, b"http" | b"https"))
            }
            Piece::Address => {
                self.is_personal = true;
                let mut text = Cursor::new([0; 48]);
                _ = write!(text, "{}", self.address());
                out.push_own(&text.get_ref()[..text.position() as usize])
            }
            Piece::Cookie(name) => {
                let text = self.header("Cookie")?;
                let steps = self.memory.cookies.read(text, cookies);
                out.push(&text[self.memory.cookies.get(text, name)], true);
                return self.spend(steps + 4);
            }
            Piece::Method => out.push_own(visit.method.name()),
            Piece::ByScheme(texts) => {
                out.push_own(texts[usize::from(visit.scheme == Scheme::Https)])
            }
            Piece::Time(format) => {
                self.is_personal = true;
                let time = LOCAL_ZONE.to_datetime(visit.now.timestamp());
                out.push_own(time.strftime(format).to_string())
            }
            Piece::Call(call) => return self.write_call(call, encoding, out),
            Piece::Doubt => {
                self.doubts += 1;
                out
            }
            Piece::Unknown | Piece::Below(_) => {
                self.is_refused = true;
                return Err(self.refuse("it needs a variable that hopd does not have"));
            }
        };
        Ok(())
    }

    /// `encoding` is for the groups in its argument.
    fn write_call(&mut self, call: &Call, encoding: Option<Encoding>, out: &mut Text) -> Step {
        let argument = self.render_encoding_groups(&call.argument, encoding)?;
        let start = out.len();
        match (call.function, self.rules) {
            (Function::ToLower, _) => out.append(&argument).bytes[start..].make_ascii_lowercase(),
            (Function::ToUpper, _) => out.append(&argument).bytes[start..].make_ascii_uppercase(),
            (Function::Escape, _) => {
                out.append_encoded(&argument, 0..argument.len(), Encoding::APACHE_PATH);
            }
            (Function::Unescape, _) => _ = out.append_decoded(&argument),
            (Function::Table(at), Rules::Apache(servers))
                if let Some(found) = servers.tables[at].get(&argument.bytes) =>
            {
                self.note_use(found.part, found.line);
                out.push_own(found.value.fixed().unwrap_or_default());
            }
            (Function::Table(_), _) => {
                let default = self.render_encoding_groups(&call.default, encoding)?;
                out.append(&default);
                self.memory.recycle(default);
            }
        }
        self.memory.recycle(argument);
        Ok(())
    }

    fn header(&mut self, name: &str) -> Step<&'a [u8]> {
        let visit = self.visit;
        let lines = visit.visitor.header_lines();
        let mut steps = 4 + self.memory.headers.read(lines, |it| Headers(it).iter());
        if let Some(added) = visit.added {
            added.vary_by(name);
            steps += added.vary().len() / 4;
        }
        self.spend(steps)?;
        Ok(&lines[self.memory.headers.get(lines, name)])
    }

    fn write_variable(&mut self, name: Name, out: &mut Text) -> Step {
        self.spend(4)?;
        if let Rules::Nginx(servers) = self.rules
            && self.memory.variable(name).is_none()
            && let Some(map) = servers.maps.get(&name)
        {
            self.read_map(name, map)?;
        }
        if let Some(value) = self.memory.variable(name) {
            out.append(&value.text);
            self.doubts += u32::from(value.is_doubtful);
            self.host_mentions += u32::from(value.is_for_host);
        }
        Ok(())
    }

    /// Sets the map's variable.
    fn read_map(&mut self, name: Name, map: &'r Map) -> Step {
        self.map_depth += 1;
        if self.map_depth > MAX_MAP_DEPTH {
            return Err(self.refuse("its maps depend on each other"));
        }
        let (doubts, mentions) = (self.doubts, self.host_mentions);
        let (mut key, mut folded) = (self.render(&map.key)?, self.memory.text());
        folded.append(&key).bytes.make_ascii_lowercase();
        let mut value = match &map.networks {
            Some(networks) => networks.get(address_in(&key.bytes)),
            None => map.values.get(&folded.bytes).map(|found| {
                self.note_use(found.part, found.line);
                &found.value
            }),
        };
        self.memory.recycle(folded);
        let is_key_doubtful = self.doubts != doubts;
        let is_by_host = self.needs_host_named && map.key.has_host();
        let mut names_host = is_by_host && value.is_some();
        if value.is_none() {
            mem::swap(&mut key, &mut self.memory.subject);
            let matched = if self.memory.subject.is_empty() {
                None
            } else {
                self.run_to_stop(&map.expressions)?
            };
            mem::swap(&mut key, &mut self.memory.subject);
            value = matched.is_none().then_some(&map.default);
            names_host = is_by_host
                && matched.is_some_and(|(at, _)| {
                    map.expressions.rules[at].tests.iter().any(|it| self.spells_host(&it.check))
                });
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
            self.memory.set(name, value, false);
        }
        if names_host || self.host_mentions != mentions {
            self.memory.variable_mut(name).is_for_host = true;
        }
        if is_key_doubtful {
            self.spend(map.expressions.rules.len())?;
            for test in map.expressions.rules.iter().flat_map(|it| &it.tests) {
                self.doubt_groups(test);
            }
        }
        if self.doubts != doubts {
            self.memory.doubt(name);
        }
        self.memory.recycle(key);
        self.map_depth -= 1;
        Ok(())
    }
}

/// nginx takes a key that is not an address for 255.255.255.255.
fn address_in(key: &[u8]) -> IpAddr {
    let address = str::from_utf8(key).ok().and_then(|it| it.parse::<IpAddr>().ok());
    address.map_or(Ipv4Addr::BROADCAST.into(), |it| it.to_canonical())
}
