-- Headers to add to answers, as in {"Name": "value"}.
ALTER TABLE links ADD COLUMN headers jsonb;
ALTER TABLE domains ADD COLUMN headers jsonb;

CREATE OR REPLACE FUNCTION hopd_look_up(domain_ids uuid[], keys text[])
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
               require_signature, max_clicks, one_time, confirm, headers,
               coalesce(password_hash <> '', false) AS has_password,
               forward_path AND right(lookup_key, 1) <> '/' AND NOT EXISTS (
                   SELECT FROM links below WHERE below.domain_id = own.domain_id
                   AND below.lookup_key >= own.lookup_key || '/'
                   AND below.lookup_key < own.lookup_key || '0') AS covers_subtree
        FROM links own WHERE domain_id = wanted.domain_id AND lookup_key = wanted.key LIMIT 1) l;
END $$;
