"""Stand-in replicas in a process of their own, so that their CPU is not counted."""

import asyncio
import multiprocessing
import resource
from contextlib import contextmanager
from functools import partial

from trimtab.model.machine import Target

LABELS = 'engine="0",model_name="example/chat-model-32B-q"'


def vllm_page(running, waiting):
    """About 57 kB, shaped like vLLM's: a few gauges and counters, then many histograms."""
    lines = []

    def family(name, kind, samples):
        lines.extend([f"# HELP vllm:{name} What the engine reports as {name}.", f"# TYPE vllm:{name} {kind}"])
        lines.extend(f"vllm:{name}{end}{{{LABELS}{more}}} {float(value)}" for end, more, value in samples)

    family("num_requests_running", "gauge", [("", "", running)])
    family("num_requests_waiting", "gauge", [("", "", waiting)])
    family("num_requests_waiting_by_reason", "gauge", [("", ',reason="capacity"', waiting)])
    family("kv_cache_usage_perc", "gauge", [("", "", 0.4)])
    family("prompt_tokens_total", "counter", [("", "", 9000 * running)])
    family("generation_tokens_total", "counter", [("", "", 700 * running)])
    reasons = ("stop", "length", "abort", "error", "repetition")
    family("request_success_total", "counter", [("", f',finished_reason="{r}"', running) for r in reasons])
    read = ["time_to_first_token", "inter_token_latency", "request_time_per_output_token"]
    for name in [*read, *(f"request_stage_{stage}" for stage in range(20))]:
        buckets = [("_bucket", f',le="{2**step / 100}"', 311 * step) for step in range(19)]
        buckets += [("_bucket", ',le="+Inf"', 6000), ("_count", "", 6000), ("_sum", "", 81234.5)]
        family(f"{name}_seconds", "histogram", buckets)
    return "\n".join([*lines, ""]).encode()


async def _reply(page, reader, writer):
    request = await reader.readuntil(b"\r\n\r\n")
    body = page if request.startswith(b"GET /metrics ") else b""
    writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    writer.close()


async def _listen(count, pipe):
    targets = []
    for n in range(count):
        address = f"127.1.{n // 250}.{n % 250 + 1}"
        server = await asyncio.start_server(partial(_reply, vllm_page(n, 1)), address, 0)
        targets.append(Target(f"r{n}", address, server.sockets[0].getsockname()[1]))
    pipe.send(targets)
    await asyncio.Event().wait()


def _serve(count, pipe):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * count), hard))
    asyncio.run(_listen(count, pipe))


@contextmanager
def replicas(count):
    """Replica n has n requests running and one waiting."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(count, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()
