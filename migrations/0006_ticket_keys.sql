-- The keys that seal TLS session tickets, one for each period of six hours since 1970. A deleted key
-- should be gone for good, so the table is unlogged, which keeps it out of WAL archives and standbys.
-- A crash empties it, and the replicas then store their keys again.
CREATE UNLOGGED TABLE hopd_ticket_keys (
    period bigint PRIMARY KEY,
    secret bytea NOT NULL CHECK (length(secret) = 32)
);

-- Only a daemon's role writes the visitors' salts, and it needs this table too.
DO $$
DECLARE
    daemon regrole;
BEGIN
    FOR daemon IN SELECT DISTINCT grantee FROM pg_class, aclexplode(relacl)
                  WHERE oid = 'analytics_salts'::regclass AND privilege_type = 'INSERT' AND grantee <> 0 LOOP
        EXECUTE format('GRANT SELECT, INSERT, DELETE ON hopd_ticket_keys TO %s', daemon);
    END LOOP;
END $$;
