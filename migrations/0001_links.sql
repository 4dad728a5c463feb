-- Links, domains, and the log that announces every change to them.
-- Names follow LinkCtrl's wherever they mean the same.

CREATE TABLE hopd_install (
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    triggers_seen text,
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row)
);
INSERT INTO hopd_install DEFAULT VALUES;

-- The lookup key of src/link/key.rs, so that a row typed by hand is found.

CREATE FUNCTION hopd_segment_key(segment text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    bytes bytea;
    highest_plain int := 255;
BEGIN
    SELECT string_agg(CASE WHEN length(piece[1]) = 3 THEN decode(substr(piece[1], 2), 'hex')
                           ELSE convert_to(piece[1], 'UTF8') END, '' ORDER BY n)
    INTO bytes FROM regexp_matches(segment, '%[0-9A-Fa-f]{2}|.', 'g') WITH ORDINALITY m(piece, n);
    -- Text cannot hold NUL, so the runs between them are normalised one by one.
    BEGIN
        SELECT string_agg(convert_to(normalize(convert_from(decode(run, 'hex'), 'UTF8'), NFC), 'UTF8'),
                          '\x00' ORDER BY n)
        INTO bytes FROM regexp_split_to_table(regexp_replace(encode(bytes, 'hex'), '..', '\& ', 'g'), '00 ')
                        WITH ORDINALITY r(run, n);
    EXCEPTION WHEN character_not_in_repertoire THEN
        highest_plain := 126;
    END;
    RETURN (
        SELECT coalesce(convert_from(string_agg(
            CASE WHEN byte < 32 OR byte IN (37, 47, 127) OR byte > highest_plain
                 THEN convert_to('%' || lpad(to_hex(byte), 2, '0'), 'UTF8')
                 ELSE substr(bytes, n, 1) END, '' ORDER BY n), 'UTF8'), '')
        FROM generate_series(1, length(bytes)) n, get_byte(bytes, n - 1) byte);
END $$;

CREATE FUNCTION hopd_decoded_key(path text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT string_agg(CASE WHEN segment ~ '[%\x01-\x1f\x7f]' THEN hopd_segment_key(segment)
                               ELSE normalize(segment, NFC) END, '/' ORDER BY n)
        FROM string_to_table(path, '/') WITH ORDINALITY s(segment, n));

CREATE FUNCTION hopd_exact_key(alias text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN starts_with(alias COLLATE "C", '/') THEN '' ELSE '/' END
    || CASE WHEN alias COLLATE "C" ~ '[^ -$&-~]' THEN hopd_decoded_key(alias) ELSE alias END;

CREATE FUNCTION hopd_lookup_key(alias text, matching text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN matching = 'exact' THEN hopd_exact_key(alias)
            WHEN right(alias, 1) = '/' THEN lower(hopd_exact_key(left(alias, -1)) COLLATE "C")
            ELSE lower(hopd_exact_key(alias) COLLATE "C") END;

CREATE DOMAIN hopd_time AS timestamptz
    CHECK (VALUE BETWEEN '0001-01-01T00:00:00Z' AND '9999-12-30T22:00:00Z');

CREATE TABLE domains (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    hostname text NOT NULL UNIQUE CHECK (hostname COLLATE "C" ~ '^[][a-z0-9_.:-]*[]a-z0-9_-]$'),
    is_default boolean GENERATED ALWAYS AS (hostname = 'default') STORED,
        verified_at hopd_time,
    tls_asked_at hopd_time,
    ssl_status text GENERATED ALWAYS AS (CASE WHEN verified_at IS NULL OR hostname = 'default' THEN 'none'
        WHEN tls_asked_at IS NULL THEN 'pending' ELSE 'active' END) STORED,

    root_redirect_url text,
    not_found_url text,
    matching text NOT NULL DEFAULT 'forgiving' CHECK (matching IN ('forgiving', 'exact')),
    block_bots boolean NOT NULL DEFAULT false,
    block_bots_enforced boolean NOT NULL DEFAULT false CHECK (block_bots OR NOT block_bots_enforced),
    signing_secret bytea NOT NULL CHECK (length(signing_secret) = 32)
        DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())),
    created_at hopd_time NOT NULL DEFAULT now(),
    -- A removed name keeps its row, or it would start serving the default domain's links.
    deleted_at hopd_time,
    UNIQUE (id, matching)
);
INSERT INTO domains (id, hostname, verified_at)
VALUES ('00000000-0000-4000-8000-0000000000d1', 'default', now());

CREATE TABLE links (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    domain_id uuid NOT NULL DEFAULT '00000000-0000-4000-8000-0000000000d1',
    alias text NOT NULL,
    primary_url text,
    redirect_status smallint NOT NULL DEFAULT 302
        CHECK (redirect_status IN (301, 302, 303, 307, 308, 410)),
    status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'disabled', 'archived')),
    starts_at hopd_time,
    expires_at hopd_time,
    expired_url text,
    forward_query boolean NOT NULL DEFAULT true,
    forward_path boolean NOT NULL DEFAULT false,
    rules jsonb,
        split jsonb,
    split_changed_at hopd_time,

    fallback_url text,
    bot_blocking text NOT NULL DEFAULT 'inherit' CHECK (bot_blocking IN ('inherit', 'on', 'off')),
    password_hash text,
    require_signature boolean NOT NULL DEFAULT false,
    max_clicks bigint,
    one_time boolean NOT NULL DEFAULT false,
    confirm boolean NOT NULL DEFAULT false,
    title text,
    tags text[] NOT NULL DEFAULT '{}',
    created_at hopd_time NOT NULL DEFAULT now(),
    -- A copy of the domain's. Changing that one recomputes the keys, or fails if two would clash.
    matching text NOT NULL,
    lookup_key text COLLATE "C" GENERATED ALWAYS AS (hopd_lookup_key(alias, matching)) STORED,
    CONSTRAINT one_link_for_each_path UNIQUE (domain_id, lookup_key),
    FOREIGN KEY (domain_id, matching) REFERENCES domains (id, matching) ON UPDATE CASCADE,
    CONSTRAINT a_target_unless_410 CHECK (CASE redirect_status
        WHEN 410 THEN primary_url IS NULL ELSE num_nonnulls(primary_url, split, fallback_url) > 0 END),
    CONSTRAINT alias_of_at_most_2000_bytes CHECK (octet_length(lookup_key) <= 2000),
    CONSTRAINT forward_path_on_one_segment CHECK (NOT forward_path OR lookup_key !~ '^/[^/]*/.')
);

CREATE FUNCTION hopd_copy_matching() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    NEW.matching := coalesce((SELECT matching FROM domains WHERE id = NEW.domain_id), 'forgiving');
    RETURN NEW;
END $$;
CREATE TRIGGER copy_matching BEFORE INSERT ON links
    FOR EACH ROW WHEN (NEW.matching IS NULL) EXECUTE FUNCTION hopd_copy_matching();
CREATE TRIGGER copy_matching_on_move BEFORE UPDATE OF domain_id ON links
    FOR EACH ROW EXECUTE FUNCTION hopd_copy_matching();

-- One row for each statement. A position names a state of the database: they rise in commit order,
-- and being times too, are not issued again after a restore or a failover.
CREATE TABLE hopd_changes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    position bigint UNIQUE,
    change jsonb NOT NULL
);
CREATE SEQUENCE hopd_positions;

-- The miss path's one query. As a function it is planned once a connection, through any pooler.
-- It gives the position that it read at, and each link found with its place among the keys.
CREATE FUNCTION hopd_look_up(domain_ids uuid[], keys text[])
RETURNS TABLE (read_in bigint, n bigint, link json)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    read_in := (SELECT coalesce(max(position), 0) FROM hopd_changes);
    RETURN NEXT;
    RETURN QUERY SELECT read_in, wanted.n, row_to_json(l)
    FROM unnest(domain_ids, keys) WITH ORDINALITY wanted(domain_id, key, n), LATERAL (
        SELECT id, primary_url, redirect_status, status, starts_at, expires_at, expired_url,
               forward_query, forward_path, rules, split, fallback_url, bot_blocking,
               require_signature, max_clicks, one_time, confirm,
               coalesce(password_hash <> '', false) AS has_password,
               forward_path AND right(lookup_key, 1) <> '/' AND NOT EXISTS (
                   SELECT FROM links below WHERE below.domain_id = own.domain_id
                   AND below.lookup_key >= own.lookup_key || '/'
                   AND below.lookup_key < own.lookup_key || '0') AS covers_subtree
        FROM links own WHERE domain_id = wanted.domain_id AND lookup_key = wanted.key LIMIT 1) l;
END $$;

CREATE FUNCTION hopd_announce() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    next_position bigint;
BEGIN
    -- Held from here to the commit, which is why this trigger is deferred.
    PERFORM pg_advisory_xact_lock(x'686f7064'::int, 1);
    next_position := setval('hopd_positions', greatest(
        nextval('hopd_positions'), (extract(epoch FROM clock_timestamp()) * 1000000)::bigint));
    UPDATE hopd_changes SET position = next_position WHERE id = NEW.id;
    PERFORM pg_notify('hopd_v1_' || replace(id::text, '-', ''),
                      jsonb_build_object('position', next_position, 'change', NEW.change)::text)
    FROM hopd_install;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON hopd_changes DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION hopd_announce();

CREATE FUNCTION hopd_log_links() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    most CONSTANT int := 100;
    keys jsonb := '[]';
    change jsonb := '"all"';
BEGIN
    IF current_setting('hopd.all_logged', true) = 'yes' THEN
        RETURN NULL;
    END IF;
    IF TG_OP IN ('UPDATE', 'DELETE') THEN
        keys := (SELECT coalesce(jsonb_agg(jsonb_build_array(domain_id, lookup_key)), '[]')
                 FROM (SELECT * FROM old_rows LIMIT most + 1) r);
    END IF;
    IF TG_OP IN ('UPDATE', 'INSERT') THEN
        keys := keys || (SELECT coalesce(jsonb_agg(jsonb_build_array(domain_id, lookup_key)), '[]')
                         FROM (SELECT * FROM new_rows LIMIT most + 1) r);
    END IF;
    IF TG_OP <> 'TRUNCATE' THEN
        IF keys = '[]' THEN
            RETURN NULL;
        END IF;
        -- The link at a first segment is cached with whether any lies below it.
        SELECT jsonb_agg(DISTINCT affected) INTO keys
        FROM jsonb_array_elements(keys) own, LATERAL (VALUES
            (own), (jsonb_build_array(own -> 0, '/' || split_part(own ->> 1, '/', 2)))) v(affected);
        -- A notification holds less than 8000 bytes.
        IF jsonb_array_length(keys) <= most AND octet_length(keys::text) < 7900 THEN
            change := jsonb_build_object('links', keys);
        END IF;
    END IF;
    IF change = '"all"' THEN
        PERFORM set_config('hopd.all_logged', 'yes', true);
    END IF;
    INSERT INTO hopd_changes (change) VALUES (change);
    RETURN NULL;
END $$;
CREATE TRIGGER log_insert AFTER INSERT ON links REFERENCING NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_log_links();
CREATE TRIGGER log_update AFTER UPDATE ON links REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_log_links();
CREATE TRIGGER log_delete AFTER DELETE ON links REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_log_links();
CREATE TRIGGER log_truncate AFTER TRUNCATE ON links
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_log_links();

CREATE FUNCTION hopd_log_domains() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO hopd_changes (change) VALUES ('"domains"');
    RETURN NULL;
END $$;
CREATE TRIGGER log_any AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON domains
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_log_domains();

-- Bulk loaders switch ordinary triggers off with session_replication_role.
ALTER TABLE hopd_changes ENABLE ALWAYS TRIGGER announce;
ALTER TABLE domains ENABLE ALWAYS TRIGGER log_any;
ALTER TABLE links
    ENABLE ALWAYS TRIGGER copy_matching, ENABLE ALWAYS TRIGGER copy_matching_on_move,
    ENABLE ALWAYS TRIGGER log_insert, ENABLE ALWAYS TRIGGER log_update,
    ENABLE ALWAYS TRIGGER log_delete, ENABLE ALWAYS TRIGGER log_truncate;

-- Whether every change is being announced. A restore, or DISABLE TRIGGER, makes changes that are
-- not; it also rewrites the triggers' catalog rows, and then everything is announced as changed.
CREATE FUNCTION hopd_check_triggers() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    working int;
    seen text;
BEGIN
    SELECT count(*), string_agg(oid || ':' || xmin, ' ' ORDER BY oid) INTO working, seen FROM pg_trigger
    WHERE tgrelid IN ('links'::regclass, 'domains'::regclass, 'hopd_changes'::regclass)
      AND tgname IN ('announce', 'log_insert', 'log_update', 'log_delete', 'log_truncate', 'log_any')
      AND tgenabled IN ('A', 'O');
    IF working = 6 THEN
        UPDATE hopd_install SET triggers_seen = seen WHERE triggers_seen IS DISTINCT FROM seen;
        IF FOUND THEN
            INSERT INTO hopd_changes (change) VALUES ('"all"'), ('"domains"');
        END IF;
    END IF;
    RETURN working = 6;
END $$;
SELECT hopd_check_triggers();

-- A click names its arm by position, so earlier clicks say nothing of today's arms.
CREATE FUNCTION hopd_date_split() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.split_changed_at := clock_timestamp();
    RETURN NEW;
END $$;
CREATE TRIGGER date_split BEFORE UPDATE OF split ON links FOR EACH ROW
    WHEN (OLD.split IS DISTINCT FROM NEW.split) EXECUTE FUNCTION hopd_date_split();
