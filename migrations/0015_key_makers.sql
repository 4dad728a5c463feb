-- `maker_id` is the key that a key was made with, and `made_by` names the maker as a link's history would.
-- The keys that exist already have neither, so the default is set apart.
ALTER TABLE api_keys
    ADD COLUMN maker_id uuid REFERENCES api_keys ON DELETE CASCADE,
    ADD COLUMN made_by text,
    ADD COLUMN last_used_at hopd_time;
ALTER TABLE api_keys ALTER made_by SET DEFAULT hopd_author();
CREATE INDEX ON api_keys (maker_id);

-- The admin token's sessions have no row in console_sessions, so those that have been ended are listed here.
CREATE TABLE console_sign_outs (
    secret_hash bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, INSERT, UPDATE, DELETE ON console_sign_outs');

-- For a key that a tenant made: the domains of the key that the operator gave that tenant.
ALTER TABLE api_keys ADD COLUMN tenant_domains text[];
