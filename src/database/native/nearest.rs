//! Leaves the jobs that hold a lock across round trips to the replicas beside the database. If there
//! is none, the nearest does them alone, so that no other waits for it.
//!
//! This only saves time. The jobs come out right whichever replicas do them at once.

use std::sync::LazyLock;

use tokio_postgres::Error;
use uuid::Uuid;

use super::usable::Need;
use crate::database::postgres::{Connection, Timeouts, params};

static THIS_REPLICA: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

#[derive(Debug, Clone, Copy)]
pub enum Job {
    Inbox,
    Upkeep,
}

/// Whether this replica is to do the job's next step. A claim lasts for 15 s and fifty round trips, or
/// until a replica at half the distance makes one.
pub async fn claim(connection: &Connection, job: Job) -> Result<bool, Error> {
    let sql = "INSERT INTO hopd_nearest AS n VALUES ($1, $2, $3, now() + (15000 + 50 * $3) * interval '1 ms')
        ON CONFLICT (job) DO UPDATE SET (replica, round_trip_ms, until) = (excluded.replica, excluded.round_trip_ms, excluded.until)
        WHERE n.replica = $2 OR n.until < now() OR 2 * $3 <= n.round_trip_ms";
    let (client, round_trip) = (&connection.client, connection.round_trip());
    let millis = if round_trip.is_far() { round_trip.0.as_millis() as i32 } else { 0 };
    let job = format!("{job:?}");
    let parameters = params![job, *THIS_REPLICA, millis];
    let claimed = client.execute_typed(sql, &parameters);
    Ok(Need::Current.guard(Timeouts::BACKGROUND).around(client, claimed).await? > 0)
}
