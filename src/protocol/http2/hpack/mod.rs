//! Header compression (RFC 7541), with the table of fields that a client may refer back to.

mod static_table;

use std::collections::VecDeque;

use self::static_table::STATIC_TABLE;
use crate::{
    http::Version,
    protocol::fields::{
        Decoder, Encoder, Field, KnownName, Undecodable,
        literals::{take_integer, take_string, write_integer},
    },
};

/// The protocol's default size for the dynamic table, which hopd does not change.
const MAX_TABLE_BYTES: usize = 4096;
/// What the protocol adds to the size of each entry.
const ENTRY_OVERHEAD: usize = 32;
/// The instruction that sets the size of the dynamic table to zero.
pub const EMPTY_TABLE: u8 = 0x20;

/// The state of one connection.
pub struct Hpack {
    /// The dynamic table, newest first.
    entries: VecDeque<Entry>,
    /// The names and values of the entries, oldest first. One buffer keeps an idle connection small.
    text: Vec<u8>,
    /// The [`Entry::start`] of the first byte of `text`.
    text_start: u16,
    max_size: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    /// How many bytes had been added to the table before this entry. The count wraps around.
    start: u16,
    name_len: u16,
    len: u16,
}

impl Default for Hpack {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            text: Vec::new(),
            text_start: 0,
            max_size: MAX_TABLE_BYTES,
        }
    }
}

impl Decoder for Hpack {
    const VERSION: Version = Version::Http2;

    /// Takes any changes of the table's size off `block`. They may come only before its first field.
    #[inline(always)]
    fn start_block(&mut self, block: &mut &[u8]) -> Result<(), Undecodable> {
        while let [0x20..=0x3f, ..] = block {
            self.max_size = take_integer(block, 5)?;
            if self.max_size > MAX_TABLE_BYTES {
                return Err(Undecodable);
            }
            self.evict_down_to(self.max_size);
        }
        Ok(())
    }

    #[inline(always)]
    fn take_field<'a>(
        &'a mut self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Field<'a>, Undecodable> {
        let (name_index, is_added) = match block.first() {
            Some(0x80..) => return self.get(take_integer(block, 7)?),
            Some(0x40..) => (take_integer(block, 6)?, true),
            Some(..0x20) => (take_integer(block, 4)?, false),
            _ => return Err(Undecodable),
        };
        scratch.clear();
        match name_index {
            0 => take_string(block, 7, scratch)?,
            index => scratch.extend_from_slice(self.get(index)?.name),
        }
        let name_len = scratch.len();
        take_string(block, 7, scratch)?;
        if is_added {
            self.add(scratch, name_len);
        }
        let (name, value) = scratch.split_at(name_len);
        Ok(Field { name, value })
    }
}

impl Hpack {
    #[inline(always)]
    fn get(&self, index: usize) -> Result<Field<'_>, Undecodable> {
        let position = index.checked_sub(1).ok_or(Undecodable)?;
        let (name, value) = match STATIC_TABLE.get(position) {
            Some((name, value)) => (name.as_bytes(), value.as_bytes()),
            None => {
                let entry = self.entries.get(position - STATIC_TABLE.len()).ok_or(Undecodable)?;
                let text = &self.text[entry.start.wrapping_sub(self.text_start).into()..];
                text[..entry.len.into()].split_at(entry.name_len.into())
            }
        };
        Ok(Field { name, value })
    }

    /// A field that is larger than the whole table is not stored, but still empties it.
    fn add(&mut self, name_and_value: &[u8], name_len: usize) {
        let room_for_others = self.max_size.checked_sub(name_and_value.len() + ENTRY_OVERHEAD);
        self.evict_down_to(room_for_others.unwrap_or(0));
        if room_for_others.is_some() {
            let start = self.text_start.wrapping_add(self.text.len() as u16);
            let [name_len, len] = [name_len, name_and_value.len()].map(|it| it as u16);
            self.entries.push_front(Entry { start, name_len, len });
            // Growing by powers of two never goes past the size of the table.
            let needed = self.text.len() + name_and_value.len();
            self.text.reserve_exact(needed.next_power_of_two().max(256) - self.text.len());
            self.text.extend_from_slice(name_and_value);
        }
    }

    fn evict_down_to(&mut self, size: usize) {
        let mut evicted = 0;
        while self.text.len() - evicted + self.entries.len() * ENTRY_OVERHEAD > size
            && let Some(oldest) = self.entries.pop_back()
        {
            evicted += usize::from(oldest.len);
        }
        self.text.drain(..evicted);
        self.text_start = self.text_start.wrapping_add(evicted as u16);
    }
}

/// Every field is a literal, and is not added to the client's table.
impl Encoder for Hpack {
    #[inline(always)]
    fn known_name(out: &mut Vec<u8>, name: KnownName) {
        let index = match name {
            KnownName::Status => 8,
            KnownName::CacheControl => 24,
            KnownName::ContentLength => 28,
            KnownName::Date => 33,
            KnownName::Location => 46,
        };
        write_integer(out, 0, 4, index);
    }

    fn name_length(out: &mut Vec<u8>, len: usize) {
        out.push(0);
        write_integer(out, 0, 7, len);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        http::{Headers, Response},
        link::{Caching, RedirectStatus},
        protocol::fields,
    };

    fn lines(decoder: &mut Hpack, mut block: &[u8]) -> Result<Vec<String>, Undecodable> {
        let (mut lines, mut scratch) = (Vec::new(), Vec::new());
        decoder.start_block(&mut block)?;
        while !block.is_empty() {
            let Field { name, value } = decoder.take_field(&mut block, &mut scratch)?;
            lines.push(format!("{}: {}", name.escape_ascii(), value.escape_ascii()));
        }
        Ok(lines)
    }

    #[test]
    fn an_added_field_can_be_referred_to_until_it_is_evicted() {
        let mut decoder = Hpack::default();
        let added = lines(&mut decoder, b"\x82\x41\x01a\x40\x01x\x01y\xbe\xbf");
        assert_eq!(
            added.unwrap(),
            [":method: GET", ":authority: a", "x: y", "x: y", ":authority: a"]
        );
        // The table shrinks to 34 bytes, which is the size of the newer entry.
        assert_eq!(lines(&mut decoder, b"\x3f\x03\xbe").unwrap(), ["x: y"]);
        assert_eq!(lines(&mut decoder, b"\xbf"), Err(Undecodable));
        // An entry that is larger than the table empties it.
        assert_eq!(lines(&mut decoder, b"\x7e\x02zz").unwrap(), ["x: zz"]);
        assert_eq!(lines(&mut decoder, b"\xbe"), Err(Undecodable));
    }

    #[test]
    fn the_table_agrees_with_another_implementations_through_many_evictions() {
        let (mut encoder, mut decoder) = (loona_hpack::Encoder::new(), Hpack::default());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let n = random.usize(..60);
            let (name, value) = (format!("name-{n}"), n.to_string().repeat(n * n / 20));
            let block = encoder.encode([(name.as_bytes(), value.as_bytes())]);
            assert_eq!(lines(&mut decoder, &block).unwrap(), [format!("{name}: {value}")]);
        }
        assert!(decoder.text.capacity() <= MAX_TABLE_BYTES);
    }

    #[test]
    fn a_broken_block_is_refused() {
        let blocks: [&[u8]; 5] =
            [b"\x80", b"\x82\x20", b"\x3f\xe2\x1f", b"\x01\x05ab", b"\xff\xff\xff\xff\xff\x01"];
        for block in blocks {
            assert_eq!(lines(&mut Hpack::default(), block), Err(Undecodable), "{block:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn what_is_encoded_is_decoded(name in "[a-z-]{1,140}", len in 0..300_usize, is_long: bool) {
            let (value, mut block) = ("v".repeat(len + if is_long { 16_400 } else { 0 }), Vec::new());
            let line = format!("{}: {value}\r\n", name.to_uppercase());
            let (status, caching, headers) = (RedirectStatus::Found, Caching::Custom, Headers(line.as_bytes()));
            let response = Response::Redirect { status, caching, location: value.as_bytes(), headers };
            fields::write_response::<Hpack>(&mut block, response, b"now");
            let [location, own] = ["location", &name].map(|name| format!("{name}: {value}"));
            let expected = [":status: 302", &location, "content-length: 0", &own, "date: now"];
            prop_assert_eq!(lines(&mut Hpack::default(), &block).unwrap(), expected);
        }
    }
}
