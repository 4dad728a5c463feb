-- The lines of hopd's click log. docs/clickhouse.md says how to load and query them.
CREATE TABLE IF NOT EXISTS clicks (
    at DateTime64(6, 'UTC'),
    source String,
    link_id Nullable(UUID),
    status UInt16,
    served_by LowCardinality(String),
    visitor_hash FixedString(32),
    is_bot Bool,
    country LowCardinality(String),
    device LowCardinality(String),
    browser LowCardinality(String),
    os LowCardinality(String),
    language LowCardinality(String),
    referrer_host String,
    utm_source String,
    utm_medium String,
    utm_campaign String,
    latency_us UInt32
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(at)
ORDER BY (toDate(at), source, at)
-- This lets a file's name stand as its insert's token, so that loading the file twice adds nothing.
SETTINGS non_replicated_deduplication_window = 10000
