-- Text in the form in which it is compared without regard to case, as `fold` in src/link/text.rs makes
-- it. The collations are named because the database's own may know only ASCII, or be Turkish.
CREATE FUNCTION hopd_fold(words text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN octet_length(words) = length(words) THEN lower(words COLLATE "C")
            ELSE replace(lower(words COLLATE "und-x-icu") COLLATE "C", 'ς', 'σ') END;

-- Tags that differ only in case become one.
CREATE FUNCTION hopd_fold_all(tags text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ARRAY(SELECT DISTINCT hopd_fold(tag) COLLATE "C" FROM unnest(tags) tag WHERE tag IS NOT NULL ORDER BY 1);
