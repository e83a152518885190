"""As much of EC2, the load balancer, Auto Scaling and ECS as the handlers use."""

import math
from datetime import UTC, datetime

from tests.benchmarks.crowd.cloud import DEREGISTRATION_DELAY_S
from trimtab.model.config.compute import FLEET_TAG

PORT = 8000


def target_group(fleet):
    return f"arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/{fleet}/0123456789abcdef"


def _page(found, start, size):
    start = int(start or 0)
    return found[start : start + size], str(start + size) if start + size < len(found) else None


class Ec2:
    def __init__(self, cloud):
        self.cloud = cloud

    def describe_instances(self, **asked):
        """The first filter is by ID, or by a tag that holds the fleet's name."""
        by, values = (
            ("instance-id", asked["InstanceIds"]) if "InstanceIds" in asked else asked["Filters"][0].values()
        )
        found = (
            [self.cloud.servers[name] for name in values]
            if by == "instance-id"
            else self.cloud.by_fleet[values[0]]
        )
        found, token = _page(found, asked.get("NextToken"), 1000)
        return {"Reservations": [{"Instances": list(map(self._described, found))}], "NextToken": token}

    def describe_launch_template_versions(self, **_):
        return {"LaunchTemplateVersions": [{"LaunchTemplateData": {}}]}

    def run_instances(self, **asked):
        tags = {each["Key"]: each["Value"] for each in asked["TagSpecifications"][0]["Tags"]}
        fleet, token = tags[FLEET_TAG], asked["ClientToken"]
        made = [each for each in self.cloud.by_fleet[fleet] if each.token == token] or [
            self.cloud.add(fleet, asked["SubnetId"][-1], tags=tags, token=token)
            for _ in range(asked["MaxCount"])
        ]
        return {"Instances": list(map(self._described, made))}

    def terminate_instances(self, **asked):
        for name in asked["InstanceIds"]:
            self.cloud.end(self.cloud.servers[name])

    def _described(self, server):
        return {
            "InstanceId": server.id,
            "State": {"Name": "running" if self.cloud.now < server.ended_at else "terminated"},
            "PrivateIpAddress": server.address,
            "Placement": {"AvailabilityZone": server.zone},
            "ClientToken": server.token,
            "Tags": [{"Key": key, "Value": value} for key, value in server.tags.items()],
        }


class Balancer:
    def __init__(self, cloud, by_address):
        self.cloud, self._by_address = cloud, by_address

    def describe_target_groups(self, **_):
        return {
            "TargetGroups": [{"TargetType": "ip" if self._by_address else "instance", "Protocol": "HTTP"}]
        }

    def describe_target_health(self, **asked):
        return {
            "TargetHealthDescriptions": [
                {
                    "Target": {"Id": each.address if self._by_address else each.id, "Port": PORT},
                    "TargetHealth": {"State": state},
                }
                for each in self.cloud.by_fleet[asked["TargetGroupArn"].split("/")[1]]
                if (state := self.cloud.health(each))
            ]
        }

    def register_targets(self, **asked):
        for server in self._named(asked):
            server.registered_at = min(server.registered_at, self.cloud.now)
            server.deregistered_at = server.idle_at = math.inf

    def deregister_targets(self, **asked):
        for server in self._named(asked):
            self.cloud.deregister(server)

    def _named(self, asked):
        return [
            (self.cloud.by_address if self._by_address else self.cloud.servers)[each["Id"]]
            for each in asked["Targets"]
        ]


class _Groups:
    """A group launches at once. Its launches draw on no rate of the account's."""

    def __init__(self, cloud):
        self.cloud = cloud

    def members(self, fleet):
        return [server for server in self.cloud.alive(fleet) if not server.withdrawn]

    def grow(self, fleet, count):
        for _ in range(count - len(self.members(fleet))):
            self.cloud.add(fleet, registered_at=self.cloud.now)

    def withdraw(self, server):
        server.withdrawn = True
        self.cloud.deregister(server)


class AutoScaling(_Groups):
    def describe_auto_scaling_groups(self, **asked):
        (fleet,) = asked["AutoScalingGroupNames"]
        group = {
            "DesiredCapacity": len(self.members(fleet)),
            "MinSize": 0,
            "MaxSize": 5000,
            "Tags": [{"Key": FLEET_TAG, "Value": fleet}],
            "TargetGroupARNs": [target_group(fleet)],
            "Instances": [
                {"InstanceId": s.id, "LifecycleState": self._state(s)} for s in self.cloud.alive(fleet)
            ],
        }
        return {"AutoScalingGroups": [group]}

    def set_desired_capacity(self, **asked):
        assert asked["DesiredCapacity"] >= len(self.members(asked["AutoScalingGroupName"])), (
            "the group would choose victims"
        )
        self.grow(asked["AutoScalingGroupName"], asked["DesiredCapacity"])

    def enter_standby(self, **asked):
        assert asked["ShouldDecrementDesiredCapacity"]
        for name in asked["InstanceIds"]:
            self.withdraw(self.cloud.servers[name])

    def terminate_instance_in_auto_scaling_group(self, **asked):
        for name in asked.get("InstanceIds") or [asked["InstanceId"]]:
            self.cloud.end(self.cloud.servers[name])

    def _state(self, server):
        if not server.withdrawn:
            return "InService"
        return "EnteringStandby" if self.cloud.health(server) else "Standby"


class Ecs(_Groups):
    """Each fleet has a cluster of its own name."""

    def describe_services(self, **asked):
        fleet = asked["cluster"]
        service = {
            "status": "ACTIVE",
            "desiredCount": len(self.members(fleet)),
            "tags": [{"key": FLEET_TAG, "value": fleet}],
            "loadBalancers": [{"targetGroupArn": target_group(fleet)}],
        }
        return {"services": [service]}

    def update_service(self, **asked):
        members = self.members(asked["cluster"])
        exposed = [server for server in members if server.protected_until < self.cloud.now]
        for server in exposed[: max(0, len(members) - asked["desiredCount"])]:
            self.withdraw(server)
            self.cloud.end(server, DEREGISTRATION_DELAY_S)
        self.grow(asked["cluster"], asked["desiredCount"])

    def list_tasks(self, **asked):
        stopped = asked.get("desiredStatus") == "STOPPED"
        found = [s.id for s in self.cloud.by_fleet[asked["cluster"]] if (s.ended_at < math.inf) == stopped]
        found, token = _page(found, asked.get("nextToken"), 100)
        return {"taskArns": found, "nextToken": token}

    def describe_tasks(self, **asked):
        return {"tasks": [self._described(self.cloud.servers[name]) for name in asked["tasks"]]}

    def run_task(self, **asked):
        tags, token = {each["key"]: each["value"] for each in asked["tags"]}, asked["clientToken"]
        zone = asked["networkConfiguration"]["awsvpcConfiguration"]["subnets"][0][-1]
        made = [each for each in self.cloud.by_fleet[asked["cluster"]] if each.token == token] or [
            self.cloud.add(asked["cluster"], zone, tags=tags, token=token) for _ in range(asked["count"])
        ]
        return {"tasks": list(map(self._described, made))}

    def stop_task(self, **asked):
        self.cloud.end(self.cloud.servers[asked["task"]])

    def get_task_protection(self, **asked):
        until = {name: self.cloud.servers[name].protected_until for name in asked["tasks"]}
        return {
            "protectedTasks": [
                {
                    "taskArn": name,
                    "protectionEnabled": at > self.cloud.now,
                    "expirationDate": datetime.fromtimestamp(at, UTC),
                }
                for name, at in until.items()
            ]
        }

    def update_task_protection(self, **asked):
        for name in asked["tasks"]:
            self.cloud.servers[name].protected_until = self.cloud.now + 60 * asked.get("expiresInMinutes", -1)

    def _described(self, server):
        address = {"name": "privateIPv4Address", "value": server.address}
        return {
            "taskArn": server.id,
            "group": f"service:{server.fleet}",
            "startedBy": f"trimtab/{server.fleet}/trimtab",
            "availabilityZone": server.zone,
            "lastStatus": "RUNNING" if self.cloud.now < server.ended_at else "STOPPED",
            "desiredStatus": "RUNNING" if server.ended_at == math.inf else "STOPPED",
            "attachments": [{"details": [address]}],
            "tags": [{"key": key, "value": value} for key, value in server.tags.items()],
        }
