"""The servers, the balancer and the clients together, with no autoscaler."""

from collections import Counter
from types import SimpleNamespace

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.local.driving import eventually, ids, launch
from trimtab.local import workloads
from trimtab.local.background import Background
from trimtab.local.balancer import Balancer
from trimtab.local.hosts import Hosts
from trimtab.local.load import Crowd, Load, Tally
from trimtab.local.server import Model

ENDLESS_S = 10**7


@pytest.fixture
def site(aws):
    """One replica with two slots, in routing."""
    hosts, balancer = Hosts(aws, Model(slots=2)), Balancer(aws)
    with Background() as background:
        background.start(hosts.run())
        background.start(balancer.run())
        (machine,) = ids(launch(aws))
        route = {"TargetGroupArn": aws.target_group, "Targets": [{"Id": machine}]}
        aws.client("elbv2").register_targets(**route)
        eventually(lambda: state(aws) == ["healthy"])
        load = Load(eventually(lambda: balancer.url), aws.clock)
        yield SimpleNamespace(
            machine=machine,
            route=route,
            server=hosts.servers[machine],
            url=f"http://{aws.instances()[0].private_ip}:{aws.port}",
            tally=load.tally,
            send=lambda users, stream_s: background.start(load.run(Crowd(users, stream_s, once=True))),
        )
        background.check()


def state(aws, group=None):
    return list(aws.targets.states(group or aws.target_group).values())


def metrics(site):
    families = text_string_to_metric_families(requests.get(f"{site.url}/metrics").text)
    return {sample.name.removeprefix("vllm:"): sample.value for each in families for sample in each.samples}


def test_a_server_counts_finished_requests_and_queues_beyond_its_slots(site):
    site.send(3, 10)
    eventually(lambda: site.tally.completed == 3)
    site.send(5, ENDLESS_S)
    eventually(lambda: site.server.waiting == 3)
    page = metrics(site)
    assert (page["num_requests_running"], page["num_requests_waiting"], page["kv_cache_usage_perc"]) == (
        2,
        3,
        1,
    )
    assert page["request_success_total"] == 3
    assert page["generation_tokens_total"] >= 600


def test_terminating_a_machine_cuts_what_it_runs_and_queues(aws, site):
    site.send(3, ENDLESS_S)
    eventually(lambda: site.server.waiting)
    aws.client("ec2").terminate_instances(InstanceIds=[site.machine])
    eventually(lambda: not site.tally.in_flight)
    assert site.tally == Tally(sent=3, cut=3)


def test_a_draining_target_gets_nothing_new_and_is_cut_when_the_delay_ends(aws, site):
    site.send(1, ENDLESS_S)
    eventually(lambda: site.server.running)
    with aws.clock.working():
        aws.client("elbv2").deregister_targets(**site.route)
        site.send(1, 1)
        eventually(lambda: site.tally.refused)
        assert site.tally == Tally(sent=2, refused=1)
    aws.clock.speed = 2000
    eventually(lambda: site.tally.cut and not site.server.running)
    assert state(aws) == []


def test_health_checks_follow_the_server_and_routing_fails_open(aws, site):
    site.server.healthy = False
    eventually(lambda: state(aws) == ["unhealthy"])
    site.send(1, 1)
    eventually(lambda: site.tally.completed)
    site.server.healthy = True
    eventually(lambda: state(aws) == ["healthy"])


def test_a_hung_server_accepts_and_never_answers(site):
    site.server.hung = True
    with pytest.raises(requests.ReadTimeout):
        requests.get(f"{site.url}/health", timeout=(60, 0.2))


def test_requests_follow_the_listeners_weights_and_an_empty_group_refuses_its_share(aws):
    elb, balancer = aws.client("elbv2"), Balancer(aws)
    balancer.split_between("a", "b", "empty")
    groups, machines = balancer.named_groups, ids(launch(aws, 2))
    for name, machine in zip("ab", machines, strict=True):
        elb.register_targets(TargetGroupArn=groups[name], Targets=[{"Id": machine}])

    def statuses(count, **weights):
        shares = [{"TargetGroupArn": groups[name], "Weight": weight} for name, weight in weights.items()]
        action = {"Type": "forward", "ForwardConfig": {"TargetGroups": shares}}
        elb.modify_listener(ListenerArn=balancer.listener, DefaultActions=[action])
        return Counter(requests.get(f"{balancer.url}/health").status_code for _ in range(count))

    with Background() as background:
        background.start(Hosts(aws, Model(boot_s=0)).run())
        background.start(balancer.run())
        eventually(lambda: [state(aws, groups[name]) for name in "ab"] == [["healthy"]] * 2)
        assert statuses(8, a=3, b=1, empty=0) == {200: 8}
        eventually(lambda: balancer.answered.total() == 8)
        assert [balancer.answered[machine] for machine in machines] == [6, 2]
        assert statuses(4, a=1, b=0, empty=1) == {200: 2, 503: 2}
        assert [target.id for target in balancer.routable()] == machines[:1]
        assert statuses(1, a=0, b=0, empty=0) == {503: 1}


def test_an_interrupted_instance_dies_when_its_notice_ends(aws, site):
    inbox = aws.bus.subscribe()
    site.send(1, ENDLESS_S)
    eventually(lambda: site.server.running)
    noticed_at = aws.clock.now()
    aws.spot.interrupt(site.machine)
    assert [event["detail"]["instance-id"] for event in inbox] == [site.machine]
    eventually(lambda: not aws.instances())
    assert aws.clock.now() >= noticed_at + 120
    eventually(lambda: site.tally.cut)
    assert aws.spot.reclaimed == [site.machine]


def test_each_instance_type_has_its_own_slots():
    model = Model(slots=2, slots_by_type={"g6e.xlarge": 5})
    assert (model.on("g6e.xlarge").slots, model.on("g5.xlarge").slots) == (5, 2)


def test_refusals_are_published_for_the_balancer_on_the_clouds_clock(aws):
    balancer, began = Balancer(aws), aws.clock.now()
    (described,) = aws.client("elbv2").describe_load_balancers()["LoadBalancers"]
    dimension = {"Name": "LoadBalancer", "Value": described["LoadBalancerArn"].partition(":loadbalancer/")[2]}
    metric = {
        "Namespace": "AWS/ApplicationELB",
        "MetricName": "HTTPCode_ELB_503_Count",
        "Dimensions": [dimension],
    }

    def published():
        query = {"Id": "refused", "MetricStat": {"Metric": metric, "Period": 60, "Stat": "Sum"}}
        found = aws.client("cloudwatch").get_metric_data(
            MetricDataQueries=[query], StartTime=began - 60, EndTime=aws.clock.now()
        )
        return sum(found["MetricDataResults"][0]["Values"])

    with Background() as background:
        background.start(balancer.run())
        url = eventually(lambda: balancer.url)
        assert [requests.get(url).status_code for _ in range(3)] == [503] * 3
        eventually(lambda: published() == 3)


def test_a_slow_balancer_is_late_to_use_a_target_and_late_to_stop(aws):
    aws.targets.start_s, aws.targets.stop_s = 200, 120
    elb, balancer, group = aws.client("elbv2"), Balancer(aws), aws.tcp_target_group
    balancer.forward_to(group)
    route = {"TargetGroupArn": group, "Targets": [{"Id": ids(launch(aws))[0]}]}
    with Background() as background:
        background.start(Hosts(aws, Model(boot_s=0)).run())
        background.start(balancer.run())
        registered_at = aws.clock.now()
        elb.register_targets(**route)
        eventually(balancer.routable)
        assert aws.clock.now() >= registered_at + 200
        with aws.clock.working():
            deregistered_at = aws.clock.now()
            elb.deregister_targets(**route)
            assert state(aws, group) == ["draining"]
            assert requests.get(f"{balancer.url}/health").ok
        eventually(lambda: not balancer.routable())
        assert aws.clock.now() >= deregistered_at + 120


def test_new_weights_can_take_time_to_reach_the_requests(aws):
    elb, balancer = aws.client("elbv2"), Balancer(aws)
    balancer.weights_s = 60
    elb.register_targets(TargetGroupArn=aws.target_group, Targets=[{"Id": ids(launch(aws))[0]}])
    with Background() as background:
        background.start(Hosts(aws, Model(boot_s=0)).run())
        background.start(balancer.run())
        eventually(balancer.routable)
        changed_at = aws.clock.now()
        balancer.forward_to(aws.ip_target_group)
        eventually(lambda: not balancer.routable())
        assert aws.clock.now() >= changed_at + 60


def test_a_task_in_host_mode_serves_on_its_hosts_address(aws):
    workloads.ecs_service(aws, network_mode="host", target_group=aws.target_group)
    hosts = Hosts(aws, Model(boot_s=0))
    with Background() as background:
        background.start(hosts.run())
        background.start(Balancer(aws).run())
        eventually(lambda: state(aws) == ["healthy"])
        assert list(hosts.servers) == [task.id for task in aws.ecs.running()]
