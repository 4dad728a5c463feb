//! How large a field may be in a link that is written to the database, which tenants share.
//!
//! A limit applies only to a value as it is written. Files, and links that are stored already, are
//! served whatever their size.

use bytesize::ByteSize;
use serde_json::Value;

use crate::link::Invalid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// Every value of the field's type is small, as a time or a count is.
    Small,
    Text {
        bytes: usize,
    },
    Texts {
        items: usize,
        bytes_each: usize,
    },
    /// A list or an object, measured as JSON with no spaces.
    Json {
        bytes: usize,
    },
    /// A header that is repeated counts each time.
    Headers {
        lines: usize,
    },
}

impl Limit {
    /// `value` is in the field's JSON form.
    pub fn check(self, value: &Value) -> Result<(), Invalid> {
        let length = |text: &Value| text.as_str().map_or(0, str::len);
        let size = |bytes: usize| ByteSize(bytes as u64).to_string().replace(".0 ", " ");
        let why = match self {
            Self::Text { bytes } if length(value) > bytes => {
                format!("is longer than {}", size(bytes))
            }
            Self::Texts { items, .. } if listed(value).len() > items => {
                format!("can have {items} items at most")
            }
            Self::Texts { bytes_each, .. }
                if listed(value).iter().any(|it| length(it) > bytes_each) =>
            {
                format!("can have {bytes_each} bytes at most in each item")
            }
            Self::Json { bytes } if value.to_string().len() > bytes => {
                format!("can take {} of JSON at most", size(bytes))
            }
            Self::Headers { lines } if header_lines(value) > lines => {
                format!("can have {lines} lines at most")
            }
            _ => return Ok(()),
        };
        Err(Invalid(why))
    }

    /// Adds the limit to the field's JSON schema, which counts characters where hopd counts bytes.
    pub fn describe(self, schema: &mut Value) {
        match self {
            Self::Small | Self::Json { .. } => {}
            Self::Text { bytes } => schema["maxLength"] = bytes.into(),
            Self::Texts { items, bytes_each } => {
                schema["maxItems"] = items.into();
                schema["items"]["maxLength"] = bytes_each.into();
            }
            Self::Headers { lines } => schema["maxProperties"] = lines.into(),
        }
    }
}

fn listed(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn header_lines(headers: &Value) -> usize {
    headers.as_object().into_iter().flatten().map(|(_, values)| listed(values).len().max(1)).sum()
}
