"""Checks of a fleet's router."""

import math
from collections.abc import Mapping

from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.traffic.listener import actions_of, described, forwarded_to
from trimtab.model.config.compute import FLEET_TAG, Traffic
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place
from trimtab.model.config.units import format_duration

DELAY_ATTRIBUTE = "deregistration_delay.timeout_seconds"
DEFAULT_DELAY_S = 300
LONGEST_DELAY_S = 3600


def resolve_traffic(found: Findings, fleet: Fleet) -> Traffic:
    traffic = _attachment(found, fleet.traffic) if found.attached else fleet.traffic
    if found.meshes:
        traffic = _with_meshes(found, traffic)
    if traffic.group_routes and not found.attached and (traffic.routed or not found.meshes):
        text = "is `group`, but no service or group registers these replicas with a router; remove it"
        found.refuse(("traffic", "registered_by"), text)
    if traffic.target_group:
        _check_target_group(found, fleet, traffic, ("traffic", "target_group"), found.zones)
    elif traffic.listener_rule:
        _check_listener(found, fleet, traffic.listener_rule)
        _check_pools_groups(found, fleet)
    elif "alb_503" in fleet.zero.wake_on:
        found.refuse(("zero", "wake_on"), "has alb_503, but the group has no target group; remove it")
    if traffic.cloud_map:
        _check_cloud_map(found, traffic.cloud_map)
    return traffic


def _attachment(found: Findings, written: Traffic) -> Traffic:
    routers = {_router(each): each for each in found.attached}
    chosen = routers.get(_router(written)) if written.routed else found.attached[0]
    if chosen is None:
        text = f"names a router other than the group's own ({', '.join(routers)}); remove it to use that one"
        found.refuse(("traffic",), text + (", or detach the group from it" if written.model_router else ""))
        return found.attached[0]
    if others := [name for name in routers if name != _router(chosen)]:
        found.warnings.append(
            f"drains watch {_router(chosen)} alone; check that {', '.join(others)} also lets requests finish"
        )
    return chosen


def _with_meshes(found: Findings, traffic: Traffic) -> Traffic:
    """Service Connect and VPC Lattice send requests to a task until its service stops it."""
    names = " and ".join(found.meshes)
    if traffic.routed:
        found.warnings.append(
            f"requests also come through {names}, which a drain cannot stop, so a drain may last until drain.timeout"
            if traffic.we_route
            else f"drains watch {_router(traffic)} alone; check that {names} also lets requests finish"
        )
        return traffic
    found.warnings.append(
        f"the service routes its tasks through {names}, so ECS stops a task as soon as it is scaled in; "
        "check that the container's stopTimeout lets its requests finish"
    )
    return Traffic(registered_by="group")


def _router(traffic: Traffic) -> str:
    router = traffic.model_router
    return traffic.target_group or traffic.cloud_map or (router.urls[0] if router else "")


def _check_cloud_map(found: Findings, service_id: str) -> None:
    place = ("traffic", "cloud_map")
    with found.looking_up(place, f"Cloud Map service {service_id}"):
        service = found.clients.servicediscovery.get_service(Id=service_id)["Service"]
        records = service.get("DnsConfig", {}).get("DnsRecords", [])
        if kinds := sorted({record["Type"] for record in records} - {"A", "SRV"}):
            found.refuse(place, f"it has {kinds[0]} records, but replicas go by IPv4 address; use A or SRV")


def _check_listener(found: Findings, fleet: Fleet, arn: str) -> None:
    place = ("traffic", "listener_rule")
    if "/app/" not in arn:
        found.refuse(place, "is not of an Application Load Balancer; name a listener or rule of one")
        return
    with found.looking_up(place, arn):
        listener = described(found.clients, arn)
        if listener.get("IsDefault"):
            found.refuse(place, "is a default rule, which changes only with its listener; name the listener")
        forwarded = forwarded_to(actions_of(listener))
        for name, pool in fleet.pools.items():
            if pool.target_group not in forwarded:
                text = "traffic.listener_rule does not forward to it; add it to the forward action, with weight 0"
                found.refuse(("pools", name, "target_group"), text)
        if foreign := [
            group for group, weight in forwarded.items() if weight and group not in fleet.target_groups
        ]:
            found.warnings.append(
                f"the listener also forwards to {', '.join(foreign)}; its weight is kept, "
                "so its share of requests will change as the fleet's weights do"
            )
        _check_listener_tag(found, fleet, arn)


def _check_listener_tag(found: Findings, fleet: Fleet, arn: str) -> None:
    tagged = found.clients.elbv2.describe_tags(ResourceArns=[arn])["TagDescriptions"]
    if not any(tag["Key"] == FLEET_TAG for each in tagged for tag in each.get("Tags", ())):
        found.warnings.append(
            "the stack may not set the listener's weights until it carries the fleet's tag:\n"
            f"  aws elbv2 add-tags --region {found.region} --resource-arns {arn} "
            f"--tags Key={FLEET_TAG},Value={fleet.name}"
        )


def _check_pools_groups(found: Findings, fleet: Fleet) -> None:
    for offer in fleet.offers:
        subnets = offer.settings.subnets if offer.settings else ()
        zones = {subnet: zone for subnet, zone in found.zones.items() if subnet in subnets}
        traffic = Traffic(target_group=fleet.pools[offer.pool].target_group)
        _check_target_group(found, fleet, traffic, ("pools", offer.pool, "target_group"), zones)


def _check_target_group(
    found: Findings, fleet: Fleet, traffic: Traffic, place: Place, zones: Mapping[str, str]
) -> None:
    client, arn = found.clients.elbv2, _router(traffic)
    with found.looking_up(place, f"target group {arn}"):
        group = client.describe_target_groups(TargetGroupArns=[arn])["TargetGroups"][0]
        if (kind := group.get("TargetType", "instance")) not in found.target_types:
            usable = " or ".join(found.target_types)
            found.refuse(place, f"its target type is {kind}; use a target group of type {usable}")
            return
        # An Auto Scaling group registers on the target group's port, and routes are matched by port.
        if (
            traffic.group_routes
            and fleet.compute
            and fleet.compute.asg
            and group["Port"] != fleet.endpoint.port
        ):
            text = (
                f"is {fleet.endpoint.port}, but the group's members get requests on {group['Port']}; use that"
            )
            found.refuse(("endpoint", "port"), f"{text}, with `metrics_port` if metrics are served apart")
        # trimtab registers each replica on its own port, so this works if the group's port is only a placeholder.
        elif not traffic.group_routes and group["Port"] != fleet.endpoint.port:
            found.port_doubts.append(
                f"endpoint.port is {fleet.endpoint.port}, but the target group's port is {group['Port']}; "
                f"requests will go to {fleet.endpoint.port}, so check that the server listens there"
            )
        found.share_vpc(place, "the target group", group["VpcId"])
        if not group.get("LoadBalancerArns"):
            found.warnings.append(
                "no load balancer uses the target group yet, so replicas will get no requests"
            )
        for balancer in group.get("LoadBalancerArns", ()):
            _check_zones(found, balancer, place, zones)
        attributes = client.describe_target_group_attributes(TargetGroupArn=arn)["Attributes"]
        delay_s = next((int(a["Value"]) for a in attributes if a["Key"] == DELAY_ATTRIBUTE), DEFAULT_DELAY_S)
        if fleet.drain.timeout > delay_s:
            text = _delay_too_short(arn, client.meta.region_name, fleet.drain.timeout, delay_s)
            found.refuse(("drain", "timeout"), text)


def _check_zones(found: Findings, arn: str, place: Place, zones: Mapping[str, str]) -> None:
    """A target in a zone that its load balancer has not enabled stays `unused`, even with cross-zone balancing."""
    if not zones:
        return
    balancer = found.clients.elbv2.describe_load_balancers(LoadBalancerArns=[arn])["LoadBalancers"][0]
    covered = sorted(zone["ZoneName"] for zone in balancer["AvailabilityZones"])
    for subnet, zone in zones.items():
        if zone not in covered:
            text = (
                f"its load balancer {balancer['LoadBalancerName']} covers only {', '.join(covered)}, so replicas "
                f"in {subnet} ({zone}) would get no requests; remove that subnet, or enable its zone"
            )
            found.refuse(place, text)


def _delay_too_short(arn: str, region: str, timeout_s: float, delay_s: int) -> str:
    needed_s = min(math.ceil(timeout_s), LONGEST_DELAY_S)
    text = (
        f"{format_duration(timeout_s)} is longer than the target group's deregistration delay ({delay_s}s), "
        "at which the load balancer cuts requests; "
        f"lower it with `drain: {{timeout: {format_duration(delay_s)}}}`"
    )
    if delay_s >= LONGEST_DELAY_S:
        return f"{text} (AWS allows no longer delay)"
    capped = " to AWS's limit, and set `drain: {timeout: 1h}`" if timeout_s > LONGEST_DELAY_S else ""
    return (
        f"{text}, or raise the delay{capped}:\n  aws elbv2 modify-target-group-attributes --region {region} "
        f"--target-group-arn {arn} --attributes Key={DELAY_ATTRIBUTE},Value={needed_s}"
    )
