//! Writes the fields of a response as plain literals.
//!
//! A redirect is about 150 bytes this way, and fits in one packet. Compressing it would cost CPU
//! and a table for each connection, and would save no packet.

use super::literals::write_integer;
use crate::{http::Response, link::Caching};

/// The names that nearly every response has. Both protocols' static tables have them too.
#[derive(Clone, Copy)]
pub enum KnownName {
    Status,
    CacheControl,
    ContentLength,
    Date,
    Location,
}

/// Writes the part of a field that comes before its value.
pub trait Encoder {
    fn known_name(out: &mut Vec<u8>, name: KnownName);

    /// Writes what comes before the bytes of any other name.
    fn name_length(out: &mut Vec<u8>, len: usize);
}

#[inline(always)]
pub fn write_response<E: Encoder>(out: &mut Vec<u8>, response: Response, date: &[u8]) {
    write_status::<E>(out, response.status());
    let headers = match response {
        Response::Redirect { caching, location, headers, .. } => {
            known_field::<E>(out, KnownName::Location, &[location]);
            write_caching::<E>(out, caching);
            known_field::<E>(out, KnownName::ContentLength, &[b"0"]);
            headers
        }
        Response::Content { headers, .. } => headers,
    };
    if !headers.0.is_empty() {
        headers.iter().for_each(|(name, value)| field::<E>(out, name, value));
    }
    known_field::<E>(out, KnownName::Date, &[date]);
}

#[inline(always)]
pub fn write_status<E: Encoder>(out: &mut Vec<u8>, status: u16) {
    let digits = [100, 10, 1].map(|unit| b'0' + (status / unit % 10) as u8);
    known_field::<E>(out, KnownName::Status, &[&digits]);
}

#[inline(always)]
fn write_caching<E: Encoder>(out: &mut Vec<u8>, caching: Caching) {
    let name = KnownName::CacheControl;
    match caching {
        Caching::NoStore => known_field::<E>(out, name, &[b"private, no-store"]),
        Caching::NoStoreExplicit => {
            known_field::<E>(out, name, &[b"private, no-store, max-age=0"]);
            field::<E>(out, b"x-content-type-options", b"nosniff");
        }
        Caching::Custom => {}
        Caching::MaxAge(seconds) => {
            let mut digits = itoa::Buffer::new();
            known_field::<E>(out, name, &[b"max-age=", digits.format(seconds).as_bytes()]);
        }
    }
}

#[inline(always)]
fn known_field<E: Encoder>(out: &mut Vec<u8>, name: KnownName, value: &[&[u8]]) {
    E::known_name(out, name);
    write_value(out, value);
}

/// Both protocols require the name in lower case.
pub(super) fn field<E: Encoder>(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    E::name_length(out, name.len());
    out.extend(name.iter().map(u8::to_ascii_lowercase));
    write_value(out, &[value]);
}

#[inline(always)]
fn write_value(out: &mut Vec<u8>, parts: &[&[u8]]) {
    write_integer(out, 0, 7, parts.iter().map(|part| part.len()).sum());
    for part in parts {
        out.extend_from_slice(part);
    }
}
