use super::site::WWW;
use crate::link::{Matching, Visit, host, key};

/// Which of the files' entries a lookup is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Those that name the visited host.
    Named,
    /// The links that name it without its `www.`. Other servers' patterns keep to their own hosts.
    WithoutWww,
    /// Those that name none.
    Default,
}

/// A visit's host followed by its path's key, which is how entries are filed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Name<'a> {
    bytes: &'a [u8],
    host_len: usize,
}

impl<'a> Name<'a> {
    pub fn of(visit: &Visit, matching: Matching, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        host::write(visit.authority, buffer);
        let host_len = buffer.len();
        key::write(visit.path, matching, buffer);
        Self { bytes: buffer, host_len }
    }

    pub fn with_key<'b>(self, key: &[u8], buffer: &'b mut Vec<u8>) -> Name<'b> {
        self.host().clone_into(buffer);
        buffer.extend_from_slice(key);
        Name { bytes: buffer, host_len: self.host_len }
    }

    pub fn host(self) -> &'a [u8] {
        &self.bytes[..self.host_len]
    }

    pub fn key(self) -> &'a [u8] {
        &self.bytes[self.host_len..]
    }

    pub fn cut_to(self, key_len: usize) -> Self {
        Self { bytes: &self.bytes[..self.host_len + key_len], ..self }
    }

    pub fn within(self, scope: Scope) -> &'a [u8] {
        match scope {
            Scope::Named => self.bytes,
            Scope::WithoutWww => &self.bytes[WWW.len()..],
            Scope::Default => self.key(),
        }
    }
}
