//! Frames (RFC 9114, section 7), and the codes of errors.

use quinn_proto::{VarInt, coding::Codec};
use smallvec::SmallVec;

pub mod kind {
    pub const DATA: u64 = 0;
    pub const HEADERS: u64 = 1;
    pub const CANCEL_PUSH: u64 = 3;
    pub const SETTINGS: u64 = 4;
    pub const GOAWAY: u64 = 7;
    pub const MAX_PUSH_ID: u64 = 13;

    /// Frames of any other kind are extensions, and are skipped. The gaps among the constants are
    /// kinds that no client may send.
    pub fn is_defined(kind: u64) -> bool {
        matches!(kind, 0..=9 | MAX_PUSH_ID)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCode {
    NoError = 0x100,
    StreamCreation = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    Frame = 0x106,
    ExcessiveLoad = 0x107,
    Id = 0x108,
    Settings = 0x109,
    MissingSettings = 0x10a,
    RequestRejected = 0x10b,
    RequestCancelled = 0x10c,
    RequestIncomplete = 0x10d,
    Message = 0x10e,
    QpackDecompression = 0x200,
    QpackEncoderStream = 0x201,
}

impl From<ErrorCode> for VarInt {
    fn from(code: ErrorCode) -> Self {
        Self::from_u32(code as u32)
    }
}

/// A frame's payload arrives in any number of pieces. An empty payload is one empty piece.
pub struct Piece<'a> {
    pub kind: u64,
    pub bytes: &'a [u8],
    /// How much of the payload is still to come.
    pub left: u64,
}

impl Piece<'_> {
    /// Adds the piece to `collected`. Returns `None` if the whole payload would take that past
    /// `limit`.
    pub fn append_to(&self, collected: &mut Vec<u8>, limit: usize) -> Option<()> {
        let whole_len = (collected.len() + self.bytes.len()) as u64 + self.left;
        (whole_len <= limit as u64).then(|| collected.extend_from_slice(self.bytes))
    }
}

/// Cuts one stream's bytes into pieces of frames. It keeps no payload.
#[derive(Default)]
pub struct Frames {
    numbers: Numbers,
    kind: Option<u64>,
    left: Option<u64>,
}

impl Frames {
    /// Returns `None` once all of `input` has been taken.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Piece<'a>> {
        self.kind = self.kind.or_else(|| self.numbers.take(input));
        let kind = self.kind?;
        let left = match self.left {
            Some(_) if input.is_empty() => return None,
            Some(left) => left,
            None => self.numbers.take(input)?,
        };
        let bytes = input.split_off(..left.min(input.len() as u64) as usize)?;
        let left = left - bytes.len() as u64;
        (self.kind, self.left) = if left == 0 { (None, None) } else { (Some(kind), Some(left)) };
        Some(Piece { kind, bytes, left })
    }

    pub fn is_between_frames(&self) -> bool {
        self.kind.is_none() && self.numbers.started.is_empty()
    }
}

/// Reads QUIC's variable-length integers, which may be split between packets.
#[derive(Default)]
pub struct Numbers {
    started: SmallVec<[u8; 8]>,
}

impl Numbers {
    /// Returns `None` if `input` ends first. The next call then goes on with the same number.
    pub fn take(&mut self, input: &mut &[u8]) -> Option<u64> {
        loop {
            self.started.push(*input.split_off_first()?);
            if let Some(number) = take_number(&mut &self.started[..]) {
                self.started.clear();
                return Some(number);
            }
        }
    }
}

pub fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    VarInt::decode(bytes).ok().map(VarInt::into_inner)
}

pub fn write_number(out: &mut Vec<u8>, number: u64) {
    VarInt::from_u64(number).unwrap_or(VarInt::MAX).encode(out);
}

pub fn write(out: &mut Vec<u8>, kind: u64, payload: &[u8]) {
    write_number(out, kind);
    write_number(out, payload.len() as u64);
    out.extend_from_slice(payload);
}
