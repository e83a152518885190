"""Checks of a fleet that runs its own ECS tasks, and of any task definition."""

from collections.abc import Mapping
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.admin.preflight.findings import Findings, check_subnets
from trimtab.aws.clients import error_code, error_message
from trimtab.aws.compute.ecs import short_name
from trimtab.aws.compute.ecs_tasks import CPU_UNITS
from trimtab.model.config.compute import EcsTasks
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place
from trimtab.model.config.task_sizes import FARGATE_SIZES, Size

Definition = Mapping[str, Any]


def resolve_tasks(found: Findings, fleet: Fleet, tasks: EcsTasks, place: Place) -> EcsTasks:
    _check_cluster(found, tasks, place)
    check_subnets(found, tasks.subnets, (*place, "subnets"))
    found.security_groups += tasks.security_groups
    definition = task_definition(found, tasks.task_definition, (*place, "task_definition"))
    if definition is None:
        return tasks
    name = short_name(definition["taskDefinitionArn"])
    if definition.get("status", "ACTIVE") != "ACTIVE":
        found.refuse((*place, "task_definition"), f"{name} is deregistered; name an active revision")
    check_ports(found, fleet, definition)
    _check_network(found, tasks, definition, place)
    resources = found.resources[place] = task_resources(tasks, definition)
    if tasks.capacity_provider.startswith("FARGATE") and (tasks.cpu or tasks.memory):
        size = Size(resources["CPU"], resources["memory"])
        check_fargate_size(found, size, (*place, "cpu"), (*place, "memory" if tasks.memory else "cpu"))
    if roles := [definition[key] for key in ("taskRoleArn", "executionRoleArn") if definition.get(key)]:
        found.warnings.append(
            f"{name} uses {' and '.join(roles)}; launches fail unless the stack may pass each of its roles"
        )
    return tasks.model_copy(update={"cluster": short_name(tasks.cluster), "task_definition": name})


def task_definition(found: Findings, name: str, place: Place) -> Definition | None:
    with found.looking_up(place, f"task definition {name}"):
        try:
            return found.clients.ecs.describe_task_definition(taskDefinition=name)["taskDefinition"]
        except ClientError as error:
            if error_code(error) != "ClientException":  # ECS has no code of its own for an unknown one
                raise
            found.refuse(
                place, f"{name} was not found in {found.region} ({error_message(error)}); correct it"
            )
    return None


def check_ports(found: Findings, fleet: Fleet, definition: Definition) -> None:
    """A task without an address of its own is reached through a port of its host."""
    name, mode, endpoint = short_name(definition["taskDefinitionArn"]), _mode(definition), fleet.endpoint
    found.target_types = ("ip",) if mode == "awsvpc" else ("instance", "ip")
    mappings = (m for each in definition["containerDefinitions"] for m in each.get("portMappings", ()))
    host_ports = {mapping.get("containerPort"): mapping.get("hostPort") for mapping in mappings}
    if mode == "awsvpc":  # every port of the task can be reached, whether or not it is mapped
        if (mapped := ", ".join(map(str, filter(None, host_ports)))) and endpoint.port not in host_ports:
            text = f"endpoint.port is {endpoint.port}, but the containers of {name} map only {mapped}"
            found.port_doubts.append(f"{text}; check that the server listens on {endpoint.port}")
    elif mode == "none" or endpoint.port not in host_ports:
        text = f"{name} (network mode {mode}) does not publish port {endpoint.port}; map it, or name one that it does"
        found.refuse(("endpoint", "port"), text)
    elif (
        mode == "bridge"
        and endpoint.metrics_port
        and host_ports.get(endpoint.metrics_port) != endpoint.metrics_port
    ):
        text = f"is reached on the host, so {name} must map it to host port {endpoint.metrics_port}; or use awsvpc"
        found.refuse(("endpoint", "metrics_port"), text)


def _mode(definition: Definition) -> str:
    return definition.get("networkMode") or "bridge"


def task_resources(tasks: EcsTasks, definition: Definition) -> dict[str, float]:
    """ECS describes a definition's size in CPU units and MiB. Off Fargate, only its containers may have one."""
    containers = definition["containerDefinitions"]
    units = definition.get("cpu") or sum(each.get("cpu", 0) for each in containers)
    memory = definition.get("memory") or sum(
        each.get("memory") or each.get("memoryReservation", 0) for each in containers
    )
    needs = (need for each in containers for need in each.get("resourceRequirements", ()))
    return {
        "CPU": tasks.cpu or float(units) / CPU_UNITS,
        "GPU": sum(float(n["value"]) for n in needs if n["type"] == "GPU" and n["value"].isdecimal()),
        "memory": tasks.memory or float(memory),
    }


def check_fargate_size(found: Findings, size: Size, cpu_place: Place, memory_place: Place) -> None:
    if size in FARGATE_SIZES:
        return
    if memories := ", ".join(f"{each.memory / 1024:g}" for each in FARGATE_SIZES if each.cpu == size.cpu):
        text = f"Fargate has no size with {size.cpu:g} vCPUs and {size.memory / 1024:g}Gi"
        found.refuse(memory_place, f"{text}; set memory to one of {memories} (Gi)")
    else:
        cpus = ", ".join(dict.fromkeys(f"{each.cpu:g}" for each in FARGATE_SIZES))
        found.refuse(cpu_place, f"Fargate has no size with {size.cpu:g} vCPUs; use one of {cpus}")


def _check_cluster(found: Findings, tasks: EcsTasks, place: Place) -> None:
    with found.looking_up((*place, "cluster"), f"cluster {tasks.cluster}"):
        clusters = found.clients.ecs.describe_clusters(clusters=[tasks.cluster])["clusters"]
        if not clusters or clusters[0].get("status") != "ACTIVE":
            found.refuse((*place, "cluster"), f"{tasks.cluster} was not found in {found.region}; correct it")
        elif tasks.capacity_provider not in (providers := clusters[0].get("capacityProviders") or []):
            text = (
                f"{tasks.capacity_provider} is not among the cluster's capacity providers "
                f"({', '.join(providers) or 'it has none'}); add it with `aws ecs put-cluster-capacity-providers`"
            )
            if tasks.capacity_provider.startswith("FARGATE"):
                found.warnings.append(f"launches may be refused: {text}")
            else:
                found.refuse((*place, "capacity_provider"), text)


def _check_network(found: Findings, tasks: EcsTasks, definition: Definition, place: Place) -> None:
    mode, fargate = _mode(definition), tasks.capacity_provider in ("FARGATE", "FARGATE_SPOT")
    if mode == "awsvpc":
        if not tasks.subnets:
            found.refuse((*place, "subnets"), "is missing, and the awsvpc network mode needs it; add it")
        if tasks.public_ip and not fargate:
            found.refuse((*place, "public_ip"), "applies only to Fargate; remove it")
    elif fargate:
        text = (
            f"Fargate needs the awsvpc network mode, not {mode}; change it, or name an EC2 capacity provider"
        )
        found.refuse((*place, "capacity_provider"), text)
    else:
        for key in ("subnets", "security_groups", "public_ip"):
            if getattr(tasks, key):
                found.refuse((*place, key), f"applies only to the awsvpc network mode, not {mode}; remove it")
