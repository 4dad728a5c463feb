//! The one-way streams, which carry what concerns the whole connection (RFC 9114, section 6.2).
//!
//! No setting of a client changes what hopd sends, so theirs are only checked.

use std::mem;

use quinn_proto::StreamId;

use super::frame::{self, ErrorCode, Frames, Numbers, kind};
use crate::http::Limits;

mod stream_type {
    pub const CONTROL: u64 = 0;
    pub const PUSH: u64 = 1;
    pub const QPACK_ENCODER: u64 = 2;
    pub const QPACK_DECODER: u64 = 3;
}

const MAX_FIELD_SECTION_SIZE: u64 = 6;
/// The longest SETTINGS frame that is accepted. A browser's has about 40 bytes.
const MAX_PAYLOAD: usize = 1024;
/// QPACK's instruction that sets the capacity of the dynamic table to zero.
const EMPTY_TABLE: u8 = 0x20;

/// The first bytes of hopd's own control stream.
pub fn opening(limits: &Limits) -> Vec<u8> {
    let (mut out, mut settings) = (Vec::new(), Vec::new());
    frame::write_number(&mut out, stream_type::CONTROL);
    frame::write_number(&mut settings, MAX_FIELD_SECTION_SIZE);
    frame::write_number(&mut settings, limits.head_bytes as u64);
    frame::write(&mut out, kind::SETTINGS, &settings);
    out
}

/// A GOAWAY that names this stream leaves every request on its way to be answered.
pub const HIGHEST_REQUEST: u64 = (1 << 62) - 4;

/// Tells the client to start no more requests, and that it can safely repeat those from this stream on.
pub fn write_goaway(out: &mut Vec<u8>, first_unanswered: u64) {
    let mut payload = Vec::new();
    frame::write_number(&mut payload, first_unanswered);
    frame::write(out, kind::GOAWAY, &payload);
}

/// Reads the one-way streams of one client.
#[derive(Default)]
pub struct OneWayReaders {
    streams: Vec<(StreamId, Reader)>,
    /// By stream type. A client may open only one of each.
    is_open: [bool; 4],
}

enum Reader {
    /// The stream's type has not arrived yet.
    Untyped(Numbers),
    Control(ControlReader),
    QpackEncoder,
    QpackDecoder,
    Extension,
}

impl OneWayReaders {
    pub fn read(&mut self, id: StreamId, mut bytes: &[u8]) -> Result<(), ErrorCode> {
        let at = self.streams.iter().position(|it| it.0 == id).unwrap_or_else(|| {
            self.streams.push((id, Reader::Untyped(Numbers::default())));
            self.streams.len() - 1
        });
        let reader = &mut self.streams[at].1;
        if let Reader::Untyped(numbers) = reader
            && let Some(number) = numbers.take(&mut bytes)
        {
            let is_open = self.is_open.get_mut(number as usize);
            if number == stream_type::PUSH || is_open.is_some_and(|it| mem::replace(it, true)) {
                return Err(ErrorCode::StreamCreation);
            }
            *reader = match number {
                stream_type::CONTROL => Reader::Control(ControlReader::default()),
                stream_type::QPACK_ENCODER => Reader::QpackEncoder,
                stream_type::QPACK_DECODER => Reader::QpackDecoder,
                _ => Reader::Extension,
            };
        }
        match reader {
            Reader::Control(control) => control.read(bytes),
            Reader::QpackEncoder if bytes.iter().any(|&byte| byte != EMPTY_TABLE) => {
                Err(ErrorCode::QpackEncoderStream)
            }
            _ => Ok(()),
        }
    }

    /// Call this when the client has finished or reset the stream.
    pub fn end(&mut self, id: StreamId) -> Result<(), ErrorCode> {
        match self.streams.extract_if(.., |it| it.0 == id).next() {
            None | Some((_, Reader::Untyped(_) | Reader::Extension)) => Ok(()),
            Some(_) => Err(ErrorCode::ClosedCriticalStream),
        }
    }
}

#[derive(Default)]
struct ControlReader {
    frames: Frames,
    payload: Vec<u8>,
    has_settings: bool,
}

impl ControlReader {
    fn read(&mut self, mut bytes: &[u8]) -> Result<(), ErrorCode> {
        while let Some(piece) = self.frames.next(&mut bytes) {
            let check = match (piece.kind, self.has_settings) {
                (kind::SETTINGS, false) => check_settings,
                (_, false) => return Err(ErrorCode::MissingSettings),
                (kind::GOAWAY | kind::MAX_PUSH_ID, _) => check_one_number,
                // hopd promises no push, so there is none to cancel.
                (kind::CANCEL_PUSH, _) => return Err(ErrorCode::Id),
                (other, _) if kind::is_defined(other) => return Err(ErrorCode::FrameUnexpected),
                _ => continue,
            };
            piece.append_to(&mut self.payload, MAX_PAYLOAD).ok_or(ErrorCode::ExcessiveLoad)?;
            if piece.left == 0 {
                check(&mem::take(&mut self.payload))?;
                self.has_settings = true;
            }
        }
        Ok(())
    }
}

fn check_settings(mut payload: &[u8]) -> Result<(), ErrorCode> {
    while !payload.is_empty() {
        match [(); 2].map(|()| frame::take_number(&mut payload)) {
            // These are settings of HTTP/2 that have no counterpart.
            [Some(0 | 2..=5), Some(_)] => return Err(ErrorCode::Settings),
            [Some(_), Some(_)] => {}
            _ => return Err(ErrorCode::Frame),
        }
    }
    Ok(())
}

fn check_one_number(mut payload: &[u8]) -> Result<(), ErrorCode> {
    frame::take_number(&mut payload)
        .filter(|_| payload.is_empty())
        .map(drop)
        .ok_or(ErrorCode::Frame)
}
