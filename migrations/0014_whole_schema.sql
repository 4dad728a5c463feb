-- pg_dump writes tables in the order of their names, so a restore brings this row back last.
-- Until then, the other tables may lack rows.
CREATE TABLE zz_hopd_restored (is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row));
INSERT INTO zz_hopd_restored DEFAULT VALUES;

-- Set on links whose job has failed. They are tried again apart from the others, from this time on.
ALTER TABLE hopd_pending_links ADD COLUMN retry_at timestamptz;

-- Takes a table, a sequence or a function away from the roles that stand for anybody. Supabase's
-- default privileges give `anon` and `authenticated` everything that is created.
CREATE FUNCTION hopd_revoke_from_anybody(what text, acl aclitem[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    holder text;
BEGIN
    FOR holder IN SELECT DISTINCT coalesce(rolname, 'PUBLIC') FROM aclexplode(acl) LEFT JOIN pg_roles r ON r.oid = grantee
                  WHERE grantee = 0 OR rolname IN ('anon', 'authenticated') LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', what, holder);
    END LOOP;
END $$;

-- Anybody may call the functions from here on, so none of them runs with its owner's privileges.
-- What a caller can do through them follows from its privileges on the tables.

-- Adding a row makes that month's partition of the clicks. Logical replication copies no DDL, but it
-- copies the row, and so a subscriber gets the partition before the month's first click.
CREATE TABLE hopd_click_months (starts_at timestamptz PRIMARY KEY);

CREATE FUNCTION hopd_make_click_partition() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET timezone = 'UTC' AS $$
DECLARE
    first timestamptz := date_trunc('month', NEW.starts_at);
    name text := 'click_events_' || to_char(first, 'YYYY_MM');
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f7064'::int, 4);
    IF to_regclass(name) IS NULL THEN
        EXECUTE format('CREATE TABLE %I (LIKE click_events INCLUDING DEFAULTS)', name);
        PERFORM hopd_revoke_from_anybody(quote_ident(name), relacl) FROM pg_class WHERE oid = to_regclass(name);
        EXECUTE format('ALTER TABLE %I REPLICA IDENTITY FULL', name);
        -- Attaching, unlike PARTITION OF, does not wait for readers of the other months.
        EXECUTE format('ALTER TABLE click_events ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)',
                       name, first, first + interval '1 month');
    END IF;
    RETURN NEW;
EXCEPTION WHEN duplicate_table OR unique_violation THEN
    RETURN NEW;
END $$;
CREATE TRIGGER make_partition BEFORE INSERT ON hopd_click_months FOR EACH ROW EXECUTE FUNCTION hopd_make_click_partition();
ALTER TABLE hopd_click_months ENABLE ALWAYS TRIGGER make_partition;

CREATE OR REPLACE FUNCTION hopd_add_click_month(moment timestamptz) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET timezone = 'UTC' AS $$
BEGIN
    IF to_regclass('click_events_' || to_char(moment, 'YYYY_MM')) IS NULL THEN
        INSERT INTO hopd_click_months VALUES (date_trunc('month', moment)) ON CONFLICT (starts_at) DO NOTHING;
    END IF;
END $$;

-- Whether every change is being announced. A restore, or DISABLE TRIGGER, makes changes that are
-- not; it also rewrites the triggers' catalog rows, and then everything is announced as changed.
CREATE OR REPLACE FUNCTION hopd_check_triggers() RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    working int;
    seen text;
BEGIN
    SELECT count(*), string_agg(oid || ':' || xmin, ' ' ORDER BY oid) INTO working, seen FROM pg_trigger
    WHERE tgrelid IN ('links'::regclass, 'domains'::regclass, 'hopd_changes'::regclass)
      AND tgname IN ('announce', 'log_insert', 'log_update', 'log_delete', 'log_truncate', 'log_any')
      AND tgenabled IN ('A', 'O');
    IF working = 6 AND seen IS DISTINCT FROM (SELECT triggers_seen FROM hopd_install) THEN
        UPDATE hopd_install SET triggers_seen = seen WHERE triggers_seen IS DISTINCT FROM seen;
        IF FOUND THEN
            INSERT INTO hopd_changes (change) VALUES ('"all"'), ('"domains"');
        END IF;
    END IF;
    RETURN working = 6;
END $$;

ALTER FUNCTION hopd_is_retired SECURITY INVOKER;

SELECT hopd_grant_to_holders('SELECT', 'hopd_migrations', 'SELECT ON zz_hopd_restored'),
       hopd_grant_to_holders('INSERT', 'click_events', 'SELECT, INSERT ON hopd_click_months'),
       hopd_grant_to_holders('INSERT', 'links', 'SELECT ON hopd_retired_aliases');
