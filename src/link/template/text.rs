//! Text that remembers which of its bytes a visitor chose, and the ways of escaping it.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use crate::link::{NOT_IN_HEADER, forward};

/// What Apache percent-encodes in a path.
pub const NOT_IN_DECODED_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'$')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'+')
    .remove(b'!')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b',')
    .remove(b':')
    .remove(b';')
    .remove(b'@')
    .remove(b'&')
    .remove(b'=')
    .remove(b'/')
    .remove(b'~');

#[derive(Debug, Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    /// For each byte, whether it is the visitor's. The `Host` header is not counted as theirs, since
    /// a link cannot set it to anything but the host that the link leads to.
    pub(super) tainted: Vec<bool>,
}

impl Text {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) -> &mut Self {
        self.truncate(0)
    }

    pub fn truncate(&mut self, len: usize) -> &mut Self {
        self.bytes.truncate(len);
        self.tainted.truncate(len);
        self
    }

    pub fn is_tainted(&self, at: usize) -> bool {
        self.tainted[at]
    }

    pub fn taint(&mut self, at: usize) {
        self.tainted[at] = true;
    }

    pub fn trust(&mut self, part: Range<usize>) {
        self.tainted[part].fill(false);
    }

    pub fn push(&mut self, bytes: &[u8], is_tainted: bool) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self.tainted.resize(self.bytes.len(), is_tainted);
        self
    }

    pub fn push_own(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.push(bytes.as_ref(), false)
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.append_part(other, 0..other.len())
    }

    pub fn append_part(&mut self, other: &Self, part: Range<usize>) -> &mut Self {
        self.bytes.extend_from_slice(&other.bytes[part.clone()]);
        self.tainted.extend_from_slice(&other.tainted[part]);
        self
    }

    pub fn push_encoded(
        &mut self,
        bytes: &[u8],
        is_tainted: bool,
        encoding: Encoding,
    ) -> &mut Self {
        encoding.write(bytes, &mut self.bytes);
        self.tainted.resize(self.bytes.len(), is_tainted);
        self
    }

    pub fn append_decoded(&mut self, other: &Self) -> &mut Self {
        let mut at = 0;
        for run in other.tainted.chunk_by(|a, b| a == b) {
            self.bytes.extend(percent_decode(&other.bytes[at..at + run.len()]));
            self.tainted.resize(self.bytes.len(), run[0]);
            at += run.len();
        }
        self
    }

    pub fn append_encoded(
        &mut self,
        other: &Self,
        part: Range<usize>,
        encoding: Encoding,
    ) -> &mut Self {
        let mut at = part.start;
        for run in other.tainted[part].chunk_by(|a, b| a == b) {
            self.push_encoded(&other.bytes[at..at + run.len()], run[0], encoding);
            at += run.len();
        }
        self
    }
}

/// A way of percent-encoding. With either of its options, `set` must have `%`.
#[derive(Debug, Clone, Copy)]
pub struct Encoding {
    pub set: &'static AsciiSet,
    /// The digits of an escape are in lower case.
    pub is_lower_case: bool,
    /// A space becomes `+`.
    pub has_plus: bool,
}

impl Encoding {
    /// These two leave existing escapes as they are.
    pub const HEADER: Self = Self::of(NOT_IN_HEADER);
    pub const SENT_PATH: Self = Self::of(forward::NOT_IN_PATH);
    pub const APACHE_PATH: Self = Self { is_lower_case: true, ..Self::of(NOT_IN_DECODED_PATH) };

    pub const fn of(set: &'static AsciiSet) -> Self {
        Self { set, is_lower_case: false, has_plus: false }
    }

    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        // A run is either unchanged bytes or one escape.
        for run in percent_encode(bytes, self.set).map(str::as_bytes) {
            match run {
                b"%20" if self.has_plus => out.push(b'+'),
                [b'%', ..] if self.is_lower_case => {
                    out.extend(run.iter().map(u8::to_ascii_lowercase))
                }
                _ => out.extend_from_slice(run),
            }
        }
    }
}
