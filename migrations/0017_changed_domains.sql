-- A removed domain whose host has gone back to the default domain.
ALTER TABLE domains ADD COLUMN released boolean NOT NULL DEFAULT false;

-- The hosts that replicas have as --public-url, so that commands know them too.
CREATE TABLE hopd_public_hosts (host text PRIMARY KEY, seen_at timestamptz NOT NULL DEFAULT now());

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, INSERT, UPDATE ON hopd_public_hosts'),
       hopd_grant_to_holders('SELECT', 'domains', 'SELECT ON hopd_public_hosts');
