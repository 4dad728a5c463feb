//! Ranks the hosts that accept no writes.

use std::{cmp::Reverse, time::Duration};

use super::{Access, Connection};

/// A host that takes longer than this to say what it has is of little use.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The greater is the better: the host with the newer edits, and between equals a primary.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Standing {
    /// The position of its newest edit. `None` if it has no change log, or that cannot be read.
    pub newest: Option<i64>,
    access: Reverse<Access>,
}

impl Standing {
    pub async fn of(connection: &Connection) -> Self {
        // Naming `links` makes it wait for any lock that lookups would wait for.
        let sql =
            "SELECT coalesce(max(position), 0), (SELECT 1 FROM links LIMIT 0) FROM hopd_changes";
        let read = async { connection.client.query_typed_one(sql, &[]).await?.try_get(0) };
        // A standby may have been promoted since the connection was made.
        let (access, newest) = tokio::join!(
            biased;
            connection.within(TIMEOUT, connection.ping()),
            connection.within(TIMEOUT, read),
        );
        Self { newest: newest.ok(), access: Reverse(access.unwrap_or(connection.access)) }
    }
}
