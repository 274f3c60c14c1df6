"""The alerts fire when they should and not otherwise, and Prometheus and Alertmanager accept their files."""

import re
import subprocess
from pathlib import Path

import pytest

from reach_common.wire.events import FAILURES
from tests.prometheus import MONITORING, program, shipped

CASES = Path(__file__).with_name("rule_cases.yml")
ALERTS = [rule for group in shipped("rules.yml")["groups"] for rule in group["rules"] if "alert" in rule]


@pytest.mark.parametrize(
    "command",
    [
        ("promtool", "test", "rules", CASES),
        ("promtool", "check", "config", MONITORING / "prometheus.yml"),
        ("amtool", "check-config", MONITORING / "alertmanager.yml"),
    ],
    ids=["rules", "prometheus", "alertmanager"],
)
def test_their_own_tools_pass_them(command):
    done = subprocess.run([program(command[0]), *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_cases_advice_and_a_line_in_the_manual():
    manual = (MONITORING.parents[1] / "docs/monitoring.md").read_text()
    documented = dict(re.findall(r"^\| `(Reach\w+)` \| (P\d) ", manual, re.MULTILINE))
    assert documented == {rule["alert"]: rule["labels"]["severity"] for rule in ALERTS}
    for rule in ALERTS:
        assert CASES.read_text().count(rule["alert"]) >= 2
        assert rule["annotations"].keys() >= {"summary", "description"}


def test_each_alert_has_a_runbook_entry_with_its_impact_checks_and_fix():
    _, *entries = (MONITORING.parents[1] / "docs/runbooks.md").read_text().split("\n## ")
    assert sorted(entry.partition("\n")[0] for entry in entries) == sorted(rule["alert"] for rule in ALERTS)
    for entry in entries:
        assert re.findall(r"^\*\*(\w+)\.\*\*", entry, re.MULTILINE) == ["Impact", "Check", "Fix"], entry


def test_rules_and_dashboards_count_the_same_codes_as_failures_as_events_do():
    for path in (MONITORING / "rules.yml", *MONITORING.glob("dashboards/*.json")):
        lists = re.findall(r'code(?:=~|!~)\\?"([A-Z_|]+)', path.read_text())
        assert lists or path.stem == "control-plane"
        assert all(set(codes.split("|")) == FAILURES for codes in lists), path.name
