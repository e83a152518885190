"""The cases of the sizing study. The policy may be tuned on TUNING. REPORT is run only to report its results."""

from typing import NamedTuple

from tests.benchmarks.traffic import FIRST_REPORT_SEED

LEAST = "least-outstanding"


class Case(NamedTuple):
    shape: str
    seed: int
    boot: str
    per_s: float  # requests, on average
    objective: dict
    routing: str = "round-robin"
    engine: str | None = (
        None  # for a latency objective; otherwise a replica has fixed slots, and a request takes 10 s
    )
    tokens: tuple[int, int] = (1000, 200)  # the mean prompt and answer
    lengthening: float = 0.0  # prompts grow by this share of their first length each day

    @property
    def name(self):
        return f"{'latency' if self.engine else 'queue'}-{self.shape}"


def queued(share, slots=32):
    return {"slots": slots, "max_queued": share}


def late(share, ttft=None, tpot=None):
    return {"ttft": ttft, "tpot": tpot, "max_late": share}


TUNING = (
    Case("wave", 1, "5m", 64, queued(0.01)),
    Case("weekly", 2, "2m", 30, queued(0.02), LEAST),
    Case("growth", 3, "10m", 16, queued(0.01, 8)),
    Case("steps", 1, "5m", 64, queued(0.01), LEAST),
    Case("surges", 2, "3m", 150, queued(0.005, 64)),
    Case("shock", 3, "8m", 30, queued(0.02)),
    Case("bursts", 1, "5m", 10, queued(0.05), LEAST),
    Case("wave", 2, "5m", 4, late(0.01, "3s", "100ms"), LEAST, "8b-l4", (2500, 300)),
    Case("growth", 1, "8m", 3, late(0.05, "4s"), engine="8b-l4", tokens=(3000, 200), lengthening=0.4),
    Case("surges", 3, "3m", 4, late(0.02, "1s", "30ms"), LEAST, "7b-h100-32", (4000, 2500)),
    Case("shock", 2, "5m", 4, late(0.01, None, "25ms"), engine="8b-h200", tokens=(12000, 800)),
)

REPORT = (
    Case("wave", 1001, "4m", 50, queued(0.01), LEAST),
    Case("weekly", 1002, "5m", 40, queued(0.01, 16)),
    Case("growth", 1003, "2m", 120, queued(0.005), LEAST),
    Case("steps", 1004, "6m", 64, queued(0.02)),
    Case("surges", 1005, "5m", 30, queued(0.01), LEAST),
    Case("shock", 1006, "10m", 100, queued(0.02, 64)),
    Case("bursts", 1007, "3m", 8, queued(0.05, 16)),
    Case("wave", 1008, "6m", 4, late(0.01, "2.5s", "120ms"), engine="8b-l4", tokens=(2000, 400)),
    Case("weekly", 1009, "3m", 3, late(0.02, "2s", "20ms"), LEAST, "7b-h100-32", (3000, 3000)),
    Case("growth", 1010, "5m", 3, late(0.02, "5s", "150ms"), LEAST, "8b-l4", (2500, 300), lengthening=0.5),
    Case("surges", 1011, "4m", 3, late(0.05, "4s"), engine="8b-h200", tokens=(15000, 1500)),
    Case("shock", 1012, "10m", 4, late(0.01, None, "80ms"), LEAST, "8b-l4", (1500, 600)),
    Case("bursts", 1013, "5m", 3, late(0.05, "1s", "50ms"), engine="7b-h100-32", tokens=(2000, 4000)),
)

assert max(case.seed for case in TUNING) < FIRST_REPORT_SEED <= min(case.seed for case in REPORT)
SETS = {"report": REPORT, "tuning": TUNING}
