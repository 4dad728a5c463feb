-- Exact counts, and what keeps one tenant's clicks from delaying another's.

-- No visitor waits for these tables, so this may wait for a batch of clicks that is being stored.
SET LOCAL lock_timeout = '5s';
SELECT pg_advisory_xact_lock(x'686f7064'::int, 5);

-- The rows' format changes. With a new name for it, a replica of hopd 0.2 cannot overwrite them.
ALTER TABLE click_rollups RENAME tally TO packed;

-- The values of one field of a rollup, once they are too many to write again with every batch.
CREATE TABLE click_rollup_values (
    scope uuid,
    starts_at timestamptz,
    minutes int,
    dimension smallint,
    packed bytea NOT NULL,
    PRIMARY KEY (scope, minutes, starts_at, dimension)
);
ALTER TABLE click_rollup_values ALTER packed SET STORAGE EXTERNAL;

-- Identifies the rule or arm in `served_by` by its contents, since its number changes with edits.
ALTER TABLE click_events ADD COLUMN served_by_mark text;

-- A link with many tags is in none of their rollups, since each of its clicks would be written to
-- them all. A report on a tag adds the rollups of such links instead.
CREATE FUNCTION hopd_has_many_tags(tags text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(cardinality(tags) > 8 OR octet_length(array_to_string(tags, '')) > 2048, false);
ALTER TABLE link_click_totals ADD COLUMN has_many_tags boolean NOT NULL DEFAULT false;
CREATE INDEX link_click_totals_with_many_tags ON link_click_totals (host) WHERE has_many_tags;

-- Those links leave their tags' rollups, and tags that differ only in case come to share theirs.
INSERT INTO hopd_pending_links (job, link_ids)
SELECT 'regroup', array_agg(link_id) FROM (
    SELECT link_id, row_number() OVER () / 2000 AS part FROM link_click_totals
    WHERE tags <> '{}' AND (hopd_has_many_tags(tags) OR NOT tags <@ hopd_fold_all(tags))) changed
GROUP BY part;

-- The rollups of the scope `copy` are still to be added to those of `scope` (0), or subtracted (1, 2).
CREATE TABLE hopd_moves (
    copy uuid,
    scope uuid,
    change smallint NOT NULL CHECK (change BETWEEN 0 AND 2),
    PRIMARY KEY (scope, copy)
);

-- Segments of a spool that are being stored. One that fails is stored in parts.
CREATE TABLE hopd_unfinished_batches (
    id uuid PRIMARY KEY,
    earlier_attempts int NOT NULL DEFAULT 0,
    -- A bit for each click, which is set once the click is stored.
    stored bytea NOT NULL DEFAULT ''
);

-- Erased links that had been on another domain before. A click on one may still wait in a spool,
-- under a host that was not erased.
CREATE TABLE hopd_erased_links (link_id uuid PRIMARY KEY);

-- The times whose rollups are still to be counted again from the raw clicks, and the days that are
-- then to be added up again from their quarters of an hour.
CREATE TABLE hopd_recount (since timestamptz NOT NULL, until timestamptz PRIMARY KEY);
CREATE TABLE hopd_days_to_sum (starts_at timestamptz, scope uuid, PRIMARY KEY (starts_at, scope));
INSERT INTO hopd_recount
SELECT min(occurred_at), least(max(occurred_at), now() + interval '1 year') FROM click_events
WHERE EXISTS (SELECT FROM click_events WHERE position IS NOT NULL) HAVING min(occurred_at) IS NOT NULL;

-- The positions of each domain's clicks, in order. A page holds those that differ only in their last ten bits.
CREATE TABLE hopd_feed (host text, page bigint, positions bigint[] NOT NULL, PRIMARY KEY (host, page));
SET LOCAL statement_timeout = 0;
INSERT INTO hopd_feed
SELECT host, position >> 10, array_agg(position ORDER BY position)
FROM click_events JOIN link_click_totals USING (link_id)
WHERE position IS NOT NULL AND host IS NOT NULL GROUP BY 1, 2;

SELECT hopd_grant_to_holders('INSERT', 'click_events', 'SELECT, INSERT, UPDATE, DELETE ON click_rollup_values,
           hopd_unfinished_batches, hopd_erased_links, hopd_recount, hopd_days_to_sum, hopd_feed, hopd_moves'),
       hopd_grant_to_holders('SELECT', 'click_events', 'SELECT ON click_rollup_values, hopd_feed, hopd_moves');
