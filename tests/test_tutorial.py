"""The tutorial, run as it is written: its commands in order, and its TOML saved where it says."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from random import Random

import pytest

from benchmarks.routing.world import Simulated, World, virtual
from headstart.routing.stats.registry import StatsRegistry
from headstart.testing import lognormal
from tests.support.calls import make_services
from tests.support.servers import free_port
from tests.support.waiting import wait_until

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
def test_the_tutorial_ends_with_hedges_that_win(tmp_path):
    text, ports = TUTORIAL.read_text(), {written: free_port() for written in ("8001", "8002", "8787")}
    text = text.replace("headstart serve &", "headstart serve --port 8787 &").replace("\\\n", "")
    text = re.sub("|".join(ports), lambda found: str(ports[found[0]]), text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"shell": True, "cwd": tmp_path, "env": os.environ | {"PATH": path}}
    said, log = {}, tmp_path / "log"

    with log.open("w") as errors, contextlib.ExitStack() as running:
        for language, block in re.findall(r"^```(sh|toml)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "toml":
                with (tmp_path / "headstart.toml").open("a") as file:
                    file.write(block)
                if accepts(ports["8787"]):  # a reader is slower than a reload
                    wait_until(lambda: "reloaded" in log.read_text())
                continue
            for line in block.splitlines():
                if line.endswith("&"):
                    process = running.enter_context(
                        subprocess.Popen(f"exec {line[:-1]}", stderr=errors, **shell)
                    )
                    running.callback(process.terminate)
                    wait_until(lambda line=line: accepts(int(re.search(r"--port (\d+)", line)[1])))
                else:
                    said[line.split()[1]] = subprocess.check_output(line, text=True, **shell)
        with urllib.request.urlopen(f"http://127.0.0.1:{ports['8787']}/api/calls?limit=1000") as response:
            calls = json.load(response)["calls"]  # newest first

    assert "500ms is missed by" in said["advise"] and "max_extra_cost" in said["advise"]
    assert re.search(r"^chat +ttft_p95 .* MISSED\nfast +ttft_p95 ", said["report"], re.MULTILINE)
    assert sum(call["ttft_ms"] > 500 for call in calls[500:]) > 50
    # How many are still late depends on the machine's pauses, so the next test counts those.
    won = [
        (each["role"], each["outcome"]) == ("hedge", "ok")
        for call in calls[:500]
        for each in call["attempts"]
    ]
    assert sum(won) > 50  # about 100, where the first budget has about 6 rescues


@virtual
async def test_the_tutorials_providers_and_load_miss_its_first_budget_and_keep_its_second():
    def target(median, p95):
        wait = lognormal(float(median), p95=float(p95))
        return Simulated(lambda request: wait(request, random))

    text, random, services, late = TUTORIAL.read_text(), Random(0), make_services(), []
    east, west = (target(*each) for each in re.findall(r"--ttft (\S+) --ttft-p95 (\S+)", text))
    loads, registry = re.findall(r"--rate (\d+) --requests (\d+)", text), StatsRegistry(services)
    for budget, (rate, count) in zip(re.findall(r"^budget = .*", text, re.MULTILINE), loads, strict=True):
        world = World({"east": east, "west": west}, budget, services, registry)
        records = await world.arriving(random.expovariate(int(rate)) for _ in range(int(count)))
        late.append(sum(record.ttft_ms > 500 for record in records))
    await services.tasks.close()
    assert late[0] > 50
    assert late[1] <= 33  # 5%, and the luck of 500 calls
