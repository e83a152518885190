"""The parts of a smoke run that scale a fleet. Each fleet has its part's name."""

import json
from concurrent.futures import ThreadPoolExecutor

import yaml

from tests.smoke.cleanup import ADOPTED, instances, outputs
from tests.smoke.run import SmokeError
from tests.smoke.stacks import ending_of
from tests.smoke.stand_in import TOKENS_PER_S
from tests.smoke.workloads import make_group, make_service
from trimtab.model.lifecycle import Phase

# Every replica reports 1, so a target under 1 grows a fleet to its max, and a large one shrinks it to its min.
GROW, SHRINK = 0.4, 10
# The streams outlast the start of a drain, and end within a target group's default deregistration delay.
STREAMS, STREAM_S = 8, 200


def alb(run):
    fleet = _settings(run, "alb", _ec2(run), run.made["InstanceGroup"])
    _shrink_under_streams(run, fleet, run.made["InstanceUrl"])
    _delete(run, "alb")


def asg(run):
    make_group(run, run.name + ADOPTED, TargetGroupARNs=[run.made["InstanceGroup"]])
    fleet = _settings(run, "asg", {"asg": {"name": run.name + ADOPTED}}, run.made["InstanceGroup"])
    _adopt(run, fleet, run.made["InstanceUrl"])


def ecs(run):
    made = run.made
    # The public address lets a task pull its image. The security group admits nothing from outside.
    network = {
        "subnets": [made["OtherSubnet"]],
        "securityGroups": [made["SecurityGroup"]],
        "assignPublicIp": "ENABLED",
    }
    routed = {"targetGroupArn": made["TaskGroup"], "containerName": "server", "containerPort": run.port}
    make_service(run, "adopted", 1, network, loadBalancers=[routed])
    compute = {"ecs_service": {"cluster": run.name, "service": "adopted"}}
    _adopt(run, _settings(run, "ecs", compute, made["TaskGroup"]), made["TaskUrl"])


def warm(run):
    fleet = _settings(run, "warm", _ec2(run)) | {"warm_pool": {"min": 0, "max": 1}}
    run.apply(_aiming(fleet, GROW))
    both = run.timed("two new instances to serve", lambda: _settled(run, "warm", 2))
    run.apply(_aiming(fleet, SHRINK))
    run.timed("one to drain and stop", lambda: any(each.ready for each in run.state("warm").parked))
    run.apply(_aiming(fleet, GROW))
    if run.timed("the stopped one to serve again", lambda: _settled(run, "warm", 2)) != both:
        raise SmokeError("an instance was launched in place of the stopped one")
    _check(run, "warm")
    _delete(run, "warm")


def resource(run):
    client, stack = run.session.client("cloudformation"), f"{run.name}-fleet"
    token = outputs(run.session, run.name)["FleetServiceToken"]

    def change(call, most, expected):
        """Return the reasons that the stack gave for failures."""
        fleet = _aiming(_settings(run, "resource", _ec2(run)), SHRINK) | {"replicas": {"min": 1, "max": most}}
        given = {"ServiceToken": token, "ServiceTimeout": 540, "Fleet": yaml.safe_dump(fleet)}
        body = {"Resources": {"Fleet": {"Type": "Custom::TrimtabFleet", "Properties": given}}}
        call(StackName=stack, TemplateBody=json.dumps(body))
        status, reasons = ending_of(run, stack)
        if status != expected:
            raise SmokeError(f"the fleet's stack ended in {status} instead of {expected}: {reasons}")
        return reasons

    change(client.create_stack, 1, "CREATE_COMPLETE")
    first = run.timed("the created fleet to serve", lambda: _settled(run, "resource", 1))
    change(client.update_stack, 2, "UPDATE_COMPLETE")
    if "replicas" not in (reasons := change(client.update_stack, 0, "UPDATE_ROLLBACK_COMPLETE")):
        raise SmokeError(f"a bad file failed the stack without trimtab's message: {reasons}")
    if run.store.load("resource").spec.fleet.replicas.max != 2 or _settled(run, "resource", 1) != first:
        raise SmokeError("the rollback did not leave the fleet as the update before had")
    run.notes.append("an update was stored, and a bad file was rolled back")
    client.delete_stack(StackName=stack)
    run.timed("the stack's delete", lambda: outputs(run.session, stack) is None)
    if run.store.load("resource") or instances(run.session, run.name, ["pending", "running"]):
        raise SmokeError("the stack's delete ended before the fleet had drained")


def _adopt(run, fleet, url):
    name = fleet["name"]
    run.apply(_aiming(fleet, SHRINK) | {"mode": "shadow"})
    run.timed("shadow mode to see a replica serve", lambda: _settled(run, name, 1))
    run.wait("doctor's checks to pass", lambda: not run.failed_checks(name))
    run.trimtab("takeover", name)
    _shrink_under_streams(run, fleet, url)
    run.trimtab("handback", name)
    run.trimtab("delete", name, "--keep-running")


def _shrink_under_streams(run, fleet, url):
    name = fleet["name"]
    run.apply(_aiming(fleet, GROW))
    run.timed("two replicas to get requests", lambda: _settled(run, name, 2))
    # A balancer's nodes can start to use a target a little after its API calls the target healthy.
    since = run.clock()
    run.wait("the balancer to settle", lambda: run.clock() > since + 30)
    event = {"url": url, "streams": STREAMS, "tokens": STREAM_S * TOKENS_PER_S}
    with ThreadPoolExecutor(1) as pool:
        streams = pool.submit(run.call, event)
        run.apply(_aiming(fleet, SHRINK))
        busy = run.wait("a busy replica to drain", lambda: _busy_and_draining(run, name) or streams.done())
        cut = streams.result()
    if cut:
        raise SmokeError(f"{len(cut)} of {STREAMS} streams were cut: {cut[0]}")
    if busy is True:
        raise SmokeError("no replica drained while it had a stream open, so the streams show nothing")
    run.notes.append(f"0 of {STREAMS} streams cut, with {busy:.0f} on the draining replica")
    run.timed("the idle replica to go", lambda: _settled(run, name, 1))
    _check(run, name)


def _busy_and_draining(run, name):
    """Return how many requests the latest tick read from a draining replica."""
    snapshot, now = run.store.load(name), run.clock()
    return sum(
        record.observation.survey.in_flight(replica.id, snapshot.spec.fleet.in_flight) or 0
        for record in run.store.records(name, now - 60, now + 60, limit=1)
        for replica in snapshot.state.replicas
        if replica.phase is Phase.DRAINING
    )


def _settled(run, name, count):
    """Return the replicas' IDs, if the fleet has so many and they all carry."""
    state = run.state(name)
    replicas = [each for each in state.replicas if each.phase is not Phase.GONE] if state else []
    return (
        len(replicas) == count and all(each.carries for each in replicas) and {each.id for each in replicas}
    )


def _check(run, name):
    if run.failed_checks(name):
        raise SmokeError("the fleet scaled, but `trimtab doctor` finds a fault")


def _delete(run, name):
    run.trimtab("delete", name, "--drain")
    run.timed(
        "the last instances to go", lambda: not (run.store.load(name) or instances(run.session, run.name))
    )


def _ec2(run):
    return {"ec2": {"launch_template": run.made["LaunchTemplate"], "subnets": [run.made["Subnet"]]}}


def _settings(run, name, compute, target_group=None):
    """Without a router, the drain's timeout is longer than any wait, so a drain must end by reading an idle replica."""
    return {
        "name": name,
        "replicas": {"min": 1, "max": 2},
        "compute": compute,
        "endpoint": {"port": run.port, "health_path": "/health"},
        "scale_down": {"window": "30s"},
        "drain": {"in_flight": "vllm", "timeout": "5m" if target_group else "15m"},
        "boot_time": "1m",
    } | ({"traffic": {"target_group": target_group}} if target_group else {})


def _aiming(fleet, target):
    return fleet | {"signals": [{"scrape": "resources_in_use", "target": target}]}
