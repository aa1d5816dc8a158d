"""`ranpilot serve` beside KServe's Python server: one worker each, on loopback, with the same `learned` model.

Each request holds one row. KServe runs the bare graph; ranpilot also checks the values, watches for
unfamiliar rows and adds the slice. Latency is timed from when a request was due, at half the server's own
top rate. Last comes a long run in which a tenth of the requests are bad, and every answer is checked.
"""

import argparse
import asyncio
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import orjson
import psutil
import uvloop
from harness import ONE_THREAD, RANPILOT, peer_python, print_table

import ranpilot

KSERVE = ["kserve==0.21.0", "onnxruntime"]
PATHS = {"v1": "/v1/models/service:predict", "v2": "/v2/models/service/infer"}
N_CONNECTIONS, MOST_S = 8, 600


@contextmanager
def running(command):
    """Start a server that announces its loopback port, and yield its process and that port."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD
    ) as child:
        try:
            found = next(
                filter(
                    None, (re.match(r"Serving on http://127\.0\.0\.1:(\d+)", line) for line in child.stdout)
                )
            )
            yield psutil.Process(child.pid), int(found[1])
        finally:
            child.kill()


def body_of(protocol, names, row):
    if protocol == "v1":
        return orjson.dumps({"instances": [row]})
    tensors = [
        {"name": n, "shape": [1], "datatype": "FP64", "data": [v]} for n, v in zip(names, row, strict=True)
    ]
    return orjson.dumps({"inputs": tensors})


def request(protocol, body, header=""):
    head = f"POST {PATHS[protocol]} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n{header}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def is_right(expected, status, body):
    """`expected` is the decision, or None where the protocol's error is due."""
    reply = orjson.loads(body)
    if expected is None or status != 200:
        return expected is None and status == 400 and list(reply) == ["error"]
    return expected == (
        reply["predictions"][0]["decision"] if "predictions" in reply else reply["outputs"][0]["data"][0]
    )


def load(port, cases, n_requests, rate=None):
    """Send (request, expected) cases in turn, and return the latencies, the wall time and the wrong count."""
    latencies_s, wrong = [], []

    async def connection(due, reader, writer):
        while (turn := await due.get()) is not None:
            number, due_at = turn
            sent, expected = cases[number % len(cases)]
            writer.write(sent)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            latencies_s.append(time.perf_counter() - due_at)
            if not is_right(expected, int(head[9:12]), body):
                wrong.append(number)
        writer.close()

    async def run():
        due = asyncio.Queue()
        streams = [await asyncio.open_connection("127.0.0.1", port) for _ in range(N_CONNECTIONS)]
        senders = asyncio.gather(*(connection(due, *pair) for pair in streams))
        started = time.perf_counter()
        for number in range(n_requests):
            due_at = started + number / rate if rate else started
            while time.perf_counter() < due_at:
                await asyncio.sleep(0)  # the loop's timers are too coarse to pace by
            due.put_nowait((number, due_at))
        for _ in streams:
            due.put_nowait(None)
        await senders
        return time.perf_counter() - started

    wall_s = uvloop.run(asyncio.wait_for(run(), MOST_S))
    return latencies_s, wall_s, len(wrong)


def measure(process, port, cases, n_requests):
    load(port, cases, 200)
    before = sum(process.cpu_times()[:2])
    _, wall_s, n_wrong = load(port, cases, n_requests)
    cpu_us = (sum(process.cpu_times()[:2]) - before) / n_requests * 1e6
    latencies_s, _, more_wrong = load(port, cases, n_requests // 2, n_requests / wall_s / 2)
    return [n_requests / wall_s, cpu_us, *np.percentile(latencies_s, [50, 99]) * 1e3, n_wrong + more_wrong]


def soak(process, port, good, bad, n_requests):
    cases = [(bad[n // 10 % len(bad)], None) if n % 10 == 0 else good[n % len(good)] for n in range(1000)]
    n_wrong, memory_mb = 0, []
    for _ in range(10):
        n_wrong += load(port, cases, n_requests // 10)[2]
        memory_mb.append(process.memory_info().rss / 2**20)
    header = ["Requests", "Wrong answers", "MB after a tenth", "MB at the end"]
    print_table(
        "A tenth of them bad", header, [[n_requests, n_wrong, f"{memory_mb[0]:.1f}", f"{memory_mb[-1]:.1f}"]]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="for each server and protocol")
    parser.add_argument("--soak", type=int, default=100_000, help="requests of the long run")
    parser.add_argument("--python", action="store_true", help="only print the interpreter that has kserve")
    arguments, python = parser.parse_args(), peer_python("kserve", KSERVE)
    if arguments.python:
        print(python)
        return
    result = ranpilot.compare("service", policies="learned", keep="learned")
    names = [spec.name for spec in result.model.inputs]
    table = ranpilot.simulate("service", seed=1)
    table = table[~result.model.decide(table)["fallback"]]  # KServe has no rule to fall back on
    rows, decisions = table[names].to_numpy().tolist(), result.model.decide(table)["decision"]
    good = {
        protocol: [
            (request(protocol, body_of(protocol, names, row)), name)
            for row, name in zip(rows, decisions, strict=True)
        ]
        for protocol in PATHS
    }
    v2 = body_of("v2", names, rows[0])
    bad = [
        request("v2", v2[:-9]),
        request("v2", v2.replace(b"[1]", b"[2]", 1)),
        request("v2", v2.replace(b"FP64", b"BYTES", 1)),
        request("v2", v2, "Inference-Header-Content-Length: 99999\r\n"),
        request("v1", b'{"instances": [[NaN]]}'),
        request("v1", b'{"instances": [{"nothing": 1}]}'),
        request("v1", body_of("v1", names, rows[0][1:])),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = result.save(Path(scratch, "run")) / "model"
        with running([python, Path(__file__).parent / "peers/kserve_server.py", folder]) as server:
            theirs = {protocol: measure(*server, good[protocol], arguments.requests) for protocol in PATHS}
        with running([*RANPILOT, "serve", folder, "--port", 0]) as server:
            ours = {protocol: measure(*server, good[protocol], arguments.requests) for protocol in PATHS}
            soak(*server, good["v1"] + good["v2"], bad, arguments.soak)
    lines = [
        [name, protocol, *figures[protocol], figures[protocol][0] / theirs[protocol][0]]
        for protocol in PATHS
        for name, figures in (("ranpilot", ours), ("KServe 0.21", theirs))
    ]
    header = [
        "Server",
        "Protocol",
        "Requests a second",
        "CPU-µs each",
        "p50, ms",
        "p99, ms",
        "Wrong",
        "Times KServe",
    ]
    print_table("One worker on loopback", header, lines)


if __name__ == "__main__":
    main()
