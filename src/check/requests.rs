//! Reads the requests in an access log, a click log, a sitemap or a list of URLs, one at a time.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Read},
    net::IpAddr,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use quick_xml::events::Event;
use serde::{Deserialize, de::IgnoredAny};

use crate::link::Scheme;

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: usize = 4 << 20;

/// A request, as far as its line tells. Each field is empty if the line does not.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Logged<'a> {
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

/// The lines that could not be read.
#[derive(Debug, Default)]
pub(super) struct Unreadable {
    pub count: u64,
    pub first_line: Option<usize>,
}

/// The input may be gzipped.
pub(super) fn read(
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
    if start.trim_ascii_start().starts_with(b"<") {
        read_sitemap(whole, &mut each)
    } else {
        read_lines(whole, &mut each)
    }
}

fn read_lines(
    mut text: impl BufRead,
    each: &mut dyn FnMut(Logged) -> io::Result<()>,
) -> io::Result<Unreadable> {
    let (mut unreadable, mut bytes, mut number) = (Unreadable::default(), Vec::new(), 0);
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
            match parse(line) {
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

fn read_sitemap(
    text: impl BufRead,
    each: &mut dyn FnMut(Logged) -> io::Result<()>,
) -> io::Result<Unreadable> {
    let mut reader = quick_xml::Reader::from_reader(text.take(0));
    let (mut unreadable, mut buffer, mut url) = (Unreadable::default(), Vec::new(), None::<String>);
    let mut is_complete = false;
    loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_LINE_BYTES as u64);
        match (reader.read_event_into(&mut buffer).map_err(io::Error::other)?, &mut url) {
            (Event::Eof, _) if reader.get_ref().limit() == 0 => {
                return Err(io::Error::other("an element is longer than the limit of 4 MiB"));
            }
            (Event::Eof, _) if !is_complete => {
                return Err(io::Error::other("it ends before its </urlset>"));
            }
            (Event::Eof, _) => return Ok(unreadable),
            (Event::End(tag), None) => is_complete = tag.local_name().as_ref() == "urlset",
            (Event::Start(tag), _) if tag.local_name().as_ref() == "sitemapindex" => {
                return Err(io::Error::other(
                    "it is an index of sitemaps: give the sitemaps that it lists",
                ));
            }
            (Event::Start(tag), _) if tag.name().as_ref() == "loc" => url = Some(String::new()),
            (Event::Text(text), Some(url)) => url.push_str(&text),
            (Event::CData(text), Some(url)) => url.push_str(&text),
            (Event::GeneralRef(name), Some(url)) => url.push_str(
                &quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(io::Error::other)?,
            ),
            (Event::End(_), url @ Some(_)) => {
                match url.take().as_deref().map(str::trim).and_then(parse_url) {
                    Some(logged) => each(logged)?,
                    None => unreadable.count += 1,
                }
            }
            _ => {}
        }
    }
}

fn parse(line: &str) -> Option<Logged<'_>> {
    if line.starts_with('{') {
        return serde_json::from_str(line)
            .ok()
            .filter(|it: &Logged| !it.path.is_empty() || it.own_key.is_some());
    }
    parse_url(line.trim_matches('"').split('\t').next()?).or_else(|| parse_combined(line))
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

/// `[HOST:PORT] ADDRESS - USER [TIME] "METHOD TARGET PROTOCOL" STATUS …`
fn parse_combined(line: &str) -> Option<Logged<'_>> {
    let (front, rest) = line.split_once('[')?;
    let rest = rest.split_once('"')?.1;
    let end = memchr::memchr_iter(b'"', rest.as_bytes())
        .find(|&at| !rest[..at].ends_with('\\') || rest[..at].ends_with(r"\\"))?;
    let (mut words, after) = (rest[..end].split(' '), &rest[end + 1..]);
    let (method, status) = (words.next()?, after.get(1..4)?.parse().ok()?);
    // A request that its server could not read has no target.
    let mut logged = words.next().and_then(parse_url).unwrap_or_default();
    [logged.path, logged.query] = [logged.path, logged.query].map(unescape);
    // hopd's own lines go on after the user agent.
    let own = memchr::memchr_iter(b'"', after.as_bytes())
        .nth(3)
        .and_then(|at| after[at..].strip_prefix("\" scheme="));
    if let Some((scheme, rest)) = own.and_then(|it| it.split_once(" host=\"")) {
        (logged.scheme, logged.host) = (scheme.into(), rest.split('"').next()?.into());
    } else if front.split_ascii_whitespace().count() == 4
        && let Some(first) = front.split(' ').next()
        && first.trim_end_matches(',').parse::<IpAddr>().is_err()
    {
        logged.host = first.into();
    }
    Some(Logged { method: method.into(), status, ..logged })
}

/// Undoes the escapes that nginx and Apache write, such as `\x22` and `\"`.
fn unescape(text: Cow<str>) -> Cow<str> {
    if !text.contains('\\') {
        return text;
    }
    text.replace(r"\\", "%5C").replace(r#"\""#, "%22").replace(r"\x", "%").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_line_gives_its_request() {
        let time = "[01/Jan/2030:00:00:00 +0000]";
        for (line, expected) in [
            (format!(r#"::1 - ann {time} "GET /a\x22?b=\" HTTP/1.1" 301 0 "-" "x" "10.0.0.1""#), "GET   /a%22 b=%22 301"),
            (format!(r#"192.0.2.1, ::1 - - {time} "GET /a HTTP/1.0" 404 0"#), "GET   /a  404"),
            (format!(r#"h.example:80 ::1 - - {time} "HEAD /a HTTP/1.0" 404 0"#), "HEAD  h.example:80 /a  404"),
            (format!(r#"0.0.0.0 - - {time} "GET /a HTTP/2.0" 302 0 "-" "-" scheme=http host="h" location="/""#), "GET http h /a  302"),
            (format!(r#"::1 - - {time} "\x16\x03" 400 0 "-" "-""#), r"\x16\x03     400"),
            (r#"{"method":"GET","host":"h","path":"/\u00e9","query":"a","status":302,"tier":"file"}"#.into(), "GET  h /é a 302"),
            ("HTTPS://h?a#b".into(), " https h / a 0"),
        ] {
            let Logged { method, scheme, host, path, query, status, .. } = parse(&line).unwrap();
            assert_eq!(format!("{method} {scheme} {host} {path} {query} {status}"), expected);
        }
        assert_eq!(["URL", "{}", "[error] \"x\""].map(parse), [None, None, None]);
    }
}
