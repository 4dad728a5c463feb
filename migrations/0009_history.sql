-- The history of links. A row of `links` is its link's newest version, and triggers move each version
-- that it replaces to `link_history`. Adding a link therefore writes no second row.

-- Makes a grant to every role that has a privilege on an older table.
CREATE FUNCTION hopd_grant_to_holders(privilege text, model regclass, what text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    holder regrole;
BEGIN
    FOR holder IN SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl)
                  WHERE oid = model AND privilege_type = privilege AND grantee <> 0 LOOP
        EXECUTE format('GRANT %s TO %s', what, holder);
    END LOOP;
END $$;

-- The API names its caller in a setting, which counts only for a daemon's role. `current_user` would
-- be a trigger's owner.
CREATE FUNCTION hopd_author() RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN current_setting('hopd.author', true) <> '' AND has_table_privilege(
                coalesce(nullif(current_setting('role'), 'none'), session_user), 'analytics_salts'::regclass, 'INSERT')
            THEN current_setting('hopd.author')
            ELSE 'role ' || coalesce(nullif(current_setting('role'), 'none'), session_user) END;

-- The defaults are set apart, so that the links that exist already get no author.
ALTER TABLE links ADD COLUMN edits int NOT NULL DEFAULT 0, ADD COLUMN changed_at timestamptz, ADD COLUMN changed_by text;
ALTER TABLE links ALTER changed_at SET DEFAULT clock_timestamp(), ALTER changed_by SET DEFAULT hopd_author();
ALTER TABLE domains ADD COLUMN erased_at timestamptz;

CREATE TABLE link_history (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    link_id uuid NOT NULL,
    host text NOT NULL,
    -- The forgiving key, which finds the version whatever the domain's matching is later.
    path text COLLATE "C" NOT NULL,
    link jsonb NOT NULL,
    replaced_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- NULL if another version followed.
    deleted_by text
);
CREATE INDEX ON link_history (link_id);
CREATE INDEX ON link_history (host, path);
CREATE INDEX ON link_history (replaced_at);

-- Aliases that look random and were in use. They are kept for ever, since they may be in print.
CREATE TABLE hopd_retired_aliases (path text COLLATE "C" PRIMARY KEY);

CREATE FUNCTION hopd_is_retired(alias text) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    RETURN EXISTS (SELECT FROM hopd_retired_aliases WHERE path = '/' || alias);
END $$;

CREATE FUNCTION hopd_stamp_link() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    compared record;
BEGIN
    IF TG_OP = 'INSERT' THEN
        NEW.edits := 0;
        NEW.changed_at := clock_timestamp();
        NEW.changed_by := hopd_author();
        RETURN NEW;
    END IF;
    NEW.edits := OLD.edits;
    NEW.changed_at := OLD.changed_at;
    NEW.changed_by := OLD.changed_by;
    -- These two follow from the domain and the alias.
    compared := NEW;
    compared.matching := OLD.matching;
    compared.lookup_key := OLD.lookup_key;
    IF compared IS DISTINCT FROM OLD THEN
        NEW.edits := OLD.edits + 1;
        NEW.changed_at := clock_timestamp();
        NEW.changed_by := hopd_author();
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER stamp BEFORE UPDATE ON links FOR EACH ROW EXECUTE FUNCTION hopd_stamp_link();
-- A row that is copied from another must not keep its author.
CREATE TRIGGER stamp_copy BEFORE INSERT ON links FOR EACH ROW
    WHEN (NEW.edits <> 0 OR (NEW.changed_at >= now()) IS NOT TRUE OR NEW.changed_by IS DISTINCT FROM hopd_author())
    EXECUTE FUNCTION hopd_stamp_link();

-- The arguments name the rows before and after the statement. EXECUTE plans anew each time: a plan
-- that was made for one row would take hours for a million.
CREATE FUNCTION hopd_keep_history() RETURNS trigger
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
            INSERT INTO hopd_retired_aliases SELECT path FROM replaced
            WHERE frees_alias AND path COLLATE "C" ~ '^/[2-9a-z]{8}$' ON CONFLICT DO NOTHING)
        INSERT INTO link_history (link_id, host, path, link, deleted_by)
        SELECT id, hostname, path, link, deleted_by FROM replaced$sql$, TG_ARGV[0], TG_ARGV[1]);
    RETURN NULL;
END $$;
CREATE TRIGGER keep_updated AFTER UPDATE ON links REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_keep_history('old_rows', 'new_rows');
CREATE TRIGGER keep_deleted AFTER DELETE ON links REFERENCING OLD TABLE AS old_rows
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_keep_history('old_rows', '(SELECT * FROM links LIMIT 0)');
CREATE TRIGGER keep_truncated BEFORE TRUNCATE ON links
    FOR EACH STATEMENT EXECUTE FUNCTION hopd_keep_history('links', '(SELECT * FROM links LIMIT 0)');

-- The counters of deleted links, so that restoring one cannot open it again.
CREATE TABLE deleted_link_budget (LIKE link_click_budget INCLUDING ALL);

CREATE FUNCTION hopd_keep_budget() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO deleted_link_budget SELECT * FROM link_click_budget
        ON CONFLICT (link_id) DO UPDATE SET consumed = excluded.consumed, rotation = excluded.rotation;
    ELSIF NOT EXISTS (SELECT FROM links WHERE id = OLD.link_id) THEN
        INSERT INTO deleted_link_budget SELECT OLD.*
        ON CONFLICT (link_id) DO UPDATE SET consumed = excluded.consumed, rotation = excluded.rotation;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER keep_deleted AFTER DELETE ON link_click_budget FOR EACH ROW EXECUTE FUNCTION hopd_keep_budget();
CREATE TRIGGER keep_truncated_budget BEFORE TRUNCATE ON links FOR EACH STATEMENT EXECUTE FUNCTION hopd_keep_budget();

ALTER TABLE links ENABLE ALWAYS TRIGGER stamp, ENABLE ALWAYS TRIGGER keep_updated, ENABLE ALWAYS TRIGGER keep_deleted,
    ENABLE ALWAYS TRIGGER keep_truncated, ENABLE ALWAYS TRIGGER keep_truncated_budget;

-- Only a daemon's role writes the visitors' salts. Whoever may read the links may read their history.
SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, DELETE ON link_history, deleted_link_budget'),
       hopd_grant_to_holders('SELECT', 'links', 'SELECT ON link_history, deleted_link_budget');
