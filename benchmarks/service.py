"""The service

A recommender with SQLite and default settings, fitted on ml-1m unless a row says otherwise. The load comes from
`wrk` on the same cores, over 16 loopback connections for 8 seconds, once warm, and asks for known users at random.
The empty route is a FastAPI application of its own under uvicorn. Memory is the
process's resident size, while each request is a `recommend` for a user never seen before.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from postgres import free_port, listens
from serving import ADMIN, Server

import palate
from benchmarks.common import Row, log

PACKAGES = ("fastapi", "uvicorn", "sqlalchemy")
FEEDBACK = """string.format('{"user":"u%d","item":%d,"value":4,"event_id":"%d-%d"}',
    math.random(50000), math.random(1, 40), os.time(), math.random(1e9))"""
BATCH = f"""(function() local t = {{}} for i = 1, 500 do t[i] = {FEEDBACK} end
    return '{{"events":[' .. table.concat(t, ",") .. ']}}' end)()"""
ASK = """string.format('{"user":%d,"k":10}', math.random(6040))"""
EMPTY = """import fastapi, uvicorn
app = fastapi.FastAPI()
@app.get("/")
async def empty(): return {{}}
uvicorn.run(app, port={port}, access_log=False, log_level="warning")"""


def load(server, route, body=None, seconds=8, connections=16):
    """Requests a second, the 99th percentile in ms, and the count. `body` is a Lua expression."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        request = (
            f'wrk.format("POST", nil, {{["Content-Type"]="application/json"}}, {body})'
            if body
            else "wrk.format()"
        )
        script.write(f"math.randomseed(os.time())\nfunction request() return {request} end\n")
        script.flush()
        command = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--latency",
            "--timeout",
            "30s",
            "-s",
            script.name,
            server.url + route,
        ]
        printed = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in printed, printed
    slow, unit = re.search(r"99%\s+([\d.]+)(\w+)", printed).groups()
    rate, count = (
        float(re.search(pattern, printed)[1])
        for pattern in (r"Requests/sec:\s+([\d.]+)", r"(\d+) requests in")
    )
    return rate, float(slow) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit], count


def resident(server):
    return (
        int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])
        / 1e3
    )


@contextlib.contextmanager
def empty_fastapi():
    port = free_port()
    code = EMPTY.format(port=port)
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while not listens(port):
            time.sleep(0.1)
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}")
        finally:
            process.kill()


def slates(folder):
    """Turn and turn about with the empty route, since the machine's pace drifts."""
    palate.Recommender().fit(log("ml-100k")).save(folder / "100k")
    asked = "/v1/recommend", ASK.replace("6040", "943")
    with Server(folder / "100k", "--store", folder / "100k.db") as server, empty_fastapi() as empty:
        load(server, *asked, seconds=20)
        runs = [(load(empty, "/", seconds=4)[0], *load(server, *asked)[:2]) for _ in range(3)]
        bare, rate, slow = np.median(runs, axis=0)
        figures = f"{rate / bare:.2f}: {rate:,.0f} against {bare:,.0f}"
        measure = "Logged slates a second on ml-100k, k = 10, beside an empty FastAPI route"
        yield Row(measure, "≥ 0.6", figures, rate >= 0.6 * bare)
        yield Row("… p99", "< 10 ms", f"{slow:.1f} ms", slow < 10)
        for connections in (16, 4):
            with ThreadPoolExecutor() as pool:
                refit = pool.submit(server.post, "refit", ADMIN, force=True)
                rate, slow, _ = load(server, *asked, connections=connections)
            assert refit.result()["swapped"]
            measure = f"… during a refit, over {connections} connections"
            yield Row(measure, "p99 < 10 ms", f"{rate:,.0f} a second, p99 {slow:.1f} ms", slow < 10)


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from slates(Path(folder))
        model = Path(folder, "model.palate")
        palate.Recommender().fit(log("ml-1m")).save(model)
        with Server(model, "--store", Path(folder, "db")) as server:
            load(server, "/v1/recommend", ASK, seconds=5)
            rate, slow, _ = load(server, "/v1/recommend", ASK)
            figures = f"{rate:,.0f} a second, p99 {slow:.0f} ms"
            yield Row(
                "`recommend` on ml-1m, k = 10",
                "≥ 2,000 a second, p99 ≤ 25 ms",
                figures,
                rate >= 2000 and slow <= 25,
            )
            rate, _, stored = load(server, "/v1/feedback", FEEDBACK)
            yield Row("Durable feedback, singly", "≥ 1,500 a second", f"{rate:,.0f}", rate >= 1500)
            rate, _, _count = load(server, "/v1/feedback/batch", BATCH, connections=4)
            yield Row(
                "Durable feedback, in batches of 500",
                "≥ 20,000 a second",
                f"{500 * rate:,.0f}",
                500 * rate >= 20_000,
            )
            while (stored := server.client.get("/v1/status").json()["events"]) < 1e6:
                load(server, "/v1/feedback/batch", BATCH, seconds=5, connections=4)
            each = Path(folder, "db").stat().st_size / stored
            yield Row("The store's size, over its events", "", f"{each:.0f} bytes")
            server.kill()
            start = time.perf_counter()
            server.start()
            taken = time.perf_counter() - start
            yield Row(
                f"Restart after `kill -9`, with {stored:,} events",
                "< 5 s",
                f"{taken:.1f} s",
                taken < 5,
            )
        with Server(model, "--store", Path(folder, "other")) as server:
            sizes, total = {}, 0
            while total < 1e6:
                total += load(
                    server,
                    "/v1/recommend",
                    """string.format('{"user":"%d-%d","k":10}', os.time(), math.random(1e9))""",
                    20,
                )[2]
                sizes.setdefault(
                    int(total // 250_000), f"{resident(server):.0f} MB at {total / 1e6:.2f} million"
                )
            early, late = (float(sizes[at].split()[0]) for at in (1, 4))
            yield Row(
                "A million requests from distinct users",
                "memory levels off",
                "; ".join(sizes.values()),
                late < 1.1 * early,
            )
        each = Path(folder, "other").stat().st_size / total
        yield Row("The store's size, over those slates", "", f"{each:.0f} bytes")
