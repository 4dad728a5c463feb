-- A third matching, which ignores a trailing slash but not case. No stored key changes.
ALTER TABLE domains DROP CONSTRAINT domains_matching_check,
    ADD CONSTRAINT domains_matching_check CHECK (matching IN ('forgiving', 'case-sensitive', 'exact'));

CREATE OR REPLACE FUNCTION hopd_lookup_key(alias text, matching text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN matching = 'exact' THEN hopd_exact_key(alias)
            WHEN matching = 'case-sensitive' AND right(alias, 1) = '/' THEN hopd_exact_key(left(alias, -1))
            WHEN matching = 'case-sensitive' THEN hopd_exact_key(alias)
            WHEN right(alias, 1) = '/' THEN lower(hopd_exact_key(left(alias, -1)) COLLATE "C")
            ELSE lower(hopd_exact_key(alias) COLLATE "C") END;

-- A link that answers 410 keeps its target, for when it redirects again. Every row met the stricter
-- rule, so NOT VALID only spares a scan under the table's lock.
ALTER TABLE links DROP CONSTRAINT a_target_unless_410,
    ADD CONSTRAINT a_target_unless_410
        CHECK (redirect_status = 410 OR num_nonnulls(primary_url, split, fallback_url) > 0) NOT VALID;

-- A published table refuses DELETE unless it has a replica identity, and clicks have no primary key.
CREATE OR REPLACE FUNCTION hopd_add_click_month(moment timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET timezone = 'UTC' AS $$
DECLARE
    first timestamptz := date_trunc('month', moment);
    name text := 'click_events_' || to_char(first, 'YYYY_MM');
BEGIN
    IF to_regclass(name) IS NULL THEN
        PERFORM pg_advisory_xact_lock(x'686f7064'::int, 4);
        EXECUTE format('CREATE TABLE %I (LIKE click_events INCLUDING DEFAULTS)', name);
        EXECUTE format('ALTER TABLE %I REPLICA IDENTITY FULL', name);
        -- Attaching, unlike PARTITION OF, does not wait for readers of the other months.
        EXECUTE format('ALTER TABLE click_events ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)',
                       name, first, first + interval '1 month');
    END IF;
EXCEPTION WHEN duplicate_table OR unique_violation THEN
    NULL;
END $$;

DO $$
DECLARE
    part regclass;
BEGIN
    FOR part IN SELECT relid FROM pg_partition_tree('click_events') ORDER BY level LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', part);
    END LOOP;
END $$;
