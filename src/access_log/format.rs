//! Writes one line of the access log.
//!
//! A visitor's text is written in printable ASCII only, with no bare quote, so it can neither end
//! its field or line nor control a terminal.

use std::{io::Write, net::IpAddr};

use super::{Exchange, redact::without_signatures, settings::LineFormat};
use crate::{
    http::{Request, Response},
    link::{Method, Moment},
    metrics::Tier,
};

pub(super) struct Formatter {
    pub names_visitors: bool,
    /// The entry that answered, and its file and line.
    pub source: Vec<u8>,
    pub place: Option<(&'static str, u32)>,
    /// The last second that was logged, and its text.
    second: (i64, String),
    line: Line,
}

impl Formatter {
    pub fn new(format: LineFormat, names_visitors: bool) -> Self {
        let line = Line { format, bytes: Vec::new() };
        let second = (i64::MIN, String::new());
        Self { names_visitors, source: Vec::new(), place: None, second, line }
    }

    /// `client` is `None` unless visitors are named.
    pub fn line(&mut self, exchange: &Exchange, client: Option<IpAddr>) -> &[u8] {
        if self.second.0 != exchange.at.seconds() {
            let pattern = match self.line.format {
                LineFormat::Json => "%Y-%m-%dT%H:%M:%S",
                LineFormat::Combined => "%d/%b/%Y:%H:%M:%S +0000",
            };
            self.second =
                (exchange.at.seconds(), exchange.at.timestamp().strftime(pattern).to_string());
        }
        self.line.bytes.clear();
        match self.line.format {
            LineFormat::Json => self.json(exchange, client),
            LineFormat::Combined => self.combined(exchange, client),
        }
        &self.line.bytes
    }

    fn json(&mut self, exchange: &Exchange, client: Option<IpAddr>) {
        let Exchange { at: Moment(micros), scheme, request, response, tier } = *exchange;
        let line = &mut self.line;
        let milliseconds =
            [100_000, 10_000, 1000].map(|unit| b'0' + (micros / unit).rem_euclid(10) as u8);
        line.raw(r#"{"at":""#).raw(&self.second.1).raw(".").raw(milliseconds);
        if let Some(request) = request {
            line.raw(r#"Z","protocol":""#).raw(request.version.name());
            line.raw(r#"","method":""#).raw(request.method.name());
            line.raw(r#"","scheme":""#).raw(scheme.name());
            line.raw(r#"","host":""#).text(request.authority);
            line.raw(r#"","path":""#).url(request.path).raw(r#"","query":""#).url(request.query);
            line.raw(r#"","referrer":""#).url(request.referer);
        } else {
            line.raw("Z");
        }
        line.raw(r#"","status":"#).number(response.status());
        line.raw(r#","location":""#).url(location(response));
        line.raw(r#"","source":""#)
            .text(&self.source)
            .raw(r#"","tier":""#)
            .raw(Tier::ALL[tier as usize].1);
        if let Some(client) = client {
            _ = write!(line.bytes, r#"","client":"{client}","user_agent":""#);
            line.text(request.map_or(&[], |it| it.user_agent));
        }
        match self.place {
            Some((file, number)) => line
                .raw(r#"","file":""#)
                .text(file.as_bytes())
                .raw(r#"","line":"#)
                .number(number)
                .raw("}\n"),
            None => line.raw("\"}\n"),
        };
    }

    /// The standard fields are followed by those that the format lacks, which its readers ignore.
    fn combined(&mut self, exchange: &Exchange, client: Option<IpAddr>) {
        let (Exchange { scheme, request, response, tier, .. }, line) = (*exchange, &mut self.line);
        match client {
            Some(client) => _ = write!(line.bytes, "{client}"),
            // Readers need an address here.
            None => _ = line.raw("0.0.0.0"),
        }
        line.raw(" - - [").raw(&self.second.1).raw("] \"");
        match request {
            Some(Request { method, path, query, version, .. }) => {
                line.raw(method.name()).raw(" ").url(if path.is_empty() { b"*" } else { path });
                line.raw(if query.is_empty() { "" } else { "?" })
                    .url(query)
                    .raw(" ")
                    .raw(version.name())
            }
            None => line.raw("-"),
        };
        let body_len = match response {
            Response::Content { body, .. }
                if request.is_none_or(|it| it.method != Method::Head) =>
            {
                body.len()
            }
            _ => 0,
        };
        line.raw("\" ").number(response.status()).raw(" ").number(body_len);
        let or_dash = |text| Option::filter(text, |it: &&[u8]| !it.is_empty()).unwrap_or(b"-");
        line.raw(" \"").url(or_dash(request.map(|it| it.referer)));
        line.raw("\" \"").text(or_dash(client.and(request).map(|it| it.user_agent)));
        line.raw("\" scheme=").raw(scheme.name()).raw(" host=\"");
        line.text(request.map_or(&[], |it| it.authority))
            .raw("\" location=\"")
            .url(location(response));
        line.raw("\" source=\"")
            .text(&self.source)
            .raw("\" tier=")
            .raw(Tier::ALL[tier as usize].1)
            .raw("\n");
    }
}

fn location(response: Response<'_>) -> &[u8] {
    match response {
        Response::Redirect { location, .. } => location,
        Response::Content { status: 300..400, headers, .. } => {
            headers.get("location").unwrap_or_default()
        }
        Response::Content { .. } => &[],
    }
}

struct Line {
    format: LineFormat,
    bytes: Vec<u8>,
}

impl Line {
    #[inline(always)]
    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.bytes.extend_from_slice(text.as_ref());
        self
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    fn url(&mut self, url: &[u8]) -> &mut Self {
        without_signatures(url, |part| _ = self.text(part));
        self
    }

    fn text(&mut self, text: &[u8]) -> &mut Self {
        // With no early exit, the compiler checks many bytes at once.
        if text.iter().fold(true, |all, &byte| all & is_plain(byte)) {
            self.raw(text)
        } else {
            self.escaped(text)
        }
    }

    /// In JSON, a byte that is not UTF-8 is percent-encoded, which keeps a URL's meaning.
    #[cold]
    fn escaped(&mut self, text: &[u8]) -> &mut Self {
        let out = &mut self.bytes;
        if self.format == LineFormat::Combined {
            for &byte in text {
                if is_plain(byte) { out.push(byte) } else { _ = write!(out, "\\x{byte:02X}") }
            }
            return self;
        }
        for chunk in text.utf8_chunks() {
            for unit in chunk.valid().encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte) if is_plain(byte) => out.push(byte),
                    _ => _ = write!(out, "\\u{unit:04x}"),
                }
            }
            chunk.invalid().iter().for_each(|byte| _ = write!(out, "%{byte:02X}"));
        }
        self
    }
}

#[inline(always)]
fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}
