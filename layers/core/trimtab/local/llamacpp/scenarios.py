"""The demo's scenarios, with llama.cpp in place of the stand-in."""

from dataclasses import replace

from trimtab.local.llamacpp.server import LlamaCpp
from trimtab.local.load import Crowd
from trimtab.local.scenarios import RUSH
from trimtab.local.script import Scenario, Sight, Stage


def _has_grown(sight: Sight) -> bool:
    return sight.replicas >= 4 and sight.steady_at(sight.replicas)


# A real stream takes real time, while the cloud's clock slows down on a busy computer. One long stream might then end
# before the drains begin, so here the last users go on asking until the fleet has shrunk.
REAL_RUSH = (
    RUSH[0],
    Stage("A rush: 28 users", Crowd(28, stream_s=30), _has_grown, then_s=10),
    Stage(
        "The rush ends, and 5 users go on streaming", Crowd(5, stream_s=60), lambda sight: sight.steady_at(1)
    ),
)


def on_llama_cpp(scenario: Scenario, llama: LlamaCpp) -> Scenario:
    stand_in = scenario.model
    return replace(
        scenario,
        title=f"{scenario.title.replace('vLLM', 'llama.cpp')}.\nEach replica is a llama-server with {llama.file.name}",
        fleet_file=scenario.fleet_file.replace("scrape: vllm", "scrape: llamacpp"),
        stages=REAL_RUSH if scenario.stages is RUSH else scenario.stages,
        model=replace(
            llama,
            boot_s=stand_in.boot_s,
            warm_boot_s=stand_in.warm_boot_s,
            slots=stand_in.slots,
            slots_by_type=stand_in.slots_by_type,
        ),
    )
