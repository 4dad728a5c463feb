//! The binary framing of RFC 9113, sections 4 and 6.

/// What a client sends before its first frame.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER_BYTES: usize = 9;
/// The largest payload that every peer must accept. hopd neither accepts nor sends a larger one.
pub const MAX_PAYLOAD: usize = 16 << 10;
/// The highest stream id, and the largest flow-control window.
pub const MAX_31_BITS: u32 = u32::MAX >> 1;

pub mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const PRIORITY: u8 = 2;
    pub const RST_STREAM: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PUSH_PROMISE: u8 = 5;
    pub const PING: u8 = 6;
    pub const GOAWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
}

pub mod flag {
    pub const END_STREAM: u8 = 0x01;
    pub const ACK: u8 = 0x01;
    pub const END_HEADERS: u8 = 0x04;
    pub const PADDED: u8 = 0x08;
    pub const PRIORITY: u8 = 0x20;
}

pub mod setting {
    pub const HEADER_TABLE_SIZE: u16 = 1;
    pub const ENABLE_PUSH: u16 = 2;
    pub const MAX_CONCURRENT_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW_SIZE: u16 = 4;
    pub const MAX_FRAME_SIZE: u16 = 5;
    pub const MAX_HEADER_LIST_SIZE: u16 = 6;
}

/// Why a stream or a connection was ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCode {
    NoError = 0,
    Protocol = 1,
    FlowControl = 3,
    StreamClosed = 5,
    FrameSize = 6,
    RefusedStream = 7,
    Cancel = 8,
    Compression = 9,
    EnhanceYourCalm = 11,
}

#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`. Returns `None` if not all of it has arrived.
    #[inline(always)]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, ErrorCode> {
        let Some((&[l2, l1, l0, kind, flags, stream @ ..], rest)) =
            bytes.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let len = u32::from_be_bytes([0, l2, l1, l0]) as usize;
        if len > MAX_PAYLOAD {
            return Err(ErrorCode::FrameSize);
        }
        let Some((payload, rest)) = rest.split_at_checked(len) else { return Ok(None) };
        *bytes = rest;
        Ok(Some(Self { kind, flags, stream: read_31_bits(stream), payload }))
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a DATA or HEADERS frame, without its padding.
    #[inline(always)]
    pub fn unpadded(&self) -> Result<&'a [u8], ErrorCode> {
        if !self.has(flag::PADDED) {
            return Ok(self.payload);
        }
        let (&padding, rest) = self.payload.split_first().ok_or(ErrorCode::FrameSize)?;
        Ok(&rest[..rest.len().checked_sub(padding.into()).ok_or(ErrorCode::Protocol)?])
    }

    /// The payload of a kind of frame that always has `N` bytes.
    pub fn fixed_payload<const N: usize>(&self) -> Result<[u8; N], ErrorCode> {
        self.payload.try_into().map_err(|_| ErrorCode::FrameSize)
    }

    /// Checks the priority fields at the start of `bytes`, and returns what follows them. They are
    /// not used, since RFC 9113 deprecates them.
    pub fn skip_priority(&self, bytes: &'a [u8]) -> Result<&'a [u8], ErrorCode> {
        let (&[parent @ .., _weight], rest) =
            bytes.split_first_chunk::<5>().ok_or(ErrorCode::FrameSize)?;
        if read_31_bits(parent) == self.stream { Err(ErrorCode::Protocol) } else { Ok(rest) }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&header(self.kind, self.flags, self.stream, self.payload.len()));
        out.extend_from_slice(self.payload);
    }
}

/// Ignores the reserved top bit.
pub fn read_31_bits(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & MAX_31_BITS
}

#[inline(always)]
pub fn header(kind: u8, flags: u8, stream: u32, len: usize) -> [u8; HEADER_BYTES] {
    let ([_, l2, l1, l0], [s3, s2, s1, s0]) = ((len as u32).to_be_bytes(), stream.to_be_bytes());
    [l2, l1, l0, kind, flags, s3, s2, s1, s0]
}

pub fn write_settings(out: &mut Vec<u8>, settings: &[(u16, u32)]) {
    out.extend_from_slice(&header(kind::SETTINGS, 0, 0, 6 * settings.len()));
    for (id, value) in settings {
        out.extend_from_slice(&id.to_be_bytes());
        out.extend_from_slice(&value.to_be_bytes());
    }
}

pub fn write_reset(out: &mut Vec<u8>, stream: u32, code: ErrorCode) {
    Frame { kind: kind::RST_STREAM, flags: 0, stream, payload: &(code as u32).to_be_bytes() }
        .write(out);
}

pub fn write_window_update(out: &mut Vec<u8>, stream: u32, bytes: usize) {
    Frame { kind: kind::WINDOW_UPDATE, flags: 0, stream, payload: &(bytes as u32).to_be_bytes() }
        .write(out);
}

pub fn write_goaway(out: &mut Vec<u8>, last_stream: u32, code: ErrorCode) {
    let payload = [last_stream, code as u32].map(u32::to_be_bytes);
    Frame { kind: kind::GOAWAY, flags: 0, stream: 0, payload: payload.as_flattened() }.write(out);
}
