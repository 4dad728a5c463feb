-- Clicks. No foreign keys: a link that is deleted must not fail the batch that holds its clicks.

CREATE TABLE click_events (
    id uuid NOT NULL,
    link_id uuid NOT NULL,
    occurred_at timestamptz NOT NULL,
    latency_us int,
    status smallint NOT NULL DEFAULT 302,
    is_bot boolean NOT NULL DEFAULT false,
    visitor_hash bytea,
    country text,
    device text,
    browser text,
    os text,
    language text,
    referrer_host text,
    -- "rule 1", "arm 2", "fallback" or "expired"; NULL for the link's own target and for refusals.
    served_by text
) PARTITION BY RANGE (occurred_at);
CREATE INDEX ON click_events (link_id, occurred_at);

-- Since the beginning, whatever the retention. Entries of files are here too.
CREATE TABLE link_click_totals (
    link_id uuid PRIMARY KEY,
    click_count bigint NOT NULL,
    bot_count bigint NOT NULL,
    last_click_at timestamptz NOT NULL,
    source text NOT NULL
) WITH (fillfactor = 70);

-- The spool's segments that have been stored, so that none is stored twice.
CREATE TABLE hopd_click_batches (
    id uuid PRIMARY KEY,
    -- When its daemon said that the file is gone.
    released_at timestamptz
);

CREATE TABLE analytics_salts (
    valid_on date PRIMARY KEY,
    salt bytea NOT NULL,
    purge_at timestamptz NOT NULL
);

-- Attaching, unlike PARTITION OF, does not wait for readers of the other months.
CREATE FUNCTION hopd_add_click_month(moment timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET timezone = 'UTC' AS $$
DECLARE
    first timestamptz := date_trunc('month', moment);
    name text := 'click_events_' || to_char(first, 'YYYY_MM');
BEGIN
    IF to_regclass(name) IS NULL THEN
        PERFORM pg_advisory_xact_lock(x'686f7064'::int, 4);
        EXECUTE format('CREATE TABLE %I (LIKE click_events INCLUDING DEFAULTS)', name);
        EXECUTE format('ALTER TABLE click_events ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)',
                       name, first, first + interval '1 month');
    END IF;
EXCEPTION WHEN duplicate_table OR unique_violation THEN
    NULL;
END $$;
SELECT hopd_add_click_month(now());

CREATE FUNCTION hopd_forget_clicks(before timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET timezone = 'UTC' AS $$
DECLARE
    old regclass;
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f7064'::int, 4);
    FOR old IN SELECT inhrelid FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE inhparent = 'click_events'::regclass AND relname ~ '^click_events_\d{4}_\d\d$'
          AND relname < 'click_events_' || to_char(before, 'YYYY_MM')
    LOOP
        EXECUTE format('DROP TABLE %s', old);
    END LOOP;
    DELETE FROM click_events WHERE occurred_at < before;
END $$;
REVOKE EXECUTE ON FUNCTION hopd_forget_clicks FROM PUBLIC;
