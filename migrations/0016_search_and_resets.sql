-- Text in the form in which it is compared without regard to case, as `fold` in src/link/text.rs makes
-- it. The collations are named because the database's own may know only ASCII, or be Turkish.
CREATE FUNCTION hopd_fold(words text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN octet_length(words) = length(words) THEN lower(words COLLATE "C")
            ELSE replace(lower(words COLLATE "und-x-icu") COLLATE "C", 'ς', 'σ') END;

-- Tags that differ only in case become one.
CREATE FUNCTION hopd_fold_all(tags text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT DISTINCT hopd_fold(tag) COLLATE "C" FROM unnest(tags) tag WHERE tag IS NOT NULL ORDER BY 1);

-- Tags are cut, since folding can make one that hopd 0.2 stored too long to index.
CREATE FUNCTION hopd_tag_keys(tags text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT left(hopd_fold(tag), 600) FROM unnest(tags) tag);
CREATE INDEX links_by_folded_tag ON links USING gin (hopd_tag_keys(tags)) WHERE tags <> '{}';

-- A search now covers every target of a link. The limit is more than the limits on a link's fields allow, and
-- keeps a row that was written by SQL from being too long to index.
DROP FUNCTION hopd_search_text;
CREATE FUNCTION hopd_search_text(
    host text, alias text, title text, target text, expired_target text, fallback text, rules jsonb, split jsonb)
RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN hopd_fold(left(concat_ws(E'\n',
    CASE WHEN host = 'default' THEN '/' ELSE 'https://' || host || '/' END || alias, target, title, expired_target, fallback,
    jsonb_path_query_array(rules, '$[*].target'), jsonb_path_query_array(split, '$.arms[*].target')), 1000000));

CREATE OR REPLACE TRIGGER queue_updated AFTER UPDATE ON links REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_queue_links(
        'search', 'SELECT id FROM old_rows o FULL JOIN new_rows n USING (id) WHERE
            (o.domain_id, o.alias, o.title, o.primary_url, o.expired_url, o.fallback_url, o.rules, o.split) IS DISTINCT FROM
            (n.domain_id, n.alias, n.title, n.primary_url, n.expired_url, n.fallback_url, n.rules, n.split)',
        'regroup', 'SELECT id FROM old_rows o JOIN new_rows n USING (id) WHERE (o.domain_id, o.tags) <> (n.domain_id, n.tags)');
ALTER TABLE links ENABLE ALWAYS TRIGGER queue_updated;

INSERT INTO hopd_pending_links (job, link_ids)
SELECT 'search', array_agg(id) FROM (
    SELECT id, row_number() OVER () / 2000 AS part FROM links
    WHERE num_nonnulls(expired_url, fallback_url, rules, split) > 0
       OR concat(alias, title, primary_url) COLLATE "C" ~ '[^ -~]' OR lower('I') <> 'i') outdated
GROUP BY part;

-- What follows makes visitors' lookups and gates wait, so it comes last.
DROP INDEX links_by_tag;

-- Lowering a counter changes the link's row, and so makes a version in its history. So does raising one, in
-- a transaction whose setting says that it is no visitor's.
ALTER TABLE links ADD COLUMN last_reset jsonb;

-- Every pass of a gate fires this, so its test is planned once, and has no join that would be slow for many rows.
CREATE FUNCTION hopd_note_resets() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    is_edit boolean := current_setting('hopd.edits_counters', true) = 'yes';
BEGIN
    PERFORM FROM (SELECT link_id, consumed, rotation FROM new_rows UNION ALL SELECT link_id, -consumed, -rotation FROM old_rows) r
    GROUP BY link_id HAVING sum(consumed) < 0 OR sum(rotation) < 0 LIMIT 1;
    IF FOUND OR is_edit THEN
        EXECUTE $sql$
            UPDATE links SET last_reset = jsonb_build_object('edit', edits + 1, 'changes', (
                SELECT jsonb_object_agg(name, jsonb_build_object('from', before, 'to', after))
                FROM (VALUES ('consumed', o.consumed, n.consumed), ('rotation', o.rotation, n.rotation)) v(name, before, after)
                WHERE after <> before))
            FROM old_rows o JOIN new_rows n USING (link_id)
            WHERE id = link_id AND (n.consumed < o.consumed OR n.rotation < o.rotation OR $1 AND n <> o)$sql$ USING is_edit;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER note_resets AFTER UPDATE ON link_click_budget REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_note_resets();
