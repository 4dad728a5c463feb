-- Nothing here takes a lock that a visitor's lookup would wait for.

CREATE TABLE api_keys (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    -- Not unique, or a clash would tell one customer about another's keys.
    name text NOT NULL,
    role text NOT NULL CHECK (role IN ('viewer', 'editor', 'admin')),
    -- NULL for every domain.
    domains text[],
    secret_hash bytea NOT NULL UNIQUE,
    created_at hopd_time NOT NULL DEFAULT now(),
    expires_at hopd_time
);

-- The answers to calls with an Idempotency-Key. They are encrypted, since one may hold a new key's secret.
CREATE TABLE hopd_answers (
    id bytea PRIMARY KEY,
    answer bytea,
    created_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE hopd_answers ALTER answer SET STORAGE EXTERNAL;
CREATE INDEX ON hopd_answers (created_at);

CREATE INDEX links_by_tag ON links USING gin (tags) WHERE tags <> '{}';

CREATE FUNCTION hopd_search_text(host text, alias text, target text, title text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN lower(CASE WHEN host = 'default' THEN '/' ELSE 'https://' || host || '/' END || alias
             || E'\n' || coalesce(target, '') || E'\n' || coalesce(title, ''));

-- A trigram index on `links` itself would double the time of an import, so this one is kept up in the background.
CREATE TABLE link_search (link_id uuid PRIMARY KEY, text text NOT NULL);

DO $$
BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    EXECUTE format('CREATE INDEX ON link_search USING gin (text %s.gin_trgm_ops)',
                   (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm'));
EXCEPTION WHEN insufficient_privilege OR undefined_file OR feature_not_supported THEN
    -- A search then reads the whole table.
    NULL;
END $$;

-- Links for the background to catch up with: 'search' for their text, and 'regroup' for the domain
-- and tags that their clicks are counted under.
CREATE TABLE hopd_pending_links (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job text NOT NULL CHECK (job IN ('search', 'regroup')),
    link_ids uuid[] NOT NULL
);
ALTER TABLE hopd_pending_links ALTER link_ids SET STORAGE EXTERNAL;

-- The arguments are pairs of a job and a query for the ids that need it.
CREATE FUNCTION hopd_queue_links() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    FOR i IN 0 .. TG_NARGS - 1 BY 2 LOOP
        EXECUTE format('INSERT INTO hopd_pending_links (job, link_ids) SELECT $1, ids[start : start + 1999]
                        FROM (SELECT ARRAY(%s) OFFSET 0) q(ids), generate_series(1, cardinality(ids), 2000) start',
                       TG_ARGV[i + 1]) USING TG_ARGV[i];
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER queue_inserted AFTER INSERT ON links REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links(
        'search', 'SELECT id FROM new_rows',
        'regroup', 'SELECT id FROM new_rows JOIN link_click_totals ON link_id = id');
CREATE TRIGGER queue_updated AFTER UPDATE ON links REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links(
        'search', 'SELECT id FROM old_rows o FULL JOIN new_rows n USING (id) WHERE
            (o.domain_id, o.alias, o.primary_url, o.title) IS DISTINCT FROM (n.domain_id, n.alias, n.primary_url, n.title)',
        'regroup', 'SELECT id FROM old_rows o JOIN new_rows n USING (id) WHERE (o.domain_id, o.tags) <> (n.domain_id, n.tags)');
CREATE TRIGGER queue_deleted AFTER DELETE ON links REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links('search', 'SELECT id FROM old_rows');
CREATE TRIGGER queue_truncated BEFORE TRUNCATE ON links
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links('search', 'SELECT id FROM links');
ALTER TABLE links ENABLE ALWAYS TRIGGER queue_inserted, ENABLE ALWAYS TRIGGER queue_updated,
    ENABLE ALWAYS TRIGGER queue_deleted, ENABLE ALWAYS TRIGGER queue_truncated;
CREATE TRIGGER queue_renamed AFTER UPDATE ON domains REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links(
        'search', 'SELECT id FROM links WHERE domain_id = ANY (ARRAY(
            SELECT id FROM new_rows WHERE hostname NOT IN (SELECT hostname FROM old_rows)))',
        'regroup', 'SELECT id FROM links WHERE domain_id = ANY (ARRAY(
            SELECT id FROM new_rows WHERE hostname NOT IN (SELECT hostname FROM old_rows)))');

-- hopd_check_triggers writes this column when it finds that the triggers may have been off.
CREATE TRIGGER queue_all AFTER UPDATE OF triggers_seen ON hopd_install FOR EACH ROW EXECUTE FUNCTION hopd_queue_links(
    'search', 'SELECT id FROM links', 'regroup', 'SELECT link_id FROM link_click_totals');
UPDATE hopd_install SET triggers_seen = triggers_seen;

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts',
           'SELECT, INSERT, UPDATE, DELETE ON api_keys, hopd_answers, link_search, hopd_pending_links'),
       hopd_grant_to_holders('SELECT', 'links', 'SELECT ON link_search, hopd_pending_links');
