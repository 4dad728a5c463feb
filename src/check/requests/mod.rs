//! Reads the requests in an access log, a click log, a sitemap or a list of URLs, one at a time.

mod named;
mod quoted;
mod sitemap;

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, de::IgnoredAny};

use self::named::Columns;
use crate::link::Scheme;

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 4 << 20;

/// A request, as far as its line tells. Each field is empty if the line does not.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Logged<'a> {
    #[serde(borrow)]
    pub method: Cow<'a, str>,
    #[serde(borrow)]
    pub scheme: Cow<'a, str>,
    #[serde(borrow)]
    pub host: Cow<'a, str>,
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    #[serde(borrow)]
    pub query: Cow<'a, str>,
    pub status: u16,
    /// The entry that answered, which only hopd's own logs name.
    #[serde(borrow)]
    pub source: Cow<'a, str>,
    /// One of these is in every JSON line that hopd writes, even if it has no path.
    #[serde(rename = "tier", alias = "visitor_hash")]
    own_key: Option<IgnoredAny>,
}

impl<'a> Logged<'a> {
    fn into_owned(self) -> Logged<'static> {
        let Self { method, scheme, host, path, query, status, source, own_key } = self;
        let [method, scheme, host, path, query, source] =
            [method, scheme, host, path, query, source].map(|it| it.into_owned().into());
        Logged { method, scheme, host, path, query, status, source, own_key }
    }

    fn edit_target(self, edit: fn(Cow<'a, str>) -> Cow<'a, str>) -> Self {
        Self { path: edit(self.path), query: edit(self.query), ..self }
    }
}

/// The lines that could not be read.
#[derive(Debug, Default)]
pub struct Unreadable {
    pub count: u64,
    pub first_line: Option<usize>,
    /// How many others could.
    pub readable: u64,
}

/// The input may be gzipped.
pub fn read(
    input: impl Read,
    mut each: impl FnMut(Logged) -> io::Result<()>,
) -> io::Result<Unreadable> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let input: Box<dyn Read> = match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        _ => Box::new(input),
    };
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(input);
    // The decoder may hand over just a few bytes at first.
    let (mut text, mut start) = (BufReader::with_capacity(BUFFER_BYTES, text), Vec::new());
    text.by_ref().take(256).read_to_end(&mut start)?;
    let whole = start.as_slice().chain(text);
    let mut readable = 0;
    let mut count = |logged: Logged| {
        readable += 1;
        each(logged)
    };
    // A line of syslog starts with a number in angle brackets.
    let unreadable = match start.trim_ascii_start() {
        [b'<', next, ..] if !next.is_ascii_digit() => sitemap::read(whole, &mut count)?,
        _ => read_lines(whole, &mut count)?,
    };
    Ok(Unreadable { readable, ..unreadable })
}

fn read_lines(
    mut text: impl BufRead,
    each: &mut dyn FnMut(Logged) -> io::Result<()>,
) -> io::Result<Unreadable> {
    let (mut unreadable, mut bytes, mut number) = (Unreadable::default(), Vec::new(), 0);
    let mut columns = Columns::default();
    while text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.len() == MAX_LINE_BYTES {
            return Err(io::Error::other(format!(
                "line {} is longer than the limit of 4 MiB",
                number + 1
            )));
        }
        let lines =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Cow::from);
        for line in lines.trim_end().split('\r').map(str::trim) {
            number += 1;
            if let Some(new) = Columns::of(line) {
                columns = new;
                continue;
            }
            match columns.parse(line).or_else(|| parse(line)) {
                Some(logged) => each(logged)?,
                None if line.is_empty() || line.starts_with('#') => {}
                None => {
                    unreadable.count += 1;
                    unreadable.first_line.get_or_insert(number);
                }
            }
        }
        bytes.clear();
    }
    Ok(unreadable)
}

fn parse(line: &str) -> Option<Logged<'_>> {
    if line.starts_with('{') {
        return named::parse_json(line);
    }
    let url = line.trim_matches('"').split('\t').next()?;
    parse_url(url).or_else(|| quoted::parse(line)).or_else(|| named::parse_iis(line))
}

/// `METHOD TARGET PROTOCOL`. A request that its server could not read has no target.
fn parse_request_line(line: &str) -> Logged<'_> {
    let mut words = line.split(' ');
    let method = words.next().unwrap_or_default();
    let target = words.next().filter(|_| method != "-").and_then(parse_url);
    Logged { method: method.into(), ..target.unwrap_or_default() }
}

fn parse_url(url: &str) -> Option<Logged<'_>> {
    let (scheme, host, local) = match Scheme::split_url(url) {
        Some((scheme, host, local)) => (scheme.name(), host, local),
        None => ("", "", url.starts_with('/').then_some(url)?),
    };
    let local = local.split('#').next()?;
    let (path, query) = local.split_once('?').unwrap_or((local, ""));
    let [scheme, host, path, query] =
        [scheme, host, if path.is_empty() { "/" } else { path }, query].map(Cow::from);
    Some(Logged { scheme, host, path, query, ..Logged::default() })
}

#[cfg(test)]
mod tests;
