//! What is particular to a link of LinkCtrl's: how its path is read, and what its clicks must name.

use bytemuck::{Pod, Zeroable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use uuid::Uuid;

use crate::link::{
    NOT_IN_HEADER, RedirectStatus,
    forward::append_encoded,
    host,
    packing::{items, put, take, take_array},
    query,
    routing::Choice,
};

const MAX_REST_BYTES: usize = 4096;
const MAX_REST_SLASHES: usize = 63;
const MAX_SLUG_BYTES: usize = 16;
const NOT_IN_CLEANED_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b'=')
    .remove(b':')
    .remove(b'@')
    .remove(b'/');

/// What LinkCtrl takes from its environment, and not from its database.
#[derive(Debug, Clone)]
pub struct Settings {
    pub status: RedirectStatus,
    /// Where the dashboard has a host of its own, the one host that serves the default domain.
    pub link_host: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { status: RedirectStatus::Found, link_host: None }
    }
}

impl Settings {
    pub fn serves_default_domain(&self, authority: &[u8]) -> bool {
        self.link_host.as_ref().is_none_or(|host| host::is_same(host.as_bytes(), authority))
    }
}

/// A path's first segment, and whatever follows the slash after it.
pub fn split_path(path: &[u8]) -> (&[u8], Option<&[u8]>) {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    memchr::memchr(b'/', path).map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])))
}

/// Writes the key that a first segment spells. False if no link can have it.
pub fn write_key(segment: &[u8], key: &mut Vec<u8>) -> bool {
    b"/".as_slice().clone_into(key);
    if segment.is_ascii() && !segment.contains(&b'%') {
        key.extend(segment.iter().map(u8::to_ascii_lowercase));
    } else {
        key.extend(percent_decode(segment).decode_utf8_lossy().trim().to_lowercase().bytes());
    }
    let (alias, is_mark) = (&key[1..], |byte: &u8| b"_-".contains(byte));
    (3..=64).contains(&alias.len())
        && alias.iter().all(|byte| byte.is_ascii_alphanumeric() || is_mark(byte))
        && ![alias[0], alias[alias.len() - 1]].iter().any(is_mark)
}

pub fn is_short_enough(rest: &[u8]) -> bool {
    rest.len() <= MAX_REST_BYTES && memchr::memchr_iter(b'/', rest).count() <= MAX_REST_SLASHES
}

/// If the path has an empty, `.` or `..` segment, writes the URL without them and says so.
pub fn write_cleaned(path: &[u8], query: &[u8], location: &mut Vec<u8>) -> bool {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@[]%/".contains(byte);
    // One byte that a URL should not hold makes LinkCtrl spell the whole path anew.
    let respelled = (!path.iter().all(is_plain)).then(|| {
        percent_encode(&Vec::from_iter(percent_decode(path)), NOT_IN_CLEANED_PATH).to_string()
    });
    let path = respelled.as_ref().map_or(path, String::as_bytes);
    let segments = || path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/').skip(1);
    if !segments().any(|segment| matches!(segment, b"" | b"." | b"..")) {
        return false;
    }
    location.clear();
    for segment in segments() {
        match segment {
            b"" | b"." => {}
            b".." => location.truncate(memchr::memrchr(b'/', location).unwrap_or(0)),
            _ => {
                location.push(b'/');
                append_encoded(segment, NOT_IN_CLEANED_PATH, location);
            }
        }
    }
    if location.is_empty() || path.ends_with(b"/") {
        location.push(b'/');
    }
    if !query.is_empty() {
        location.push(b'?');
        append_encoded(query, NOT_IN_HEADER, location);
    }
    true
}

/// What a payload holds for the sake of clicks: the workspace, each target's id, and the QR slugs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Provenance<'a>(pub &'a [u8]);

/// What a click in LinkCtrl's tables names besides its link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Attribution {
    workspace: [u8; 16],
    destination: [u8; 16],
    /// Padded with zeros.
    qr_slug: [u8; MAX_SLUG_BYTES],
}

impl Provenance<'_> {
    pub fn pack(workspace: Uuid, destinations: &[(Choice, Uuid)], qr_slugs: &[String]) -> Vec<u8> {
        let is_slug = |slug: &&String| {
            slug.len() <= MAX_SLUG_BYTES
                && slug.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9'))
        };
        let destinations = destinations
            .iter()
            .flat_map(|(choice, id)| choice.to_bytes().into_iter().chain(id.into_bytes()));
        let mut bytes = workspace.as_bytes().to_vec();
        put(&Vec::from_iter(destinations), &mut bytes);
        qr_slugs.iter().filter(is_slug).for_each(|slug| put(slug.as_bytes(), &mut bytes));
        bytes
    }

    pub fn attribute(mut self, choice: Choice, sent: &[u8]) -> Option<Attribution> {
        let mut click =
            Attribution { workspace: take_array(&mut self.0)?, ..Attribution::default() };
        let mut destinations = take(&mut self.0)?.as_chunks::<18>().0.iter();
        if let Some(id) = destinations.find_map(|it| it.strip_prefix(&choice.to_bytes())) {
            click.destination.copy_from_slice(id);
        }
        let is_sent =
            |slug: &&[u8]| query::first(sent, b"qrc").is_some_and(|it| query::same(it, slug));
        if let Some(slug) = items(self.0).find(is_sent) {
            click.qr_slug.get_mut(..slug.len())?.copy_from_slice(slug);
        }
        Some(click)
    }
}

impl Attribution {
    pub fn workspace(&self) -> Uuid {
        Uuid::from_bytes(self.workspace)
    }

    /// `None` for the link's own target.
    pub fn destination(&self) -> Option<Uuid> {
        Some(Uuid::from_bytes(self.destination)).filter(|id| !id.is_nil())
    }

    pub fn qr_slug(&self) -> Option<&[u8]> {
        self.qr_slug.split(|&byte| byte == 0).next().filter(|slug| !slug.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cleaned_path_never_names_a_host() {
        for (path, cleaned) in [
            ("/", None),
            ("/a/", None),
            ("/a/%2e%2e/b", None),
            ("//", Some("/")),
            ("//evil.example", Some("/evil.example")),
            ("/./\\evil.example", Some("/%255Cevil.example")),
            ("/a/b/..", Some("/a")),
            ("/a/./b//", Some("/a/b/")),
            ("/../../a", Some("/a")),
        ] {
            let mut location = Vec::new();
            let is_cleaned = write_cleaned(path.as_bytes(), b"", &mut location);
            assert_eq!(is_cleaned.then_some(&location[..]), cleaned.map(str::as_bytes), "{path}");
        }
    }
}
