"""The adapters that a fleet's file calls for. Each is imported on first use, which shortens a cold start."""

import time
from collections.abc import Callable

from trimtab.aws.clients import Clients
from trimtab.model.config.compute import EcsTasks
from trimtab.model.config.fleet import Fleet
from trimtab.model.spec import Spec
from trimtab.ports import Compute, Traffic


def compute_for(clients: Clients, stack: str, spec: Spec, clock: Callable[[], float] = time.time) -> Compute:
    compute, name, port = spec.fleet.compute, spec.fleet.name, spec.fleet.endpoint.port
    if compute and (tasks := compute.ecs_tasks):
        from trimtab.aws.compute.ecs import Cluster
        from trimtab.aws.compute.ecs_tasks import EcsTasksCompute

        return EcsTasksCompute(Cluster(clients, tasks.cluster, port), stack, name, _task_definitions(spec))
    if compute and (service := compute.ecs_service):
        from trimtab.aws.compute.ecs import Cluster
        from trimtab.aws.compute.ecs_protection import Protection
        from trimtab.aws.compute.ecs_service import EcsServiceCompute

        cluster = Cluster(clients, service.cluster, port)
        protection = Protection(cluster, clock)
        return EcsServiceCompute(cluster, protection, name, service.service, stack, spec.fleet.traffic)
    if compute and compute.asg:
        from trimtab.aws.compute.asg import AsgCompute

        return AsgCompute(clients, name, compute.asg.name, stack, spec.fleet.traffic, clock)
    from trimtab.aws.compute.ec2 import Ec2Compute
    from trimtab.aws.compute.ownership import subnets_of

    return Ec2Compute(clients, stack, name, subnets_of(spec.fleet), spec.fleet)


def _task_definitions(spec: Spec) -> tuple[str, ...]:
    offers = (*spec.fleet.offers, *(spec.before_rollout.offers if spec.before_rollout else ()))
    return tuple(offer.settings.task_definition for offer in offers if isinstance(offer.settings, EcsTasks))


def traffic_for(clients: Clients, fleet: Fleet) -> Traffic | None:
    if fleet.traffic.model_router:
        raise ValueError(
            "this router is reached through the probe; take its adapter from `wiring.build_ports`"
        )
    if service := fleet.traffic.cloud_map:
        from trimtab.aws.traffic.cloud_map import CloudMap

        return CloudMap(clients, service)
    from trimtab.aws.traffic.target_group import TargetGroup

    def group(arn: str) -> TargetGroup:
        """Each outlives the call, so that it asks only once for its settings."""
        return clients.remember(("target group", arn), lambda: TargetGroup(clients, arn))

    if arn := fleet.traffic.listener_rule:
        from trimtab.aws.traffic.listener import WeightedGroups

        groups = {name: group(p.target_group) for name, p in fleet.pools.items() if p.target_group}
        return WeightedGroups(clients, arn, groups)
    return group(arn) if (arn := fleet.traffic.target_group) else None
