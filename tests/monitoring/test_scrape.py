"""A large scrape is whole and bounded, and lets calls go on meanwhile."""

import asyncio
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from reach_common.runtime import exposition
from reach_router.routing.table_changes import MAX_AGENTS, TableChanges
from reach_router.telemetry.call_metrics import CallMetrics


async def test_a_scrape_takes_turns_with_calls():
    records, turns = CallMetrics(), 0
    for number in range(500):
        records.add(("t", f"caller-{number}", "库存", "agent", "v1", "agent"), "OK", 0.01, 1)
    rendering = asyncio.create_task(exposition.render(records.metrics()))
    await asyncio.sleep(0)
    while not rendering.done():
        turns += 1
        records.add(("t", f"late-{turns}", "库存", "agent", "v1", "agent"), "OK", 0.01, 1)
        await asyncio.sleep(0)
    families = list(text_string_to_metric_families(rendering.result().decode()))
    sizes = {family.name: len(family.samples) for family in families}
    assert len(sizes) == len(families)
    assert (sizes["reach_calls"], sizes["reach_call_seconds"]) == (500, 500 * 20)
    assert turns >= sum(sizes.values()) / 500


async def test_a_scrape_reads_back_as_what_was_counted():
    records, odd = CallMetrics(), 'a"{0}\\\n库存'
    for code, seconds, attempts in [("OK", 0.25, 1), ("OK", 2, 3), ("TIMEOUT", 4000, 1)]:
        records.add(("t", odd, "c", "agent", "v1", "agent"), code, seconds, attempts)
    families = text_string_to_metric_families((await exposition.render(records.metrics())).decode())
    read = {
        (sample.name.removeprefix("reach_"), sample.labels.get("code") or sample.labels.get("le")): sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("source") == odd
    }
    assert [read["call_seconds_bucket", bound] for bound in ("0.1", "0.25", "2.5", "3600.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert {key: value for key, value in read.items() if key[0] != "call_seconds_bucket"} == {
        ("calls_total", "OK"): 2,
        ("calls_total", "TIMEOUT"): 1,
        ("retries_total", "OK"): 2,
        ("call_seconds_count", None): 3,
        ("call_seconds_sum", None): 4002.25,
    }


def test_only_the_latest_agents_that_lapsed_have_a_series():
    changes = TableChanges()
    for number in [*range(MAX_AGENTS), 0, MAX_AGENTS]:
        changes.expired(SimpleNamespace(tenant="t", name=str(number)))
    _, ages = changes.metrics()
    assert {int(sample.labels["agent"]) for sample in ages.samples} == set(range(MAX_AGENTS + 1)) - {1}
