-- The keys behind a change that is announced as "all", so that the shared tier can read just those
-- links again. An "all" with no row here, as after TRUNCATE, really means every link.
CREATE TABLE hopd_changed_keys (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    change_id bigint NOT NULL,
    domain_id uuid NOT NULL,
    keys text[] NOT NULL
);
ALTER TABLE hopd_changed_keys ALTER keys SET STORAGE EXTERNAL;
CREATE INDEX ON hopd_changed_keys (change_id);

CREATE OR REPLACE FUNCTION hopd_log_links() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET jit = off AS $$
DECLARE
    most CONSTANT int := 100;
    keys jsonb := '[]';
    -- The "all" that this transaction has logged, if any.
    bulk_change bigint := nullif(current_setting('hopd.bulk_change', true), '');
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO hopd_changes (change) VALUES ('"all"');
        RETURN NULL;
    END IF;
    IF bulk_change IS NULL THEN
        IF TG_OP IN ('UPDATE', 'DELETE') THEN
            keys := (SELECT coalesce(jsonb_agg(jsonb_build_array(domain_id, lookup_key)), '[]')
                     FROM (SELECT * FROM old_rows LIMIT most + 1) r);
        END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN
            keys := keys || (SELECT coalesce(jsonb_agg(jsonb_build_array(domain_id, lookup_key)), '[]')
                             FROM (SELECT * FROM new_rows LIMIT most + 1) r);
        END IF;
        IF keys = '[]' THEN
            RETURN NULL;
        END IF;
        -- The link at a first segment is cached with whether any lies below it.
        SELECT jsonb_agg(DISTINCT affected) INTO keys
        FROM jsonb_array_elements(keys) own, LATERAL (VALUES
            (own), (jsonb_build_array(own -> 0, '/' || split_part(own ->> 1, '/', 2)))) v(affected);
        -- A notification holds less than 8000 bytes.
        IF jsonb_array_length(keys) <= most AND octet_length(keys::text) < 7900 THEN
            INSERT INTO hopd_changes (change) VALUES (jsonb_build_object('links', keys));
            RETURN NULL;
        END IF;
        INSERT INTO hopd_changes (change) VALUES ('"all"') RETURNING id INTO bulk_change;
        PERFORM set_config('hopd.bulk_change', bulk_change::text, true);
    END IF;
    EXECUTE format($sql$
        INSERT INTO hopd_changed_keys (change_id, domain_id, keys) SELECT $1, domain_id, keys[start : start + 4999]
        FROM (SELECT domain_id, array_agg(lookup_key) AS keys FROM (%s) changed GROUP BY 1) by_domain,
            generate_series(1, cardinality(keys), 5000) start$sql$,
        CASE TG_OP WHEN 'INSERT' THEN 'TABLE new_rows' WHEN 'DELETE' THEN 'TABLE old_rows'
        ELSE 'SELECT domain_id, lookup_key FROM old_rows UNION SELECT domain_id, lookup_key FROM new_rows' END)
    USING bulk_change;
    RETURN NULL;
END $$;

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, DELETE ON hopd_changed_keys');
