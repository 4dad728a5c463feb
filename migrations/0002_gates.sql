-- What gates and rotations count. None of it is ever cached.

CREATE TABLE link_click_budget (
    link_id uuid PRIMARY KEY REFERENCES links ON DELETE CASCADE,
    consumed bigint NOT NULL DEFAULT 0 CHECK (consumed >= 0),
    rotation bigint NOT NULL DEFAULT 0 CHECK (rotation >= 0)
);

-- Lets each visitor through in order: spends a click if the link has a limit, and takes a turn if
-- asked to. Gives the visitor's turn, or NULL if the link is spent. Callers sort by link, so that
-- replicas cannot deadlock.
CREATE FUNCTION hopd_pass(link_ids uuid[], take_turns boolean[], only_look boolean[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    click_limit bigint;
    turn bigint;
BEGIN
    FOR i IN 1 .. cardinality(link_ids) LOOP
        turn := NULL;
        SELECT least(max_clicks, CASE WHEN one_time THEN 1 END) INTO click_limit
        FROM links WHERE id = link_ids[i] FOR KEY SHARE;
        IF NOT FOUND OR click_limit < 1 THEN
            NULL;
        ELSIF only_look[i] OR (click_limit IS NULL AND NOT take_turns[i]) THEN
            SELECT coalesce(rotation, 0) INTO turn
            FROM (SELECT link_ids[i] AS link_id) l LEFT JOIN link_click_budget USING (link_id)
            WHERE click_limit IS NULL OR coalesce(consumed, 0) < click_limit;
        ELSE
            INSERT INTO link_click_budget AS b
            VALUES (link_ids[i], (click_limit IS NOT NULL)::int, take_turns[i]::int)
            ON CONFLICT (link_id) DO UPDATE
                SET consumed = b.consumed + excluded.consumed, rotation = b.rotation + excluded.rotation
                WHERE click_limit IS NULL OR b.consumed < click_limit
            RETURNING rotation - take_turns[i]::int INTO turn;
        END IF;
        RETURN NEXT turn;
    END LOOP;
END $$;

-- Token buckets, each kept as the time at which it is full again. Their names are hashes.
CREATE UNLOGGED TABLE hopd_attempts (
    bucket bigint PRIMARY KEY,
    full_at timestamptz NOT NULL
);

-- Takes a token from every bucket and gives 0, or takes none and gives the seconds to wait.
-- With `tokens` at -1 it puts them back.
CREATE FUNCTION hopd_attempt(buckets bigint[], a_minute int[], tokens int)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    wait int;
BEGIN
    PERFORM pg_advisory_xact_lock(x'686f7064'::int, 3);
    SELECT ceil(max(extract(epoch FROM full_at - clock_timestamp()) + 60.0 / rate - 60.001)) INTO wait
    FROM unnest(buckets, a_minute) b(bucket, rate) JOIN hopd_attempts USING (bucket);
    IF tokens > 0 AND wait > 0 THEN
        RETURN wait;
    END IF;
    INSERT INTO hopd_attempts
    SELECT bucket, greatest(full_at, clock_timestamp()) + tokens * interval '1 minute' / rate
    FROM unnest(buckets, a_minute) b(bucket, rate) LEFT JOIN hopd_attempts USING (bucket)
    ON CONFLICT (bucket) DO UPDATE SET full_at = excluded.full_at;
    RETURN 0;
END $$;
