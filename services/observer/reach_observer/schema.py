"""The stored format. A change to it needs a new version, and steps that lead there from the last."""

from reach_common.wire.events import Event

VERSION = 1
# Traffic is summed over periods of each of these lengths, in seconds. Each divides the next, and a day.
STEPS = (10, 600, 21600)
FLOW = "source, capability, agent, version, kind, protocol"

VERSIONS = "CREATE TABLE IF NOT EXISTS reach_versions (version UInt32) ENGINE = MergeTree ORDER BY version"

# Merging many parts at once rewrites each event fewer times. Replaced parts would otherwise stay for 8 minutes.
_PARTS = """
merge_selector_base = 16, old_parts_lifetime = 10, default_compression_codec = 'LZ4',
non_replicated_deduplication_window = 1000
"""

_WORDS = ("tenant", *FLOW.split(", "), "instance_id", "code", "key", "faults")
# The fields that are stored in another form than they are sent in. Parsing straight into LowCardinality is slow.
_CONVERTED = {
    **{name: f"LowCardinality(String) DEFAULT sent_{name}" for name in _WORDS},
    "id": "FixedString(16) DEFAULT unhex(sent_id) CODEC(NONE)",
    "trace_id": "FixedString(16) DEFAULT unhex(sent_trace_id)",
    "parent_id": "FixedString(8) DEFAULT unhex(sent_parent_id)",
}

_EVENTS = f"""
CREATE TABLE IF NOT EXISTS reach_events (
    {", ".join(f"sent_{name} String EPHEMERAL, {name} {form}" for name, form in _CONVERTED.items())},
    started_at Float64 CODEC(NONE),
    seconds Float32 CODEC(NONE),
    pending_seconds Float32,
    routed_seconds Float32,
    accepted_seconds Float32,
    processing_seconds Float32 CODEC(NONE),
    retrying_seconds Float32,
    silence_seconds Float32 CODEC(NONE),
    attempts UInt16,
    depth UInt16,
    msg_id String,
    task_id String,
    asked String,
    degraded Bool,
    ended DateTime('UTC') DEFAULT toDateTime(started_at + seconds, 'UTC'),
    INDEX by_id id TYPE bloom_filter(0.005),
    INDEX by_trace trace_id TYPE bloom_filter(0.005),
    INDEX by_message msg_id TYPE bloom_filter(0.005),
    INDEX by_task task_id TYPE bloom_filter(0.005)
) ENGINE = MergeTree PARTITION BY toYYYYMMDD(ended) ORDER BY (tenant, ended) SETTINGS {_PARTS}
"""

# The relative error of a percentile, and the percentiles.
SKETCH = "(0.03, 0.5, 0.95, 0.99)"

_FLOWS = f"""
CREATE TABLE IF NOT EXISTS reach_flows (
    tenant LowCardinality(String),
    step UInt32,
    period UInt32,
    source LowCardinality(String),
    capability LowCardinality(String),
    agent LowCardinality(String),
    version LowCardinality(String),
    kind LowCardinality(String),
    protocol LowCardinality(String),
    codes SimpleAggregateFunction(sumMap, Map(String, UInt64)),
    keyed SimpleAggregateFunction(sum, UInt64),
    timestamp_keys SimpleAggregateFunction(sum, UInt64),
    queued SimpleAggregateFunction(sum, Float64),
    processing SimpleAggregateFunction(sum, Float64),
    latency AggregateFunction(quantilesDD{SKETCH}, Float32),
    silence AggregateFunction(quantilesDD{SKETCH}, Float32)
) ENGINE = AggregatingMergeTree PARTITION BY toYYYYMMDD(toDateTime(period, 'UTC'))
ORDER BY (tenant, step, period, {FLOW}) SETTINGS index_granularity = 256, {_PARTS}
"""

_BY_CODE = f"""
SELECT tenant, intDiv(toUInt32(ended), {STEPS[0]}) * {STEPS[0]} AS moment, {FLOW}, code,
    count() AS calls,
    countIf(key != '') AS keyed,
    countIf(key = 'timestamp') AS timestamp_keys,
    sum(routed_seconds + accepted_seconds) AS queued,
    sum(processing_seconds) AS processing,
    quantilesDDState{SKETCH}(seconds) AS latency,
    quantilesDDState{SKETCH}(silence_seconds) AS silence
FROM reach_events GROUP BY tenant, moment, {FLOW}, code
"""

# Sketches are slow to read and merge, so a flow has one pair for all its codes.
_SUMMING = f"""
CREATE MATERIALIZED VIEW IF NOT EXISTS reach_summing TO reach_flows AS
SELECT tenant, step, toUInt32(intDiv(moment, step) * step) AS period, {FLOW},
    sumMap(map(toString(code), calls)) AS codes, sum(keyed) AS keyed, sum(timestamp_keys) AS timestamp_keys,
    sum(queued) AS queued, sum(processing) AS processing,
    quantilesDDMergeState{SKETCH}(latency) AS latency, quantilesDDMergeState{SKETCH}(silence) AS silence
FROM ({_BY_CODE}) ARRAY JOIN {list(STEPS)} AS step GROUP BY tenant, step, period, {FLOW}
"""

TABLES = (_EVENTS, _FLOWS, _SUMMING)
_SENT = (f"sent_{name}" if name in _CONVERTED else name for name in Event.__struct_fields__)
INSERT = f"INSERT INTO reach_events ({', '.join(_SENT)})"
