"""Keeps the import paths of earlier releases working after their modules have moved.

Type checkers do not see through these paths, so the project's own code never uses them.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old module, with its new home and then any other module that took one of its definitions.
MOVED: dict[str, tuple[str, ...]] = {
    "aws.adoption": ("aws.admin.takeover",),
    "aws.asg": ("aws.compute.asg",),
    "aws.checkup": ("aws.admin.doctor", "aws.admin.doctor.subject", "aws.admin.doctor.triggers"),
    "aws.cloud_map": ("aws.traffic.cloud_map",),
    "aws.cloudwatch": ("aws.signals.cloudwatch",),
    "aws.drainer": ("aws.runtime.drainer",),
    "aws.ec2": ("aws.compute.ec2",),
    "aws.ecs": ("aws.compute.ecs",),
    "aws.ecs_protection": ("aws.compute.ecs_protection",),
    "aws.ecs_service": ("aws.compute.ecs_service",),
    "aws.ecs_tasks": ("aws.compute.ecs_tasks",),
    "aws.events": ("aws.runtime.events",),
    "aws.existing": ("aws.admin.discovery",),
    "aws.invoke": ("aws.runtime.invoke",),
    "aws.items": ("aws.runtime.table_layout",),
    "aws.kinds": ("aws.adapters",),
    "aws.listener": ("aws.traffic.listener",),
    "aws.native_scaling": ("aws.admin.native_scaling",),
    "aws.notices": ("aws.runtime.notices",),
    "aws.preflight": ("aws.admin.preflight",),
    "aws.preflight.ec2": ("aws.admin.preflight.ec2",),
    "aws.preflight.ecs": ("aws.admin.preflight.ecs",),
    "aws.preflight.findings": ("aws.admin.preflight.findings",),
    "aws.preflight.groups": ("aws.admin.preflight.groups",),
    "aws.preflight.pools": ("aws.admin.preflight.pools",),
    "aws.preflight.traffic": ("aws.admin.preflight.traffic",),
    "aws.queue": ("aws.runtime.queue",),
    "aws.refusals": ("aws.compute.refusals",),
    "aws.removal": ("aws.admin.uninstall",),
    "aws.rights": ("aws.admin.rights",),
    "aws.secrets": ("aws.signals.secrets",),
    "aws.sigv4": ("aws.signals.sigv4",),
    "aws.source_checks": ("aws.admin.preflight.signals",),
    "aws.stack": ("aws.runtime.stack",),
    "aws.store": ("aws.runtime.store",),
    "aws.tagged": ("aws.admin.leaks",),
    "aws.target_group": ("aws.traffic.target_group",),
    "aws.telemetry": ("aws.runtime.telemetry",),
    "cli.agent": ("cli.commands.agent",),
    "cli.apply": ("cli.commands.apply",),
    "cli.asking": ("cli.past_ticks",),
    "cli.backtest": ("cli.commands.backtest",),
    "cli.backtest_view": ("cli.views.backtest",),
    "cli.delete": ("cli.commands.delete",),
    "cli.demand": ("cli.commands.demand",),
    "cli.demo": ("cli.commands.demo",),
    "cli.demo_view": ("cli.views.demo",),
    "cli.deploy": ("cli.commands.deploy",),
    "cli.doctor": ("cli.commands.doctor",),
    "cli.drain": ("cli.commands.drain",),
    "cli.drill": ("cli.commands.drill",),
    "cli.fleets": ("cli.fleet_argument",),
    "cli.frame": ("cli.output",),
    "cli.handback": ("cli.commands.handback",),
    "cli.history": ("cli.commands.history",),
    "cli.init": ("cli.commands.init",),
    "cli.leaks": ("cli.commands.leaks",),
    "cli.leaving": ("cli.letting_go",),
    "cli.metrics": ("cli.commands.metrics",),
    "cli.moments": ("cli.times",),
    "cli.overriding": ("cli.overrides",),
    "cli.pause": ("cli.commands.pause",),
    "cli.pin": ("cli.commands.pin",),
    "cli.plan": ("cli.commands.plan",),
    "cli.probe": ("cli.commands.probe",),
    "cli.prometheus_trace": ("cli.traces.prometheus",),
    "cli.range_query": ("cli.traces.range_query",),
    "cli.replay": ("cli.commands.replay",),
    "cli.replicas": ("cli.commands.replicas",),
    "cli.report": ("cli.commands.report",),
    "cli.resume": ("cli.commands.resume",),
    "cli.rollout": ("cli.commands.rollout",),
    "cli.rollout_view": ("cli.views.rollout",),
    "cli.schema": ("cli.commands.schema",),
    "cli.status": ("cli.commands.status",),
    "cli.status_cluster": ("cli.views.status_cluster",),
    "cli.status_events": ("cli.views.status_events", "cli.times"),
    "cli.status_report": ("cli.views.status_data",),
    "cli.status_view": ("cli.views.status", "cli.views.status_replicas"),
    "cli.takeover": ("cli.commands.takeover",),
    "cli.tick": ("cli.commands.tick", "cli.connection"),
    "cli.trace_options": ("cli.traces.options",),
    "cli.uninstall": ("cli.commands.uninstall",),
    "cli.unpin": ("cli.commands.unpin",),
    "cli.validate": ("cli.commands.validate",),
    "cli.wake": ("cli.commands.wake",),
    "cli.why": ("cli.commands.why",),
    "cli.why_report": ("cli.views.why_data",),
    "cli.why_view": ("cli.views.why",),
    "control.apply": ("operate.apply",),
    "control.comparison": ("operate.comparison",),
    "control.contradictions": ("operate.contradictions",),
    "control.incident": ("operate.incident",),
    "control.log": ("operate.decision_log",),
    "control.mode": ("operate.mode",),
    "control.pins": ("operate.pins",),
    "model.advice": ("files.advice",),
    "model.compute": ("model.config.compute",),
    "model.demand": ("model.config.demand",),
    "model.demandfile": ("files.demand_file",),
    "model.document": ("files.document", "model.config.rejection"),
    "model.endpoint": ("model.config.endpoint",),
    "model.fleet": ("model.config.fleet",),
    "model.fleetfile": ("files.fleet_file", "model.config.rejection"),
    "model.offer": ("model.config.offer",),
    "model.pool_checks": ("model.config.pool_checks",),
    "model.pools": ("model.config.pools",),
    "model.presets": ("model.config.presets",),
    "model.problems": ("files.messages",),
    "model.schedule": ("model.config.schedule",),
    "model.section": ("model.config.section",),
    "model.selector": ("model.config.selector",),
    "model.signals": ("model.config.signals",),
    "model.sources": ("model.config.sources",),
    "model.task_sizes": ("model.config.task_sizes",),
    "model.units": ("model.config.units",),
    "model.written": ("files.as_written",),
    "policy.bounds": ("policy.sizing.bounds",),
    "policy.catalog": ("policy.capacity.catalog", "policy.capacity.level"),
    "policy.demand": ("policy.sizing.need",),
    "policy.exact": ("policy.capacity.exact",),
    "policy.flow": ("policy.sizing.throughput",),
    "policy.fold": ("policy.lifecycle.facts", "policy.capacity.backoff"),
    "policy.health": ("policy.lifecycle.health", "policy.lifecycle.evictions", "policy.lifecycle.boots"),
    "policy.limits": ("policy.supply.over_limit",),
    "policy.markets": ("policy.supply.spot_split",),
    "policy.mix": ("policy.capacity.cheapest_mix",),
    "policy.notices": ("policy.lifecycle.notices",),
    "policy.objective": ("policy.sizing.objective",),
    "policy.objective.cycles": ("policy.sizing.objective.cycles",),
    "policy.objective.forecast": ("policy.sizing.objective.forecast",),
    "policy.objective.margin": ("policy.sizing.objective.margin",),
    "policy.objective.measure": ("policy.sizing.objective.measure",),
    "policy.objective.need": ("policy.sizing.objective.need",),
    "policy.placement": ("policy.supply.launching",),
    "policy.plan": ("planning.for_load",),
    "policy.progress": ("policy.lifecycle.hangs",),
    "policy.rate_limits": ("policy.sizing.rate_limits",),
    "policy.recommender": ("recommender",),
    "policy.reconcile": ("policy.lifecycle.reconcile",),
    "policy.replacing": ("policy.supply.replacing", "policy.supply.rollouts"),
    "policy.resources.buying": ("policy.resources.packer.buying",),
    "policy.resources.filling": ("policy.resources.packer.filling",),
    "policy.resources.packing": ("policy.resources.packer.pack",),
    "policy.resources.placing": ("policy.resources.packer.placing",),
    "policy.resources.plan": ("planning.for_demand",),
    "policy.resources.problem": ("policy.resources.packer.problem",),
    "policy.resources.settling": ("policy.resources.packer.settling",),
    "policy.resources.shapes": ("policy.resources.packer.shapes",),
    "policy.scale": ("policy.capacity.unit",),
    "policy.schedules": ("policy.capacity.schedules",),
    "policy.setbacks": ("policy.capacity.backoff",),
    "policy.sizing": ("policy.sizing.stage",),
    "policy.steering": ("policy.supply.group_count",),
    "policy.supply": ("policy.supply.stage",),
    "policy.swaps": ("policy.supply.swaps",),
    "policy.tally": ("policy.lifecycle.counters",),
    "policy.trail": ("policy.reasons",),
    "policy.turn": ("policy.context",),
    "policy.versions": ("policy.lifecycle.versions", "policy.capacity.level"),
    "policy.victims": ("policy.supply.draining", "model.replica"),
    "policy.view": ("policy.sizing.inputs",),
    "policy.weights": ("policy.listener_weights",),
    "policy.windows": ("policy.sizing.windows",),
    "policy.zero": ("policy.sizing.zero",),
    "sim.arrivals": ("sim.queueing.arrivals",),
    "sim.assumptions": ("sim.backtest.assumptions",),
    "sim.backtest": ("sim.backtest.run",),
    "sim.batch_engine": ("sim.queueing.batch_engine",),
    "sim.cloud": ("sim.fakes.cloud",),
    "sim.drainer": ("sim.fakes.drainer",),
    "sim.erlang": ("sim.queueing.erlang",),
    "sim.event_engine": ("sim.queueing.event_engine",),
    "sim.gauges": ("sim.queueing.gauges",),
    "sim.group": ("sim.fakes.group",),
    "sim.interruptions": ("sim.backtest.interruptions",),
    "sim.network": ("sim.fakes.network",),
    "sim.page": ("sim.backtest.page",),
    "sim.page.svg": ("sim.backtest.page.svg",),
    "sim.page.timeline": ("sim.backtest.page.timeline",),
    "sim.page.tradeoff": ("sim.backtest.page.tradeoff",),
    "sim.peers": ("sim.backtest.peers",),
    "sim.pilots": ("sim.backtest.drivers",),
    "sim.pools": ("sim.backtest.pools",),
    "sim.queues": ("sim.queueing.queues",),
    "sim.replay": ("sim.backtest.play",),
    "sim.results": ("sim.backtest.results",),
    "sim.stage": ("sim.backtest.environment",),
    "sim.store": ("sim.fakes.store",),
    "sim.tuning": ("sim.backtest.tuning",),
    "sim.variants": ("sim.backtest.variants",),
    "sim.world": ("sim.fakes.world",),
}
# Definitions that also changed their names, by old module and old name.
RENAMED = {
    "aws.cloudwatch.DOORBELL_S": "WAKE_METRIC_LOOKBACK_S",
    "aws.items.shelved": "archived_spec",
    "cli.overriding.hands_off": "read_only",
    "model.offer.capacity_of": "accelerator_capacity",
    "policy.notices.heed": "apply_notice",
    "policy.notices.spare_those_at_risk": "follow_rebalance_advice",
    "policy.setbacks.is_benched": "is_paused",
    "policy.tally.tallied": "updated_counters",
    "policy.zero.DOORBELL_ECHO_S": "WAKE_METRIC_SPAN_S",
    "policy.zero.refusals": "count_of_503s",
    "policy.zero.sleep": "scale_to_zero",
}


class _OldModule(ModuleType):
    """Reads and writes attributes in the module that now defines them."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _public_names(self.__name__)
        if home := _find(self.__name__, name):
            return getattr(*home)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        if not (home := _find(self.__name__, name)):
            super().__setattr__(name, value)
            return
        earlier = _replaced.setdefault(home, [])
        if earlier and earlier[-1] is value:
            earlier.pop()
        else:
            earlier.append(getattr(*home))
        setattr(*home, value)

    def __delattr__(self, name: str) -> None:
        if (home := _find(self.__name__, name)) and _replaced.get(home):
            setattr(*home, _replaced[home].pop())
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_public_names(self.__name__)})


# `mock.patch` undoes a patch by deleting the name. Deleting through an old path therefore puts back the value that
# the patch replaced, and never removes the definition, which other modules rely on.
_replaced: dict[tuple[ModuleType, str], list[object]] = {}


def _public_names(module: str) -> list[str]:
    old = module.removeprefix("trimtab.")
    names = {name for home in MOVED[old] for name in vars(import_module(f"trimtab.{home}"))}
    names |= {key.rpartition(".")[2] for key in RENAMED if key.rpartition(".")[0] == old}
    return sorted(name for name in names if not name.startswith("_") and _find(module, name))


def _find(module: str, name: str) -> tuple[ModuleType, str] | None:
    old = module.removeprefix("trimtab.")
    # The import system owns dunder names and submodules.
    if name.startswith("__") or f"{old}.{name}" in MOVED or f"{module}.{name}" in sys.modules:
        return None
    name = RENAMED.get(f"{old}.{name}", name)
    homes = (import_module(f"trimtab.{home}") for home in MOVED[old])
    return next(((home, name) for home in homes if name in vars(home)), None)


def forward(package: str) -> None:
    """For a package that has taken the name of an old module, and must go on offering that module's names."""
    sys.modules[package].__class__ = _OldModule


class _Importer:
    """Python asks this last, so it sees only modules that no longer exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        moved = name.startswith("trimtab.") and name.removeprefix("trimtab.") in MOVED
        return ModuleSpec(name, self, is_package=True) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An old module has no code of its own."""


sys.meta_path.append(_Importer())
