"""The rows of `reach inventory`, and the files made of them."""

import csv
import io
from dataclasses import astuple

import pytest
from markdown_it import MarkdownIt

from reach_cli.render import sheets
from reach_cli.survey import inventory
from tests.cli.surveys import flow, instance, survey


def rows(*instances, **fields):
    return [astuple(row) for row in inventory.rows(survey(*instances, **fields))]


def test_versions_and_calls_that_reached_no_instance_count_to_one_row():
    flows = [flow(version="v1", failures=1), flow(version="v2"), flow(agent="", calls=5, failures=5), flow("", "")]
    rules = {"pay": {"impact": "No sales", "trigger": "Checkout"}}
    assert rows(instance("bank", "pay"), flows=flows, rules=rules) == [
        ("shop", "bank", "pay", "agent", "reach", 105, 6, "No sales", "Checkout")
    ]


def test_systems_people_forwards_and_what_nobody_calls_are_listed():
    rules = {"review": {"human": "desk"}, "settle": {"forward_to": "pay"}, "planned": {"impact": "None yet"}}
    policy = {"systems": [{"name": "erp", "endpoint": "http://erp.internal"}]}
    flows = [flow("review", "", calls=2), flow("erp", "erp", protocol="http+xml")]
    assert [row[:6] for row in rows(instance("bank", "pay"), rules=rules, policy=policy, flows=flows)] == [
        ("shop", "erp", "erp", "system", "http+xml", 50),
        ("shop", "desk", "review", "human", "", 2),
        ("", "bank", "pay", "agent", "reach", 0),
        ("", "", "planned", "", "", 0),
        ("", "pay", "settle", "forward", "", None),
    ]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1+2", "@SUM(A1)", "  =1", "＝1", "a;=1", 'a,;"=1', "\t=1", "a\r=1"])
def test_no_csv_cell_starts_a_formula(cell, delimiter):
    text = sheets.as_csv(["A", "B"], [["x", cell]]).decode("utf-8-sig")
    _, row = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    assert not any(each.strip().startswith(tuple("=+-@＝")) for each in row)


def test_csv_keeps_other_text_as_it_is():
    cells = ["订单会超卖，需人工", 'say "no", a-b=c', "120"]
    data = sheets.as_csv(["A", "B", "C"], [cells])
    assert data.startswith(b"\xef\xbb\xbfA,B,C\r\n")
    assert list(csv.reader(io.StringIO(data.decode("utf-8-sig"))))[1] == cells


def test_markdown_cells_stay_text():
    cells = ["a|b", "**库存** _x_ `y` ~~z~~", "<img src=x> &amp;", "![a](http://b.example)", "c:\\|d\\", "$x$ @all"]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(sheets.as_markdown(["A"] * len(cells), [cells]))
    read = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert read[len(cells) :] == [[("text", cell)] for cell in cells]
