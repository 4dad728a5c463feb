-- A removed domain whose host has gone back to the default domain.
ALTER TABLE domains ADD COLUMN released boolean NOT NULL DEFAULT false;

-- The hosts that replicas have as --public-url, so that commands know them too.
CREATE TABLE hopd_public_hosts (host text PRIMARY KEY, seen_at timestamptz NOT NULL DEFAULT now());

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, INSERT, UPDATE ON hopd_public_hosts'),
       hopd_grant_to_holders('SELECT', 'domains', 'SELECT ON hopd_public_hosts');

-- The log names the domains that changed, so that replicas read only those. The setting holds the
-- names until the end of the statement. A certificate's status changes no answer, so it is not logged.
CREATE FUNCTION hopd_note_domain() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    unlogged CONSTANT text[] := '{tls_asked_at, tls_failed, ssl_status}';
    names jsonb := coalesce(nullif(current_setting('hopd.changed_domains', true), ''), '[]');
BEGIN
    IF names <> '"domains"' AND to_jsonb(OLD) - unlogged IS DISTINCT FROM to_jsonb(NEW) - unlogged THEN
        names := names || to_jsonb(array_remove(ARRAY[OLD.hostname, nullif(NEW.hostname, OLD.hostname)], NULL));
        -- A notification holds less than 8000 bytes.
        IF octet_length(names::text) >= 7900 THEN
            names := '"domains"';
        END IF;
    END IF;
    PERFORM set_config('hopd.changed_domains', names::text, true);
    RETURN NULL;
END $$;
CREATE TRIGGER note_changed AFTER INSERT OR UPDATE OR DELETE ON domains
    FOR EACH ROW EXECUTE FUNCTION hopd_note_domain();

-- With no setting, the trigger above may be disabled, and any domain may have changed.
CREATE OR REPLACE FUNCTION hopd_log_domains() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    names jsonb := nullif(current_setting('hopd.changed_domains', true), '');
BEGIN
    IF TG_OP = 'TRUNCATE' OR jsonb_typeof(names) IS DISTINCT FROM 'array' OR jsonb_path_exists(names, '$[*] ? (@.type() != "string")') THEN
        INSERT INTO hopd_changes (change) VALUES ('"domains"');
    ELSIF names <> '[]' THEN
        INSERT INTO hopd_changes (change) VALUES (jsonb_build_object('hosts', names));
    END IF;
    IF names IS NOT NULL THEN
        PERFORM set_config('hopd.changed_domains', '[]', true);
    END IF;
    RETURN NULL;
END $$;

-- Takes an erased domain's paths out of the log, and logs the erasure in their place. The rows stay,
-- since readers go on from their positions.
CREATE FUNCTION hopd_log_erasure() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE hopd_changes SET change = jsonb_build_object('links', jsonb_path_query_array(
        change, 'strict $.links[*] ? (@[0] != $id)', jsonb_build_object('id', OLD.id)))
    WHERE change -> 'links' @> jsonb_build_array(jsonb_build_array(OLD.id));
    UPDATE hopd_changed_keys SET keys = '{}' WHERE domain_id = OLD.id;
    INSERT INTO hopd_changes (change) VALUES (jsonb_build_object('erased', OLD.id));
    RETURN NULL;
END $$;
CREATE TRIGGER log_erasure AFTER UPDATE OF erased_at ON domains FOR EACH ROW
    WHEN (NEW.erased_at IS DISTINCT FROM OLD.erased_at) EXECUTE FUNCTION hopd_log_erasure();

ALTER TABLE domains ENABLE ALWAYS TRIGGER note_changed, ENABLE ALWAYS TRIGGER log_erasure;

-- Domains that were erased before kept their id, which is the last owner's TXT record.
UPDATE domains d SET id = gen_random_uuid(), erased_at = erased_at + interval '1 microsecond'
WHERE erased_at IS NOT NULL AND verified_at IS NULL AND NOT EXISTS (SELECT FROM links WHERE domain_id = d.id);

-- The position that it read at, and each link found with its place among the keys. With
-- `only_small`, a link of more than about 8 KiB is `true`. Measuring JSON means unpacking it, so its
-- stored size is asked first.
CREATE FUNCTION hopd_read_links(domain_ids uuid[], keys text[], only_small boolean)
RETURNS TABLE (read_in bigint, n bigint, link json)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    read_in := (SELECT coalesce(max(position), 0) FROM hopd_changes);
    RETURN NEXT;
    -- OFFSET keeps the CASE below the join, which would otherwise fetch every value of the row first.
    RETURN QUERY SELECT read_in, wanted.n, found.link
    FROM unnest(domain_ids, keys) WITH ORDINALITY wanted(domain_id, key, n), LATERAL (SELECT CASE
        WHEN NOT only_small THEN row_to_json(l)
        WHEN coalesce(pg_column_size(l.rules), 0) + coalesce(pg_column_size(l.split), 0) + coalesce(pg_column_size(l.headers), 0)
             > CASE WHEN num_nonnulls(pg_column_compression(l.rules), pg_column_compression(l.split),
                                      pg_column_compression(l.headers)) > 0 THEN 1024 ELSE 8192 END THEN 'true'
        WHEN coalesce(octet_length(l.primary_url), 0) + coalesce(octet_length(l.expired_url), 0)
             + coalesce(octet_length(l.fallback_url), 0) + octet_length(concat(l.rules, l.split, l.headers)) > 8192 THEN 'true'
        ELSE row_to_json(l) END
    FROM (
        SELECT id, primary_url, redirect_status, status, starts_at, expires_at, expired_url,
               forward_query, forward_path, rules, split, fallback_url, bot_blocking,
               require_signature, max_clicks, one_time, confirm, headers,
               coalesce(password_hash <> '', false) AS has_password,
               forward_path AND right(lookup_key, 1) <> '/' AND NOT EXISTS (
                   SELECT FROM links below WHERE below.domain_id = own.domain_id
                   AND below.lookup_key >= own.lookup_key || '/'
                   AND below.lookup_key < own.lookup_key || '0') AS covers_subtree
        FROM links own WHERE domain_id = wanted.domain_id AND lookup_key = wanted.key LIMIT 1) l OFFSET 0) found(link);
END $$;

-- Large links are left out of the miss path's query, so that they delay nobody else's.
CREATE OR REPLACE FUNCTION hopd_look_up(domain_ids uuid[], keys text[])
RETURNS TABLE (read_in bigint, n bigint, link json) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM hopd_read_links(domain_ids, keys, true);
END $$;

-- A row for each of the first keys, until their links come to 1 MiB. A key with no link has NULL,
-- and a link of more than `most_bytes` is `true`.
CREATE FUNCTION hopd_look_up_large(domain_ids uuid[], keys text[], most_bytes bigint)
RETURNS TABLE (read_in bigint, n bigint, link json) LANGUAGE plpgsql STABLE AS $$
DECLARE
    total bigint := 0;
BEGIN
    FOR i IN 1 .. cardinality(keys) LOOP
        SELECT r.read_in, i, r.link INTO read_in, n, link
        FROM hopd_read_links(domain_ids[i:i], keys[i:i], false) r ORDER BY r.n NULLS LAST LIMIT 1;
        total := total + coalesce(octet_length(link::text), 0);
        IF octet_length(link::text) > most_bytes THEN
            link := 'true';
        END IF;
        RETURN NEXT;
        EXIT WHEN total >= 1048576;
    END LOOP;
END $$;
