"""What `apply` makes of prices, warm pools and reservations, on the local cloud."""

import json
import time
from base64 import b64encode
from functools import partial
from itertools import count

import boto3
import pytest
from botocore.stub import Stubber

from trimtab.aws.admin.leaks import find_tagged
from trimtab.aws.admin.preflight import resolve
from trimtab.aws.admin.price_list import PriceList
from trimtab.aws.clients import Clients
from trimtab.cli.views.pool_order import order_lines
from trimtab.local import workloads
from trimtab.local.aws import LocalAws
from trimtab.local.shims.pricing import Prices
from trimtab.local.shims.reservations import BLOCK
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.operate.apply import apply, undone, versions
from trimtab.ports import PortError
from trimtab.sim.fakes.world import World

NUMBERS = count()
TYPES = ["g6e.xlarge", "g5.xlarge"]


class Account:
    def __init__(self, aws, clients):
        self.aws, self.clients, self.store, self.ec2 = aws, clients, World().store, {}
        vars(aws.prices).update(vars(Prices()))

    def template(self, **data):
        data = {"ImageId": self.aws.image, "InstanceType": "g5.xlarge"} | data
        name = self.ec2["launch_template"] = f"template-{next(NUMBERS)}"
        self.aws.client("ec2").create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)

    def apply(self, **more):
        ec2 = {"launch_template": self.aws.launch_template, "subnets": self.aws.subnets[:1]} | self.ec2
        fleet = {"name": "chat", "replicas": {"max": 5}, "signals": [{"scrape": "vllm", "target": 1}]}
        stored = self.store.load("chat")
        fleet = Fleet.model_validate(fleet | {"compute": {"ec2": ec2}} | more)
        resolved = resolve(fleet, self.clients, earlier=stored and stored.spec)
        self.warnings = " | ".join(resolved.warnings)
        return apply(self.store, resolved.fleet, resolved.zones, 0, resolved.instance_types)

    def refusal(self, **more):
        with pytest.raises(RejectedError) as caught:
            self.apply(**more)
        return str(caught.value)


def asked_once(clients, call, **query):
    return clients.remember(repr(query), lambda: call(**query))


@pytest.fixture(scope="module")
def cloud():
    with LocalAws() as aws:
        ec2 = (clients := Clients(aws.session)).ec2
        # These never change, and asking moto again for each pool is slow.
        for call in ("describe_instance_types", "describe_subnets", "describe_launch_template_versions"):
            setattr(ec2, call, partial(asked_once, clients, getattr(ec2, call)))
        yield aws, clients


@pytest.fixture
def account(cloud):
    return Account(*cloud)


def prices(applied):
    return {offer.pool: offer.price for offer in applied.spec.fleet.offers}


def reserved(*bookings, **more):
    return {"paid": {"reservations": [each.id for each in bookings]} | more, "rest": {}}


def test_missing_prices_are_looked_up_and_set_the_order_of_the_pools(account):
    applied = account.apply(instance_types=TYPES, pools={"own": {"price": 1.5}})
    assert prices(applied) == {"g6e.xlarge": 1.861, "g5.xlarge": 1.006, "own": 1.5}
    assert applied.spec.instance_types["own"] == "g5.xlarge"
    order = "g5.xlarge ($1.01 an hour), own ($1.50 an hour), g6e.xlarge ($1.86 an hour)"
    assert order in next(order_lines(applied.spec.fleet))


def test_a_failed_look_up_keeps_the_stored_price_unless_the_type_has_changed(account):
    account.apply(pools={"main": {}}, max_hourly_cost=9)
    account.aws.prices.allowed.clear()
    assert account.apply(pools={"main": {}}, max_hourly_cost=9).outcome == "unchanged"
    assert "the stored price is kept" in account.warnings
    refusal = account.refusal(pools={"main": {"instance_type": "g6.xlarge"}}, max_hourly_cost=9)
    assert "max_hourly_cost cannot hold without the price of g6.xlarge" in refusal


def test_without_prices_apply_goes_on_and_the_order_of_the_list_counts(account):
    account.aws.prices.allowed.clear()
    assert not any(prices(account.apply(instance_types=TYPES)).values())
    assert account.warnings.count("AccessDeniedException") == 1
    assert account.aws.prices.asked == ["us-east-1", "ap-south-1", "eu-central-1"]
    assert account.apply(instance_types=TYPES[::-1]).outcome == "updated"


def test_a_price_that_is_found_later_starts_no_rollout(account):
    del account.aws.prices.on_demand["g5.xlarge"]
    before = account.apply(pools={"main": {}})
    assert "lists no on-demand price" in account.warnings
    account.aws.prices.on_demand["g5.xlarge"] = 2
    after = account.apply(pools={"main": {}})
    assert (prices(after), versions(after.spec.fleet)) == ({"main": 2}, versions(before.spec.fleet))


def test_prices_come_from_the_nearest_endpoint_that_allows_it(account):
    account.aws.prices.allowed.remove("eu-central-1")
    price = PriceList(Clients(boto3.Session(region_name="eu-west-1"))).on_demand("g5.xlarge")
    assert (price, account.aws.prices.asked) == (1.1066, ["eu-central-1", "us-east-1"])


def test_other_partitions_have_no_prices_in_dollars(account):
    with pytest.raises(PortError, match="no Price List API serves us-gov-west-1"):
        PriceList(Clients(boto3.Session(region_name="us-gov-west-1"))).on_demand("g5.xlarge")
    china = Clients(boto3.Session(region_name="cn-north-1"))
    in_yuan = {
        "terms": {
            "OnDemand": {"a": {"priceDimensions": {"b": {"unit": "Hrs", "pricePerUnit": {"CNY": "9"}}}}}
        }
    }
    with Stubber(china.pricing("cn-northwest-1")) as pricing:
        pricing.add_response("get_products", {"PriceList": [json.dumps(in_yuan)]})
        with pytest.raises(PortError, match="no on-demand price in dollars"):
            PriceList(china).on_demand("g5.xlarge")


def test_adding_a_warm_pool_prices_the_fleet_and_replaces_nothing(account):
    before = account.apply().spec.fleet.offers[0]
    (after,) = account.apply(warm_pool={"max": 2}).spec.fleet.offers
    assert (after.key, before.price, after.price) == (before.key, 0, 1.006)
    assert "a stop erases the instance store" in account.warnings


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"InstanceMarketOptions": {"MarketType": "spot"}}, "asks for Spot"),
        ({"DisableApiStop": True}, "stop protection"),
    ],
)
def test_a_template_whose_instances_cannot_stop_is_refused_only_with_a_warm_pool(account, data, words):
    account.template(**data)
    assert words in account.refusal(warm_pool={"max": 2})
    assert account.apply().created


def test_a_warm_pool_needs_a_root_device_on_ebs(account, monkeypatch):
    answer = {"Images": [{"RootDeviceType": "instance-store"}]}
    monkeypatch.setattr(account.clients.ec2, "describe_images", lambda **_: answer)
    assert "root device is instance store" in account.refusal(warm_pool={"max": 2})


@pytest.mark.parametrize(
    ("script", "warns"),
    [
        ("systemctl enable --now docker\ndocker run vllm", True),
        ("systemctl enable --now vllm.service", False),
    ],
)
def test_user_data_that_enables_no_server_gets_a_warning(account, script, warns):
    account.template(UserData=b64encode(script.encode()).decode())
    account.apply(warm_pool={"max": 2})
    assert ("only on an instance's first boot" in account.warnings) == warns


def test_each_reservation_that_the_pool_cannot_use_is_refused(account):
    add = account.aws.reservations.add
    unknown = add(1)
    del account.aws.reservations.booked[unknown.id]
    wrong = (unknown, add(1, instance_type="p5.4xlarge"), add(1, zone="us-east-1b", owners_zone="us-east-1a"))
    lines = account.refusal(pools=reserved(add(1, owners_zone="us-east-1b"), *wrong)).splitlines()
    expected = {1: "was not found", 2: "instance type p5.4xlarge", 3: "is in us-east-1b (use1-az"}
    for line, (index, words) in zip(lines, expected.items(), strict=True):
        assert line.startswith(f"pools.paid.reservations[{index}]")
        assert words in line
    assert not account.store.fleets()


def test_a_reservation_that_is_early_or_over_is_only_a_warning(account):
    add, now = account.aws.reservations.add, time.time()
    early, over = add(1, starts_at=now + 9000), add(1, ends_at=now - 1)
    ending, lasting = (add(1, market=BLOCK, ends_at=now + hours * 3600) for hours in (1, 2))
    pools = reserved(early, over, ending, lasting)
    account.apply(pools=pools)
    for words in (
        f"{early.id} is scheduled to begin",
        f"{over.id} is expired",
        f"instances of {ending.id} in 29m",
    ):
        assert words in account.warnings
    assert lasting.id not in account.warnings
    del account.aws.reservations.booked[over.id]
    assert account.apply(pools=pools).outcome == "unchanged"
    assert f"no longer lists {over.id}" in account.warnings


def test_a_group_must_exist_and_should_have_a_reservation_for_the_pool(account):
    book = account.aws.reservations
    other = book.add(1, instance_type="p5.4xlarge")
    pools = {"paid": {"reservation_group": book.group("gpus", other)}}
    account.apply(pools=pools)
    assert f"no reservation that the pool can use: {other.id}" in account.warnings
    book.group("gpus", other, book.add(1))
    account.apply(pools=pools)
    assert account.warnings == ""
    book.groups.clear()
    assert "pools.paid.reservation_group: the group was not found" in account.refusal(pools=pools)


def test_a_template_may_not_work_against_the_pools_reservations(account):
    booking = account.aws.reservations.add(1)
    target = {"CapacityReservationTarget": {"CapacityReservationId": booking.id}}
    account.template(CapacityReservationSpecification=target)
    account.apply(pools=reserved(booking))
    assert "template of pool rest asks for a reservation" in account.warnings
    account.template(InstanceMarketOptions={"MarketType": "spot"})
    assert "cannot run in a reservation" in account.refusal(pools=reserved(booking))


def test_an_undo_keeps_the_reservations_of_today(account):
    old, new = (account.aws.reservations.add(1) for _ in range(2))
    account.apply(pools=reserved(old))
    account.template()
    assert undone(account.apply(pools=reserved(new)).spec).pools["paid"].reservations == (new.id,)


def test_a_groups_own_warm_pool_is_no_leak_and_its_reuse_gets_a_warning(account):
    aws, reuse = account.aws, {"ReuseOnScaleIn": True}
    workloads.auto_scaling_group(aws, "chat", 1)
    aws.groups.pools.warming_s = 0
    aws.client("autoscaling").put_warm_pool(
        AutoScalingGroupName="chat", MaxGroupPreparedCapacity=2, InstanceReusePolicy=reuse
    )
    account.apply(compute={"asg": {"name": "chat"}})
    assert "terminates each instance that it drains" in account.warnings
    (found,), _ = find_tagged(account.clients, "trimtab")
    assert (found.id, found.state) == ("chat", "1 desired, and 1 in its own warm pool")
