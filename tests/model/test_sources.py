import pytest

from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.model.config.sources import Prometheus

MANAGED = "https://aps-workspaces.us-east-1.amazonaws.com"
SECRET = "arn:aws:ssm:us-east-1:123456789012:parameter/p"


def refusal(signal):
    with pytest.raises(FleetFileError) as failure:
        parse_fleet(f"name: chat\nreplicas: {{min: 1, max: 2}}\nsignals:\n- {{target: 1, {signal}}}")
    return str(failure.value)


@pytest.mark.parametrize(
    "server",
    [
        "{url: 'http://p', bearer: t-987654}",
        "{url: 'http://p', bearer: 987654}",
        "{url: 'http://p', basic: {password: 987654}}",
        "{url: 'http://p', token: 987654}",
        "{url: 'http://u:987654@p'}",
        "{url: 'http://p/?token=987654'}",
        "'http://u:987654@p'",
    ],
)
def test_a_credential_in_the_file_is_refused_and_not_repeated(server):
    text = refusal(f"promql: up, prometheus: {server}")
    assert "prometheus" in text
    assert "987654" not in text


@pytest.mark.parametrize(
    ("signal", "fix"),
    [
        ("cloudwatch: {metric: Jobs}", "needs a namespace"),
        ("cloudwatch: {metric: Jobs, namespace: App, stat: avg}", "use Average"),
        ("cloudwatch: {metric: Jobs, namespace: App, period: 90}", "whole minutes"),
        ("cloudwatch: {metric: Jobs, namespace: App, period: 0}", "whole minutes"),
        ("cloudwatch: {sqs_backlog: jobs, stat: Sum}", "only with metric"),
        ("cloudwatch: {sqs_backlog: ''}", "name, URL or ARN"),
        ("cloudwatch: {alb_requests: chat}", "targetgroup/NAME/ID"),
        (f"promql: up, prometheus: {{url: '{MANAGED}'}}", "/workspaces/ws-ID"),
        (f"promql: up, prometheus: {{url: '{MANAGED}/workspaces/w', bearer: '{SECRET}'}}", "stack's role"),
    ],
)
def test_a_source_that_could_never_answer_is_refused_with_the_fix(signal, fix):
    assert fix in refusal(signal)


def test_only_amazons_own_host_gets_a_signature():
    assert Prometheus(url=f"{MANAGED}/workspaces/w/").managed_region == "us-east-1"
    assert Prometheus(url=f"{MANAGED}.example/workspaces/w").managed_region is None
