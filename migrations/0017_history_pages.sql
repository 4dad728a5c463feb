-- Reading a page of a link's history without the rest of it, and erasing what else is kept of a link.

-- No visitor waits for the history.
SET LOCAL lock_timeout = '5s';

-- The times in a version name their offset, so reading them depends on no setting. A version from before
-- history was kept has only its link's time, which its owner may have chosen.
CREATE FUNCTION hopd_version_time(link jsonb, replaced_at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN least(coalesce(link ->> 'changed_at', link ->> 'created_at')::timestamptz, replaced_at);
END $$;

DROP INDEX link_history_link_id_idx, link_history_host_path_idx;
ALTER TABLE link_history ADD COLUMN made_at timestamptz GENERATED ALWAYS AS (hopd_version_time(link, replaced_at)) STORED;
CREATE INDEX ON link_history (host, path, link_id);
CREATE INDEX ON link_history (link_id, id);
CREATE INDEX ON link_history (link_id, made_at, id);
CREATE INDEX ON link_history (link_id, replaced_at, id) WHERE deleted_by IS NOT NULL;

-- With `link_id =`, Postgres would walk back through every link's versions whenever one link has most of them.
CREATE OR REPLACE FUNCTION hopd_link_groups(wanted uuid) RETURNS TABLE (host text, tags text[], source text) LANGUAGE sql STABLE AS $$
    SELECT host, tags, CASE WHEN host = 'default' THEN key ELSE host || key END FROM (
        SELECT hostname, l.tags, lookup_key FROM links l JOIN domains d ON d.id = domain_id WHERE l.id = wanted
        UNION ALL (SELECT h.host, ARRAY(SELECT jsonb_array_elements_text(link -> 'tags')), link ->> 'lookup_key'
                   FROM link_history h WHERE link_id BETWEEN wanted AND wanted ORDER BY link_id DESC, id DESC LIMIT 1)
        LIMIT 1) newest(host, tags, key)
$$;

-- A retired alias outlives an erased domain, and may have been chosen to mean something. So only its digest is kept.
CREATE FUNCTION hopd_alias_digest(path text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN left(encode(sha256(convert_to(path, 'UTF8')), 'hex'), 16);

WITH plain AS (DELETE FROM hopd_retired_aliases RETURNING path)
INSERT INTO hopd_retired_aliases SELECT DISTINCT hopd_alias_digest(path) FROM plain;

CREATE OR REPLACE FUNCTION hopd_is_retired(alias text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN EXISTS (SELECT FROM hopd_retired_aliases WHERE path = hopd_alias_digest('/' || alias));
END $$;

-- The arguments name the rows before and after the statement. EXECUTE plans anew each time: a plan
-- that was made for one row would take hours for a million.
CREATE OR REPLACE FUNCTION hopd_keep_history() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    EXECUTE format($sql$
        WITH replaced AS (
            SELECT o.id, hostname, hopd_lookup_key(o.alias, 'forgiving') AS path, jsonb_strip_nulls(to_jsonb(o)) AS link,
                CASE WHEN n.id IS NULL THEN hopd_author() END AS deleted_by,
                (o.domain_id, o.alias) IS DISTINCT FROM (n.domain_id, n.alias) AS frees_alias
            FROM %s o JOIN domains d ON d.id = o.domain_id LEFT JOIN %s n ON n.id = o.id
            WHERE n.edits IS DISTINCT FROM o.edits),
        retired AS (
            INSERT INTO hopd_retired_aliases SELECT hopd_alias_digest(path) FROM replaced
            WHERE frees_alias AND path COLLATE "C" ~ '^/[2-9a-z]{8}$' ON CONFLICT DO NOTHING)
        INSERT INTO link_history (link_id, host, path, link, deleted_by)
        SELECT id, hostname, path, link, deleted_by FROM replaced$sql$, TG_ARGV[0], TG_ARGV[1]);
    RETURN NULL;
END $$;

-- Gates do wait for the answers.
SET LOCAL lock_timeout = '100ms';

-- What an answer or an uploaded file is about, since they are encrypted and cannot be searched. NULL if that is not known.
ALTER TABLE hopd_answers ADD COLUMN domains text[], ADD COLUMN link_ids uuid[];
-- The default is set apart, so that the answers that exist already keep NULL.
ALTER TABLE hopd_answers ALTER domains SET DEFAULT '{}';
ALTER TABLE console_files ADD COLUMN domains text[];
