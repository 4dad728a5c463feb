-- Rollups of clicks, which src/database/reports/ writes and reads.

-- No visitor waits for these tables, so this may wait for a batch of clicks that is being stored.
SET LOCAL lock_timeout = '5s';

ALTER TABLE click_events
    ADD COLUMN utm_source text, ADD COLUMN utm_medium text, ADD COLUMN utm_campaign text,
    -- Rises in commit order. NULL until the click is in the rollups, which the background sees to.
    ADD COLUMN position bigint,
    -- The visitor's first click of the UTC day: 1 on this link, 2 on its domain too, 3 on any link. Otherwise 0.
    ADD COLUMN first_visit smallint;
CREATE INDEX ON click_events (occurred_at);
CREATE INDEX ON click_events (position) WHERE position IS NOT NULL;
CREATE INDEX click_events_to_roll_up ON click_events (occurred_at) WHERE position IS NULL;

ALTER TABLE link_click_totals
    -- The domain and the tags whose rollups hold this link's clicks.
    ADD COLUMN host text, ADD COLUMN tags text[],
    -- People's clicks in the rollups. No period can have more, which is how the top links are found.
    ADD COLUMN rolled_up bigint NOT NULL DEFAULT 0;
CREATE INDEX ON link_click_totals (rolled_up, link_id);
-- In a quiet period, few links had any click, and they are found faster this way.
CREATE INDEX ON link_click_totals (last_click_at);

-- A row for each quarter of an hour, and each UTC day, in which a scope had clicks.
CREATE TABLE click_rollups (
    -- A link's id, or the id that stands for a domain, for a tag on a domain, or for everything.
    scope uuid,
    starts_at timestamptz,
    minutes int CHECK (minutes IN (15, 1440)),
    clicks bigint NOT NULL,
    bots bigint NOT NULL,
    -- Packed as src/database/reports/tally.rs describes.
    tally bytea NOT NULL,
    PRIMARY KEY (scope, minutes, starts_at)
) WITH (fillfactor = 85);
ALTER TABLE click_rollups ALTER tally SET STORAGE EXTERNAL;

-- The domain and tags that a link has, or had when it was deleted, and its source as clicks name it.
CREATE FUNCTION hopd_link_groups(wanted uuid) RETURNS TABLE (host text, tags text[], source text) LANGUAGE sql STABLE AS $$
    SELECT host, tags, CASE WHEN host = 'default' THEN key ELSE host || key END FROM (
        SELECT hostname, l.tags, lookup_key FROM links l JOIN domains d ON d.id = domain_id WHERE l.id = wanted
        UNION ALL (SELECT h.host, ARRAY(SELECT jsonb_array_elements_text(link -> 'tags')), link ->> 'lookup_key'
                   FROM link_history h WHERE link_id = wanted ORDER BY id DESC LIMIT 1)
        LIMIT 1) newest(host, tags, key)
$$;

-- Which links and domains each recent visitor has been counted for.
CREATE TABLE hopd_visitors (
    day int,
    visitor_hash bytea,
    counted_for bytea NOT NULL,
    PRIMARY KEY (day, visitor_hash)
) WITH (fillfactor = 85);

SELECT hopd_grant_to_holders('INSERT', 'click_events', 'SELECT, INSERT, UPDATE, DELETE ON click_rollups, hopd_visitors'),
       hopd_grant_to_holders('SELECT', 'click_events', 'SELECT ON click_rollups, hopd_pending_links');
