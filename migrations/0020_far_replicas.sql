-- What lets a replica that is far from the database store clicks without holding up the others.

-- Segments of far replicas' spools. They count as stored, and wait for the nearest replica to add them
-- to `click_events` and the rollups.
CREATE TABLE hopd_click_inbox (
    id uuid PRIMARY KEY,
    segment bytea NOT NULL,
    -- The batch that it is stored as part of. It never changes, so no click is stored twice.
    batch uuid,
    due_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE hopd_click_inbox ALTER segment SET STORAGE EXTERNAL;

-- For each job that holds a lock across round trips, the nearest replica that has offered to do it.
CREATE UNLOGGED TABLE hopd_nearest (
    job text PRIMARY KEY,
    replica uuid NOT NULL,
    round_trip_ms int NOT NULL,
    until timestamptz NOT NULL
);

SELECT hopd_grant_to_holders('INSERT', 'click_events', 'SELECT, INSERT, UPDATE, DELETE ON hopd_click_inbox, hopd_nearest'),
       hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, INSERT, UPDATE ON hopd_nearest');
