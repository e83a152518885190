import json

import pytest

from trimtab.files.demand_file import DEMAND_BOUNDS, load_demand, parse_demand
from trimtab.files.fleet_file import FleetFileError
from trimtab.model.config.demand import MOST_SHAPES

YAML = "bundles:\n  - resources: {cpu: 1500m, memory: 8Gi}\n    count: 3\n"
JSON = '{"bundles":[{"resources":{"CPU":1.5,"memory":8192},"count":3}]}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("text", [YAML, JSON])
def test_yaml_and_json_are_read_in_any_usual_encoding(tmp_path, text, encoding):
    (tmp_path / "work").write_bytes(text.encode(encoding))
    [bundle] = load_demand(tmp_path / "work").bundles
    assert (bundle.resources, bundle.count) == ({"CPU": 1.5, "memory": 8192}, 3)
    assert parse_demand(text.encode(encoding)).bundles == (bundle,)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (YAML.replace("count", "cuont"), r"work:3: bundles\[0\].cuont: .*did you mean `count`"),
        (YAML + "    count: 4\n", "work:4: .*already set on line 3"),
        ("", "work:1: is empty; write the keys bundles"),
        ('{\n  // note\n  "bundles": []\n}', "work:2: is a comment"),
        ('// note\n{\n  "bundles": []\n}', "work:1: is a comment"),
        ("[1]", "work:1: is not a demand"),
        (b"\xff\xff", "work:1: is not UTF-8"),
    ],
)
def test_a_problem_has_its_line_and_its_fix(content, message):
    with pytest.raises(FleetFileError, match=message):
        parse_demand(content, "work")


@pytest.mark.parametrize("name", ["job \N{ROCKET}", r"\ud83d\ude80"])
def test_json_escapes_are_read_as_json_reads_them(name):
    text = json.dumps({"groups": [{"name": name, "bundles": [{"resources": {"CPU": 1}}]}]})
    assert parse_demand(text).groups[0].name == name


def test_numbers_may_have_exponents():
    text = '{"bundles": [{"resources": {"CPU": 2.5E+00, "memory": 1e3, "GPU": 5e-1}}], "expires_in": 3e2}'
    demand = parse_demand(text)
    assert (demand.bundles[0].resources, demand.expires_in) == ({"CPU": 2.5, "memory": 1000, "GPU": 0.5}, 300)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(FleetFileError, match="give the path of a demand file"):
        load_demand(tmp_path / "absent")
    with pytest.raises(FleetFileError, match="is larger than 8192 kB"):
        parse_demand(b" " * (DEMAND_BOUNDS.most_bytes + 1))


def test_the_most_shapes_fit_in_a_file():
    bundles = [{"resources": {"CPU": 1, "memory": n}} for n in range(MOST_SHAPES)]
    assert len(parse_demand(json.dumps({"bundles": bundles}, indent=2)).bundles) == MOST_SHAPES
