-- hopd_pass, without a lock on the link. Any UPDATE of `links` conflicts with even the weakest, since it may
-- change the generated key, so an edit left open would hold up its link's visitors and all in their batch.
-- Each link's counters are written once: a second write would check the foreign key, and so take that lock.
CREATE OR REPLACE FUNCTION hopd_pass(link_ids uuid[], take_turns boolean[], only_look boolean[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    link uuid;
    click_limit bigint;
    spent bigint;
    turn bigint;
    writes boolean;
    is_locked boolean;
BEGIN
    FOR i IN 1 .. cardinality(link_ids) LOOP
        IF link_ids[i] IS DISTINCT FROM link THEN
            link := link_ids[i];
            is_locked := false;
            SELECT least(max_clicks, CASE WHEN one_time THEN 1 END), coalesce(consumed, 0), coalesce(rotation, 0)
            INTO click_limit, spent, turn
            FROM links LEFT JOIN link_click_budget ON link_id = id WHERE id = link;
        END IF;
        writes := NOT only_look[i] AND coalesce(spent < click_limit, take_turns[i]);
        WHILE writes AND NOT is_locked LOOP
            -- A link's very first click does wait for an open edit.
            INSERT INTO link_click_budget SELECT id FROM links
            WHERE id = link AND NOT EXISTS (SELECT FROM link_click_budget WHERE link_id = link)
            FOR KEY SHARE ON CONFLICT DO NOTHING;
            SELECT consumed, rotation INTO spent, turn FROM link_click_budget WHERE link_id = link FOR NO KEY UPDATE;
            is_locked := FOUND OR NOT EXISTS (SELECT FROM links WHERE id = link);
        END LOOP;
        -- The turn is NULL if the link is gone.
        IF spent >= click_limit THEN
            RETURN NEXT NULL;
        ELSE
            RETURN NEXT turn;
            spent := spent + (writes AND click_limit IS NOT NULL)::int;
            turn := turn + (writes AND take_turns[i])::int;
        END IF;
        IF is_locked AND turn IS NOT NULL AND link_ids[i + 1] IS DISTINCT FROM link THEN
            UPDATE link_click_budget SET consumed = spent, rotation = turn WHERE link_id = link;
        END IF;
    END LOOP;
END $$;
