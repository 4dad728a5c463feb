-- Who is signed in to the console. Only a hash of each session's cookie is stored.
CREATE TABLE console_sessions (
    secret_hash bytea PRIMARY KEY,
    key_id uuid NOT NULL REFERENCES api_keys ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON console_sessions (key_id);

-- A session's file between two pages, which different replicas may serve: a spreadsheet that waits to
-- be confirmed, or the result of importing one. It is encrypted with the session's cookie.
CREATE TABLE console_files (
    session_hash bytea PRIMARY KEY,
    contents bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE console_files ALTER contents SET STORAGE EXTERNAL;

SELECT hopd_grant_to_holders('INSERT', 'analytics_salts', 'SELECT, INSERT, UPDATE, DELETE ON console_sessions, console_files');
