"""Mistakes in the keys for warm pools, reservations and lists of instance types."""

import json

import jsonschema
import pytest
import yaml

from tests.cli.driving import run
from trimtab.files.advice import advice
from trimtab.files.fleet_file import FleetFileError, locate, parse_fleet

# Whatever a test adds to this begins on line 9.
EC2 = """name: chat
replicas: {max: 9}
signals: [{scrape: vllm, target: 25}]
endpoint: {health_path: /health}
compute:
  ec2:
    launch_template: lt-0abc
    subnets: [subnet-0a]
"""
GROUP = EC2.partition("  ec2:")[0] + "  asg:\n    name: chat\n\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            EC2 + "instance_types:\n- g5.xlarge\n- G6E",
            "11: instance_types[1]: 'G6E' is not valid here; use an EC2",
        ),
        (
            EC2 + "    instance_types: [g5.xlarge, big]",
            "9: compute.ec2.instance_types[1]: 'big' is not valid here; use an",
        ),
        (EC2 + "    instance_types: g5.xlarge", "9: compute.ec2.instance_types: 'g5.xlarge' is not a list"),
        (
            EC2 + "    instance_typs: [g5.xlarge]",
            "9: compute.ec2.instance_typs: is not a known key; did you mean `instance_types`",
        ),
        (EC2 + "    instance_type: [g5.xlarge]", "9: compute.ec2.instance_type: takes one type; for a list"),
        (EC2 + "instance_types: []", "9: instance_types: has too few entries"),
        (
            EC2 + f"instance_types: {[f'g5.{n}xlarge' for n in range(21)]}",
            "9: instance_types: has too many entries",
        ),
        (
            EC2 + "instance_types:\n- g5.xlarge\n- g5.xlarge",
            "11: instance_types[1]: g5.xlarge is listed twice",
        ),
        (
            EC2 + "    instance_types: [g5.xlarge]\ninstance_types: [g6.xlarge]",
            "10: instance_types: is also given",
        ),
        (
            EC2 + "instance_types: [g5.xlarge]\npools: {g5.xlarge: {instance_type: g6.xlarge}}",
            "9: instance_types[0]: g5.xlarge is also",
        ),
        (
            EC2 + "instance_types: [g5.xlarge]\npools: {g5.xlarge: {max: -1}}",
            "10: pools.g5.xlarge.max: -1 is too low",
        ),
        (GROUP + "instance_types: [g5.xlarge]", "9: instance_types: needs compute.ec2"),
        (
            EC2 + "    warm_pool: {max: 2}",
            "9: compute.ec2.warm_pool: is not a known key; `warm_pool` belongs in the top level",
        ),
        (EC2 + "warmpool: {max: 2}", "9: warmpool: is not a known key; did you mean `warm_pool`"),
        (EC2 + "    market: spot\nwarm_pool: {max: 2}", "10: warm_pool: needs an on-demand pool, since Spot"),
        (GROUP + "warm_pool: {max: 2}", "9: warm_pool: needs compute.ec2, not asg"),
        (
            EC2 + "rollout: {surge: 0}",
            "9: rollout.surge: 0 is too low; use at least 1, and set rollout.max_unavailable",
        ),
        (
            EC2 + "rollout:\n  strategy: blue_green\n  max_unavailable: 1",
            "11: rollout.max_unavailable: blue_green",
        ),
        (GROUP + "rollout: {max_unavailable: 1}", "9: rollout.max_unavailable: has no effect"),
        (
            EC2 + "pools:\n  a: {reservations: 'arn:x'}",
            "10: pools.a.reservations: 'arn:x' is not valid here; use a reservation's ID",
        ),
        (
            EC2 + "pools:\n  a: {reservations: [cr-1, cr-1]}",
            "10: pools.a.reservations[1]: cr-1 is listed twice",
        ),
        (
            EC2 + "pools:\n  b: {reservations: cr-1}\n  a: {reservations: [cr-1]}",
            "11: pools.a.reservations[0]: pool b names",
        ),
        (
            EC2 + "pools:\n  a: {reservations: cr-1, market: spot}",
            "10: pools.a.reservations: Spot instances cannot",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_is_reported_once_at_its_own_line(text, expected):
    with pytest.raises(FleetFileError) as caught:
        parse_fleet(text, "f")
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"f:{expected}")


def test_what_apply_finds_in_a_shorthand_pool_is_reported_at_its_type():
    text = EC2 + "    instance_types:\n    - g5.xlarge\n    - g9.xlarge"
    error = locate(text, "f", [(("pools", "g9.xlarge", "instance_type"), "is not offered")])
    assert str(error) == "f:11: compute.ec2.instance_types[1]: is not offered"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("warm_pool: {max: 2}\npools: {a: {}, b: {market: spot}}", "those of b are terminated"),
        ("warm_pool: {max: 2, boot_time: 1h}", "no longer than warm_pool.boot_time"),
        ("pools: {a: {reservations: cr-1}, b: {max: 0}}", "cannot grow or roll out"),
        ("    instance_type: g6.xlarge\ninstance_types: [g5.xlarge]", "no g6.xlarge is launched"),
        ("warm_pool: {max: 2}\npools: {a: {reservations: cr-1}, b: {}}", None),
    ],
)
def test_a_setting_that_may_surprise_gets_a_warning(more, words):
    assert [words in each for each in advice(parse_fleet(EC2 + more))] == ([True] if words else [])


def test_the_schema_allows_each_way_to_write_the_keys():
    schema = jsonschema.Draft202012Validator(json.loads(run("schema").stdout))
    for more in (
        "    instance_types: [g5.xlarge]\nwarm_pool: {max: 2, boot_time: 2m}",
        "instance_types: [g5.xlarge]\npools: {a: {reservations: cr-1}, b: {reservations: [cr-2]}}",
    ):
        schema.validate(yaml.safe_load(EC2 + more))
    assert not schema.is_valid(yaml.safe_load(EC2 + "    instance_types: [big]"))
