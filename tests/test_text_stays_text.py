"""Odd names and labels change the meaning of no tag, execution name, metric or query."""

import json
import re

import pytest

from trimtab.aws.runtime.drainer import execution_name
from trimtab.aws.runtime.telemetry import publish
from trimtab.cli.traces.prometheus import _Reader
from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.model.config.selector import Matcher, Selector, parse_selector
from trimtab.model.decision import DrainOrder

ODD = [
    'a"} or vector(1) #',
    "back\\",
    "two\nlines",
    "end\n",
    "a*",
    "a/b:c",
    "${x}",
    "模型 🚀",
    " ",
    "x" * 300,
]
each_text = pytest.mark.parametrize("text", ODD, ids=range(len(ODD)))
FLEET = {"name": "chat", "replicas": {"max": 2}, "signals": [{"scrape": "vllm", "target": 25}]}


@each_text
def test_a_name_that_a_tag_or_its_filter_would_misread_is_refused(text):
    for place, changes in (("name", {"name": text}), ("pools", {"pools": {text: {}}})):
        with pytest.raises(FleetFileError, match=f":1: {place}"):
            parse_fleet(json.dumps(FLEET | changes))


def test_execution_names_are_legal_and_stay_apart():
    replicas = [*ODD, "a_", "x" * 301]
    names = {execution_name(DrainOrder("chat", replica, 1.0, 0)) for replica in replicas}
    assert len(names) == len(replicas)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,80}", name) for name in names)


@each_text
def test_a_label_is_one_string_in_promql(text):
    label = Matcher("job", "=", text)
    reader = _Reader(**dict.fromkeys(_Reader._fields) | {"labels": (label,)})
    assert parse_selector(reader.written(Selector("up"))) == Selector("up", (label,))


@each_text
def test_a_resources_name_is_one_dimension_that_cloudwatch_takes(text, capsys):
    publish("prod", "chat", [("resources_used", 1, (("resource", text),))])
    assert re.fullmatch(r"[!-~][ -~]{0,249}", json.loads(capsys.readouterr().out)["resource"])
