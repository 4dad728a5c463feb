//! Headers that the operator adds to answers.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Invalid;

const MAX_BYTES: usize = 8 << 10;
/// These frame the response or say where it leads, so only hopd may write them.
const REFUSED: &str = "connection content-encoding content-length date keep-alive location proxy-connection te trailer transfer-encoding upgrade";

/// A header that tells browsers or CDNs how long to keep an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CachingHeader {
    /// `Cache-Control`, or one like it that is meant for CDNs, such as `CDN-Cache-Control`.
    Directives,
    /// One with a syntax of its own.
    Other,
}

impl CachingHeader {
    pub fn named(name: &[u8]) -> Option<Self> {
        let ends_with = |end: &str| {
            name[name.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
        };
        if [HeaderSet::CACHE_CONTROL, "surrogate-control"].into_iter().any(ends_with) {
            return Some(Self::Directives);
        }
        let others = ["expires", "x-accel-expires", "edge-control"];
        others.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes())).then_some(Self::Other)
    }
}

/// Checked headers, rendered once as `Name: value` lines that each end in CRLF.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct HeaderSet {
    lines: String,
    /// `Strict-Transport-Security` comes first, and the other lines start here.
    hsts_len: usize,
    sets_caching: bool,
}

impl HeaderSet {
    pub const HSTS: &str = "strict-transport-security";
    pub const CACHE_CONTROL: &str = "cache-control";
    pub const NONE: Self = Self { lines: String::new(), hsts_len: 0, sets_caching: false };

    pub fn new<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, Invalid> {
        let mut fields =
            Vec::from_iter(fields.into_iter().map(|(name, value)| (name.trim(), value.trim())));
        for &(name, value) in &fields {
            let known = http::HeaderName::try_from(name)
                .map_err(|_| Invalid::new(name, "is not a header's name"))?;
            if REFUSED.split(' ').any(|it| it == known) {
                return Err(Invalid::new(name, "is a header that only hopd may set"));
            }
            if !value.bytes().all(is_in_line) {
                return Err(Invalid::new(name, "has a value that is not printable ASCII"));
            }
        }
        let set = Self::render(&mut fields);
        if set.lines.len() > MAX_BYTES {
            return Err(Invalid("are longer than 8 KiB together".into()));
        }
        Ok(set)
    }

    fn render(fields: &mut [(&str, &str)]) -> Self {
        fields.sort_by_key(|(name, _)| {
            (!name.eq_ignore_ascii_case(Self::HSTS), name.to_ascii_lowercase())
        });
        let mut set = Self::NONE;
        for (name, value) in fields {
            set.lines.extend([name, ": ", value, "\r\n"]);
            set.sets_caching |= CachingHeader::named(name.as_bytes()).is_some();
            if name.eq_ignore_ascii_case(Self::HSTS) {
                set.hsts_len = set.lines.len();
            }
        }
        set
    }

    /// Reads a JSON object, or a `Name: value` on each line.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        if text.trim_start().starts_with('{') {
            let object: Value = serde_json::from_str(text)
                .map_err(|error| Invalid(format!("is not JSON: {error}")))?;
            return object.try_into();
        }
        let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
        let fields = lines.map(|line| {
            line.split_once(':').ok_or_else(|| Invalid::new(line, "is not Name: value"))
        });
        Self::new(fields.collect::<Result<Vec<_>, _>>()?)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lines.lines().filter_map(|line| line.split_once(": "))
    }

    /// A `Name: value` on each line, as [`parse`](Self::parse) reads it.
    pub fn to_text(&self) -> String {
        Vec::from_iter(self.lines.lines()).join("\n")
    }

    /// Adds those of the `general` headers that this set does not name.
    pub fn or(&self, general: &Self) -> Self {
        let is_new =
            |(name, _): &(&str, _)| self.fields().all(|(own, _)| !own.eq_ignore_ascii_case(name));
        Self::render(&mut Vec::from_iter(self.fields().chain(general.fields().filter(is_new))))
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn sets_caching(&self) -> bool {
        self.sets_caching
    }

    /// RFC 6797, 7.2 forbids `Strict-Transport-Security` over plain HTTP.
    pub fn lines(&self, is_secure: bool) -> &[u8] {
        &self.lines.as_bytes()[if is_secure { 0 } else { self.hsts_len }..]
    }

    /// Whether stored bytes, which were a set's lines when written, are still safe to send.
    pub fn is_sound(lines: &[u8]) -> bool {
        lines.split_inclusive(|&byte| byte == b'\n').all(|line| {
            line.strip_suffix(b"\r\n")
                .is_some_and(|it| it.contains(&b':') && it.iter().copied().all(is_in_line))
        })
    }
}

fn is_in_line(byte: u8) -> bool {
    byte.is_ascii_graphic() || byte == b' '
}

/// From an object whose values are text, or lists of text for a header that is repeated.
impl TryFrom<Value> for HeaderSet {
    type Error = Invalid;

    fn try_from(value: Value) -> Result<Self, Invalid> {
        let expected =
            || Invalid(r#"must be an object of text, such as {"X-Robots-Tag": "noindex"}"#.into());
        let object = match &value {
            Value::Null => return Ok(Self::NONE),
            Value::String(text) => return Self::parse(text),
            other => other.as_object().ok_or_else(expected)?,
        };
        let fields = object.iter().flat_map(|(name, values)| {
            let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
            values.iter().map(|value| Some((name.as_str(), value.as_str()?)))
        });
        Self::new(fields.collect::<Option<Vec<_>>>().ok_or_else(expected)?)
    }
}

impl From<HeaderSet> for Value {
    fn from(set: HeaderSet) -> Self {
        let mut object = Map::new();
        for (name, value) in set.fields() {
            match object.entry(name).or_insert(Value::Null) {
                first @ Value::Null => *first = value.into(),
                Value::Array(all) => all.push(value.into()),
                one => *one = Value::Array(vec![one.take(), value.into()]),
            }
        }
        object.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_of_writing_them_gives_the_same_set() {
        let object = json!({"X-A": ["1", "2: b"], "Strict-Transport-Security": "max-age=9"});
        let set = HeaderSet::try_from(object.clone()).unwrap();
        assert_eq!(set.lines(false), b"X-A: 1\r\nX-A: 2: b\r\n");
        assert_eq!(
            HeaderSet::parse("X-A:1\r\n\n Strict-Transport-Security : max-age=9\rX-A: 2: b"),
            Ok(set.clone())
        );
        assert_eq!(HeaderSet::parse(&object.to_string()), Ok(set.clone()));
        assert_eq!(Value::from(set), object);
    }

    #[test]
    fn nothing_can_change_the_framing() {
        for value in [
            json!({"X": "a\r\nY: b"}),
            json!({"X\n Y": "a"}),
            json!({"CONTENT-length": "1"}),
            json!({"Location": "/"}),
            json!({"": "a"}),
            json!({"X": 1}),
            json!("X"),
        ] {
            assert!(HeaderSet::try_from(value.clone()).is_err(), "{value}");
        }
    }
}
