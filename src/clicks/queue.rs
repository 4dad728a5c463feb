//! The queue from one worker to the click writer: a lock-free ring of bytes. The writer polls it,
//! so a worker never has to wake another thread.

use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned, try_pod_read_unaligned};
use rtrb::{Consumer, Producer, RingBuffer};
use uuid::Uuid;

use crate::link::{
    Attribution, Moment,
    packing::{put, take},
    routing::{Choice, Mark},
};

/// About 32,000 clicks. When it is full, the new click is dropped.
const QUEUE_BYTES: usize = 8 << 20;
/// After a backlog, the writer gives back all but this much of its buffer.
const KEPT_BYTES: usize = 512 << 10;
/// Longer values are truncated to these lengths, which keep all that the writer reads from them.
const USER_AGENT_BYTES: usize = 4096;
const LANGUAGE_BYTES: usize = 256;
const REFERER_BYTES: usize = 512;
const SOURCE_BYTES: usize = 2048;
/// A UTM value is stored up to this length.
pub(super) const MAX_UTM_BYTES: usize = 100;
/// Each byte that is kept may have been sent as an escape of three.
const UTM_BYTES: usize = 3 * (MAX_UTM_BYTES + 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClickedEntry {
    Link(Uuid),
    FileEntry { file: u32, line: u32 },
}

/// How the request was made, which helps to tell people from bots, apart from the user agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Navigation,
    /// A prefetch, or a fetch for a script or an image.
    Background,
    /// The button of a gate's form was pressed.
    Form,
}

/// A click as the worker saw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RawClick<'a> {
    pub at: Moment,
    pub clicked: ClickedEntry,
    pub source: &'a [u8],
    pub status: u16,
    pub choice: Choice,
    pub waited_micros: u32,
    pub client: IpAddr,
    pub user_agent: &'a [u8],
    pub accept_language: &'a [u8],
    pub referer: &'a [u8],
    /// The values of [`Click::UTM_PARAMETERS`](crate::database::Click::UTM_PARAMETERS), as sent.
    pub utm: [&'a [u8]; 3],
    pub is_from_qr_code: bool,
    pub arrival: Arrival,
    pub attribution: Option<Attribution>,
}

/// The fixed-size start of a queued click. Its variable-length fields follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct RecordHeader {
    at: i64,
    link: [u8; 16],
    client: [u8; 16],
    file: u32,
    /// Zero for a link in the database.
    line: u32,
    waited_micros: u32,
    status: u16,
    choice: [u8; 2],
    mark: [u8; 4],
    is_from_qr_code: u8,
    arrival: u8,
}

pub fn queue() -> (Recorder, ClickQueue) {
    let (producer, consumer) = RingBuffer::new(QUEUE_BYTES);
    let record = Vec::with_capacity(
        256 + USER_AGENT_BYTES + LANGUAGE_BYTES + REFERER_BYTES + SOURCE_BYTES + 3 * UTM_BYTES,
    );
    (Recorder { producer, record }, ClickQueue { consumer, taken: Vec::new() })
}

/// The worker's end of the queue.
pub struct Recorder {
    producer: Producer<u8>,
    record: Vec<u8>,
}

impl Recorder {
    /// Returns false if the queue is full, in which case the click is dropped.
    pub fn record(&mut self, click: &RawClick) -> bool {
        click.encode(&mut self.record);
        self.producer.push_entire_slice(&self.record).is_ok()
    }

    /// Like [`record`](Self::record), for a click that has been encoded already.
    pub fn record_held(&mut self, record: &[u8]) -> bool {
        self.producer.push_entire_slice(record).is_ok()
    }
}

impl RawClick<'_> {
    pub(super) fn encode(&self, record: &mut Vec<u8>) {
        let (link, file, line) = match self.clicked {
            ClickedEntry::Link(id) => (id, 0, 0),
            ClickedEntry::FileEntry { file, line } => (Uuid::nil(), file, line),
        };
        let client = match self.client {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let RawClick { at: Moment(at), waited_micros, status, .. } = *self;
        let header = RecordHeader {
            at,
            link: link.into_bytes(),
            client: client.octets(),
            file,
            line,
            waited_micros,
            status,
            choice: self.choice.to_bytes(),
            mark: self.choice.mark().unwrap_or_default().0,
            is_from_qr_code: self.is_from_qr_code.into(),
            arrival: self.arrival as u8,
        };
        bytes_of(&header).clone_into(record);
        for (text, max_len) in [
            (self.source, SOURCE_BYTES),
            (self.user_agent, USER_AGENT_BYTES),
            (self.accept_language, LANGUAGE_BYTES),
            (self.referer, REFERER_BYTES),
            (self.utm[0], UTM_BYTES),
            (self.utm[1], UTM_BYTES),
            (self.utm[2], UTM_BYTES),
        ] {
            put(&text[..text.len().min(max_len)], record);
        }
        put(self.attribution.as_ref().map_or(&[], bytes_of), record);
    }
}

/// The writer's end of the queue.
pub struct ClickQueue {
    consumer: Consumer<u8>,
    taken: Vec<u8>,
}

impl ClickQueue {
    /// Takes all the clicks that are in the queue.
    pub fn drain(&mut self) -> impl Iterator<Item = RawClick<'_>> {
        self.taken.clear();
        self.taken.shrink_to(KEPT_BYTES.max(2 * self.consumer.slots()));
        if let Ok(chunk) = self.consumer.read_chunk(self.consumer.slots()) {
            let (older, newer) = chunk.as_slices();
            self.taken.extend_from_slice(older);
            self.taken.extend_from_slice(newer);
            chunk.commit_all();
        }
        let mut rest = self.taken.as_slice();
        std::iter::from_fn(move || {
            let (is_empty, click) = (rest.is_empty(), decode_click(&mut rest));
            debug_assert_eq!(click.is_none(), is_empty, "the queue holds only whole clicks");
            click
        })
    }
}

fn decode_click<'a>(bytes: &mut &'a [u8]) -> Option<RawClick<'a>> {
    let header: RecordHeader = pod_read_unaligned(bytes.split_off(..size_of::<RecordHeader>())?);
    Some(RawClick {
        at: Moment(header.at),
        clicked: match header.line {
            0 => ClickedEntry::Link(Uuid::from_bytes(header.link)),
            line => ClickedEntry::FileEntry { file: header.file, line },
        },
        status: header.status,
        choice: Choice::from_bytes(header.choice, Mark(header.mark)),
        waited_micros: header.waited_micros,
        client: Ipv6Addr::from(header.client).to_canonical(),
        is_from_qr_code: header.is_from_qr_code != 0,
        arrival: *[Arrival::Navigation, Arrival::Background, Arrival::Form]
            .get(usize::from(header.arrival))?,
        source: take(bytes)?,
        user_agent: take(bytes)?,
        accept_language: take(bytes)?,
        referer: take(bytes)?,
        utm: [take(bytes)?, take(bytes)?, take(bytes)?],
        attribution: try_pod_read_unaligned(take(bytes)?).ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_whole_clicks_and_recovers() {
        let click = RawClick {
            at: Moment(7),
            clicked: ClickedEntry::FileEntry { file: 1, line: 2 },
            source: b"/a",
            status: 302,
            choice: Choice::from_bytes([2, 3], Mark(*b"mark")),
            waited_micros: 4,
            client: [203, 0, 113, 7].into(),
            user_agent: &[b'u'; 1000],
            accept_language: b"en",
            referer: b"",
            utm: [b"a", b"", b"c"],
            is_from_qr_code: true,
            arrival: Arrival::Form,
            attribution: Some(Attribution::default()),
        };
        let (mut recorder, mut queue) = queue();
        for _ in 0..2 {
            let kept = (0..10_000).filter(|_| recorder.record(&click)).count();
            assert!((7000..8400).contains(&kept));
            assert_eq!(queue.drain().filter(|seen| *seen == click).count(), kept);
        }
    }
}
