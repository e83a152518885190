import json

import boto3
import pytest
from click.testing import CliRunner
from moto import mock_aws

from tests.metrics.servers import PAGE, mute, reply, serving
from tests.metrics.test_credentials import KEY, guarded
from tests.metrics.test_work import FIRST, TIMES, VLLM, histogram
from trimtab.cli.commands.probe import command


def probe(*args):
    return CliRunner().invoke(command, args)


@pytest.fixture(autouse=True)
def page(tmp_path, monkeypatch):
    (tmp_path / "page.prom").write_bytes(PAGE)
    monkeypatch.chdir(tmp_path)


def test_a_file_gives_its_load():
    assert probe("page.prom", "--signal", "vllm").stdout.split()[:2] == ["load", "5"]


def test_it_shows_what_a_latency_objective_would_read_and_what_is_missing(tmp_path):
    (tmp_path / "busy.prom").write_text("\n".join([*VLLM, *histogram(FIRST, TIMES)]))
    line = ("busy.prom", "--signal", "vllm", "--ttft", "2s")
    data = json.loads(probe(*line, "--json").stdout)
    assert [data["ttft"][key] for key in ("mean_s", "edges_s", "late")] == [2.3, [0.5, 1, 2.5, 5], [1, 3]]
    assert "per_output_token_seconds_bucket is not on the page" in data["tpot"]["problem"]
    assert "between 1 and 3 of 5 requests took over 2s" in probe(*line).stdout


def test_a_server_without_histograms_is_told_what_to_use(tmp_path):
    (tmp_path / "triton.prom").write_text('\nnv_inference_pending_request_count{model="a"} 2\n\n')
    result = probe("triton.prom", "--signal", "triton")
    assert (result.exit_code, result.stdout.count("max_queued")) == (0, 2)


def test_a_url_without_a_path_is_read_at_metrics():
    with serving(lambda request: reply(PAGE if request.path == "/metrics" else b"")(request)) as target:
        result = probe(f"http://127.0.0.1:{target.port}", "--signal", "vllm", "--json")
    assert json.loads(result.stdout)["load"] == 5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.prom --signal vllm", "No such file"),
        ("page.prom --signal vlm", "the preset vllm"),
        ("page.prom --signal vllm:num_request_waiting", "vllm:num_requests_waiting"),
        ("page.prom --signal vllm --aggregate max", "remove aggregate"),
        ("page.prom --signal vllm --server-name chat.test", "only to an https"),
        ("page.prom --signal vllm --bearer x", "only to a URL"),
        ("page.prom --signal vllm --tpot 50", "--tpot: 50 has no unit"),
        ("page.prom --signal vllm --ttft 0s", "--ttft:"),
        ("page.prom --signal jobs --ttft 2s", "scrape one of the presets"),
        ("http:// --signal vllm", "not an HTTP URL"),
    ],
)
def test_bad_input_exits_2_with_the_fix(line, message):
    result = probe(*line.split(), "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_an_unreachable_server_exits_1():
    with mute(listening=False) as target:
        result = probe(f"http://127.0.0.1:{target.port}/metrics", "--signal", "vllm")
    assert result.exit_code == 1
    assert "connection refused" in result.stderr


def test_a_key_is_read_from_its_secret_and_a_401_names_the_option():
    with mock_aws(), guarded("/metrics") as target:
        arn = boto3.client("secretsmanager").create_secret(Name="engine", SecretString=KEY)["ARN"]
        ask = (f"http://127.0.0.1:{target.port}", "--signal", "vllm", "--json")
        assert "--bearer" in probe(*ask).stderr
        assert json.loads(probe(*ask, "--bearer", arn).stdout)["load"] == 5


@pytest.mark.parametrize(
    "option", [("--bearer", KEY), ("--header", f"X-Key={KEY}"), ("--header", f"X-Key: {KEY}")]
)
def test_a_key_in_place_of_an_arn_is_refused_without_being_repeated(option):
    result = probe("http://127.0.0.1:1", "--signal", "vllm", *option)
    assert result.exit_code == 2
    assert "ARN" in result.stderr
    assert KEY not in result.output
