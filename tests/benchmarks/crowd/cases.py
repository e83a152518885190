"""What the crowd is put through. Each case returns its figures."""

from collections import Counter

from tests.benchmarks.crowd.api import LIMITS
from tests.benchmarks.crowd.stack import PERCENT, running

SETTLE_S = 180  # the schedule's first ticks come two minutes after it starts


def move_together(kind, fleets=100, replicas=100, step=20, interval_s=15):
    """Every fleet needs `step` more replicas at one moment, and as many fewer once all of those serve."""
    names = [f"fleet-{number}" for number in range(fleets)]
    with running(kind) as stack:
        cloud = stack.cloud
        for name in names:
            stack.add_fleet(name, replicas, replicas={"min": 1, "max": replicas + step}, interval=interval_s)
        stack.timeline.run_for(SETTLE_S)
        stack.most_running = 0

        def move_to(count, size):
            began = stack.timeline.now
            for name in names:
                stack.need(name, count)
            stack.run_until(lambda: all(len(size(name)) == count for name in names))
            return began, stack.timeline.now - began

        began, serve_s = move_to(replicas + step, cloud.serving)
        launch_s = max(server.launched_at for server in cloud.servers.values()) - began
        _, drain_s = move_to(replicas, cloud.alive)
    assert len(cloud.servers) == fleets * (replicas + step), "more were launched than were needed"
    return _trouble(stack) | {
        "launch_s": round(launch_s),
        "serve_s": round(serve_s),
        "drain_s": round(drain_s),
    }


def least_launch_s(fleets=100, step=20):
    """How long the stack's share of EC2's rates needs for these launches, with one call for each fleet."""
    needs = {"ec2_run": fleets, "ec2_run_instances": fleets * step}
    return max((count * 100 / PERCENT - LIMITS[name][0]) / LIMITS[name][1] for name, count in needs.items())


def drain_nearly_all(replicas=1000, kept=10, ticking=True):
    """One `ec2` fleet shrinks. Without `ticking`, no tick runs after the one that begins the drains."""
    with running("ec2") as stack:
        stack.add_fleet("large", replicas, replicas={"min": kept, "max": replicas})
        stack.timeline.run_for(SETTLE_S)
        before, began = Counter(stack.api.calls), stack.timeline.now
        stack.need("large", kept)
        stack.run_until(lambda: stack.executions)
        stack.ticking = ticking
        stack.run_until(
            lambda: len(stack.cloud.alive("large")) == kept and "RUNNING" not in stack.executions.values()
        )
    calls = stack.api.calls - before
    counted = sum(
        count for call, count in calls.items() if call.startswith(("ec2:", "elbv2:", "stepfunctions:"))
    )
    return _trouble(stack) | {
        "calls_per_replica": round(counted / (replicas - kept), 2),
        "start_calls": calls["stepfunctions:StartExecution"],
        "drain_s": round(stack.timeline.now - began),
    }


def _trouble(stack):
    ticks = stack.ticks
    return {
        "ticks": ticks["decided"],
        "failed_ticks": sum(
            ticks[each] for each in ("failed", "throttled", "backing_off", "action_failed", "blind")
        ),
        "refused_calls": stack.api.refused.total(),
        "busy_stopped": stack.cloud.cut,
        "most_invocations": stack.most_running,
    }
