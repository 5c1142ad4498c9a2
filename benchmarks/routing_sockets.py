"""Headstart beside LiteLLM's latency routing, over real sockets and in real time, from a cold start.

Two simulated providers follow Friendli's and Parasail's measured TTFT. Every gateway gets the same
arrivals and waits, at the same time. For the last quarter, the provider that it favours is ten times slower.
"""

import argparse
import asyncio
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp

from benchmarks import peers
from benchmarks import routing_data as data
from benchmarks.processes import headstart
from benchmarks.routing_race import RACE
from benchmarks.routing_world import percentile
from headstart.bench.simulated import Model, SimulatedProvider

PROVIDERS = ("Friendli", "Parasail")
GATEWAYS = ("litellm-mean", "litellm-p95", "headstart", "headstart-raced")


def litellm(options, name, url, **strategy):
    deployments = [
        {
            "model_name": "route",
            "litellm_params": {"model": f"openai/{name}-{each}", "api_base": url, "api_key": "none"},
        }
        for each in PROVIDERS
    ]
    routing = {"routing_strategy": "latency-based-routing", "routing_strategy_args": strategy}
    return peers.litellm(options.peers, {}, {"model_list": deployments, "router_settings": routing})


def start(name, provider, options):
    if name.startswith("litellm"):
        return litellm(
            options, name, provider.base_url, **({"ttft_percentile": 0.95} if "p95" in name else {})
        )
    targets = [f"sim/{name}-{each}" for each in PROVIDERS]
    return headstart(
        f"{provider.toml()}\n[routes.route]\ntargets = {targets}\n{RACE if 'raced' in name else ''}"
    )


async def first_token(http, url, number):
    body = {"model": "route", "stream": True, "messages": [{"role": "user", "content": str(number)}]}
    began = time.perf_counter()
    async with http.post(f"{url}/chat/completions", json=body, raise_for_status=True) as response:
        moments = [time.perf_counter() async for line in response.content if b"Simulated" in line]
    return moments[0] - began


async def drive(name, url, provider, slowed, gaps):
    def asked():
        return [
            call.body["model"] for call in provider.received if call.body["model"].rpartition("-")[0] == name
        ]

    steady, calls = len(gaps) * 3 // 4, []
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
    ) as http:
        for number, gap in enumerate(gaps):
            await asyncio.sleep(gap)
            if number == steady:
                slowed.add(Counter(asked()[-50:]).most_common(1)[0][0])
            calls.append(asyncio.create_task(first_token(http, url, number)))
        seconds = await asyncio.gather(*calls)
    phases = [
        " / ".join(f"{percentile(part, p):.2f}" for p in (0.5, 0.95, 0.99))
        for part in (seconds[:steady], seconds[steady:])
    ]
    print(
        f"{name:16} TTFT p50/p95/p99 steady {phases[0]}, one slowed {phases[1]};"
        f" extra {len(asked()) / len(gaps) - 1:.1%}"
    )


async def compare(options):
    sources, slowed = data.qwen3(options.data), set()

    def model(name, waits):
        return Model(
            ttft=lambda call, _: waits[int(call.question)] * (10 if name in slowed else 1),
            reply="Simulated answer.",
        )

    waits = {each: sources[each].draw(options.calls, options.seed + n) for n, each in enumerate(PROVIDERS)}
    models = {
        f"{name}-{each}": model(f"{name}-{each}", waits[each]) for name in GATEWAYS for each in PROVIDERS
    }
    gaps = data.poisson(options.rate, options.calls, options.seed)
    async with SimulatedProvider(models) as provider:
        with ExitStack() as stack:
            urls = {name: stack.enter_context(start(name, provider, options)).base_url for name in GATEWAYS}
            await asyncio.gather(*[drive(name, url, provider, slowed, gaps) for name, url in urls.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds latency/")
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=6, help="calls a second")
    parser.add_argument("--seed", type=int, default=0)
    peers.add_argument(parser)
    asyncio.run(compare(parser.parse_args()))


if __name__ == "__main__":
    main()
