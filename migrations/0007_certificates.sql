-- The ACME account and certificates that replicas share. `record` is JSON, and holds private keys.
CREATE TABLE hopd_acme (
    authority text,
    name text,
    version bigint NOT NULL,
    record text NOT NULL,
    PRIMARY KEY (authority, name)
);

-- The challenges that each replica answers. The authority may reach any replica, so it is asked to
-- validate a name only when all of them are ready.
CREATE UNLOGGED TABLE hopd_acme_replicas (
    id uuid PRIMARY KEY,
    authority text NOT NULL,
    challenges text[] NOT NULL,
    seen_at timestamptz NOT NULL
);

-- The domain has no valid certificate, because its order failed or its certificate expired.
ALTER TABLE domains ADD COLUMN tls_failed boolean NOT NULL DEFAULT false;

-- Only a daemon's role writes the visitors' salts, and it needs these tables too.
DO $$
DECLARE
    daemon regrole;
BEGIN
    FOR daemon IN SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl)
                  WHERE oid = 'analytics_salts'::regclass AND privilege_type = 'INSERT' AND grantee <> 0 LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON hopd_acme, hopd_acme_replicas TO %s', daemon);
    END LOOP;
END $$;
