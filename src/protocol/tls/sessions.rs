//! The sessions that may be resumed with early data.
//!
//! A session is given out only once, and no other process has it. So of all the copies of a client's
//! first packets, at most one has its early data accepted (RFC 8446, 8.1).

use std::{
    fmt,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use rustls::server::StoresServerSessions;

use super::tickets::LIFETIME_SECONDS;

/// A session takes about 200 bytes.
const PLACES: usize = 1 << 16;

struct Session {
    id: Vec<u8>,
    value: Vec<u8>,
    expires_at: Instant,
}

/// Ids are random, and a session's id chooses its place. A new session replaces the one that is there.
/// All workers share these, since a returning client may reach any of them.
pub(super) struct Sessions(Vec<Mutex<Option<Box<Session>>>>);

impl Sessions {
    pub fn new() -> Self {
        Self(std::iter::repeat_with(Mutex::default).take(PLACES).collect())
    }

    fn place_of(&self, id: &[u8]) -> Option<MutexGuard<'_, Option<Box<Session>>>> {
        self.0[u32::from_le_bytes(*id.first_chunk()?) as usize % PLACES].lock().ok()
    }

    fn take_at(&self, id: &[u8], now: Instant) -> Option<Vec<u8>> {
        let session = self.place_of(id)?.take_if(|it| it.id == id)?;
        (now < session.expires_at).then_some(session.value)
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, id: Vec<u8>, value: Vec<u8>) -> bool {
        let expires_at = Instant::now() + Duration::from_secs(LIFETIME_SECONDS.into());
        let session = Box::new(Session { id, value, expires_at });
        self.place_of(&session.id).map(|mut it| *it = Some(session)).is_some()
    }

    /// Only TLS 1.2 would use a session without taking it.
    fn get(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.take_at(id, Instant::now())
    }

    fn can_cache(&self) -> bool {
        true
    }
}

/// Shows no secret.
impl fmt::Debug for Sessions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Sessions")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_given_out_once_and_only_for_its_own_id() {
        let sessions = Sessions::new();
        assert!(sessions.put(b"same-1".into(), b"secret".into()));
        assert_eq!([sessions.take(b"same-2"), sessions.take(b"")], [None, None]);
        assert_eq!([(); 2].map(|()| sessions.take(b"same-1")), [Some(b"secret".into()), None]);
    }

    #[test]
    fn a_session_lasts_twelve_hours() {
        let sessions = Sessions::new();
        let opens_after = |hours| {
            sessions.put(b"some".into(), b"secret".into());
            sessions.take_at(b"some", Instant::now() + Duration::from_hours(hours)).is_some()
        };
        assert_eq!([11, 12].map(opens_after), [true, false]);
    }
}
