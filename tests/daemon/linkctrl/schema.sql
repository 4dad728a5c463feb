-- The columns of LinkCtrl 0.3.0 that a redirect tier uses, and a role with the grants of docs/linkctrl.md.

CREATE TABLE goose_db_version (version_id bigint NOT NULL, is_applied boolean NOT NULL);
INSERT INTO goose_db_version SELECT n, true FROM generate_series(100, 4400, 100) n;

CREATE TABLE workspaces (id uuid PRIMARY KEY, signing_secret bytea, deleted_at timestamptz);
INSERT INTO workspaces VALUES ('22222222-2222-4222-8222-222222222222');

CREATE TABLE domains (
    id uuid PRIMARY KEY, hostname text NOT NULL, is_default boolean NOT NULL DEFAULT false,
    verified_at timestamptz, ssl_status text NOT NULL DEFAULT 'none', root_redirect_url text,
    block_bots boolean NOT NULL DEFAULT false, block_bots_enforced boolean NOT NULL DEFAULT false,
    updated_at timestamptz NOT NULL DEFAULT now(), deleted_at timestamptz);
INSERT INTO domains VALUES ('00000000-0000-4000-8000-0000000000d1', 'default', true);

-- The id columns have defaults only to keep the tests' statements short.
CREATE TABLE links (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    workspace_id uuid NOT NULL DEFAULT '22222222-2222-4222-8222-222222222222',
    domain_id uuid NOT NULL DEFAULT '00000000-0000-4000-8000-0000000000d1',
    alias text NOT NULL, primary_url text NOT NULL, status text NOT NULL DEFAULT 'active',
    expires_at timestamptz, password_hash text, max_clicks bigint,
    one_time boolean NOT NULL DEFAULT false, require_signature boolean NOT NULL DEFAULT false,
    forward_query boolean NOT NULL DEFAULT false, forward_path boolean NOT NULL DEFAULT false,
    bot_blocking text NOT NULL DEFAULT 'inherit', click_count bigint NOT NULL DEFAULT 0,
    last_click_at timestamptz, deleted_at timestamptz);
CREATE UNIQUE INDEX ON links (domain_id, alias) WHERE deleted_at IS NULL;

CREATE TABLE destinations (
    id uuid PRIMARY KEY, link_id uuid, url text NOT NULL, weight int NOT NULL DEFAULT 100,
    position int NOT NULL DEFAULT 0, deleted_at timestamptz);
CREATE TABLE routing_rules (
    id uuid PRIMARY KEY, link_id uuid, destination_id uuid NOT NULL, priority int NOT NULL DEFAULT 100,
    conditions jsonb NOT NULL DEFAULT '{}', kind text NOT NULL DEFAULT 'match',
    enabled boolean NOT NULL DEFAULT true, created_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE qr_codes (
    id uuid PRIMARY KEY, link_id uuid, slug text NOT NULL DEFAULT '', created_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE link_click_budget (
    link_id uuid PRIMARY KEY REFERENCES links, workspace_id uuid NOT NULL REFERENCES workspaces,
    consumed bigint NOT NULL DEFAULT 0, rotation bigint NOT NULL DEFAULT 0, exhausted_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE analytics_salts (
    valid_on date PRIMARY KEY, salt bytea NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
    purge_at timestamptz NOT NULL);
CREATE TABLE click_events (
    id uuid, link_id uuid NOT NULL, workspace_id uuid NOT NULL, occurred_at timestamptz, visitor_hash bytea,
    is_first_visit boolean NOT NULL DEFAULT false, country text, region text, city text, device text,
    browser text, os text, language text, referrer_host text, is_bot boolean NOT NULL DEFAULT false,
    latency_us int, destination_id uuid, PRIMARY KEY (id, occurred_at)) PARTITION BY RANGE (occurred_at);
CREATE TABLE click_events_default PARTITION OF click_events DEFAULT;

CREATE TABLE tags (id uuid PRIMARY KEY, name text NOT NULL);
CREATE TABLE link_tags (link_id uuid, tag_id uuid);

CREATE PROCEDURE route(of_alias text, kind text, url text, conditions jsonb = '{}', weight int = 100)
LANGUAGE sql AS $$
    WITH added AS (
        INSERT INTO destinations SELECT md5(url)::uuid, id, url, weight, (SELECT count(*) FROM destinations)
        FROM links WHERE alias = of_alias RETURNING id, link_id)
    INSERT INTO routing_rules SELECT id, link_id, id, 100, conditions, kind FROM added
$$;

REVOKE CREATE ON SCHEMA public FROM PUBLIC;
