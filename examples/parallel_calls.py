"""One long answer, or its independent parts at the same time.

A model writes one token after another, so a review in four parts takes as long as all four. Asked for
separately and at once, the parts take as long as the slowest. The price is that the text is read four times.

    pip install openai
    python examples/parallel_calls.py --model support
"""

import argparse
import asyncio
import os
import time
from collections.abc import Awaitable

from openai import AsyncOpenAI

PROPOSAL = (
    "We plan to move our nightly invoice job to a queue of workers. Each worker takes a customer, reads "
    "their usage from the main database, charges their card and sends a PDF. Failed jobs are retried."
)
# No part needs another's answer: that is what makes a task fit to be split.
PARTS = ("correctness", "security", "performance", "operations")


async def review(client: AsyncOpenAI, model: str, parts: tuple[str, ...]) -> str:
    # What the calls share comes first, so that a provider can cache it as a prefix.
    prompt = f"{PROPOSAL}\n\nReview this proposal. Write about 80 words on each of: {', '.join(parts)}."
    answer = await client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
    return answer.choices[0].message.content or ""


async def review_in_parallel(client: AsyncOpenAI, model: str) -> str:
    async with asyncio.TaskGroup() as group:  # if one call fails, the others are cancelled
        calls = [group.create_task(review(client, model, (part,))) for part in PARTS]
    return "\n\n".join(call.result() for call in calls)


async def timed(work: Awaitable[str]) -> tuple[str, float]:
    began = time.perf_counter()
    return await work, time.perf_counter() - began


async def main(url: str, model: str) -> None:
    async with AsyncOpenAI(base_url=url, api_key=os.environ.get("HEADSTART_KEY", "none")) as client:
        await review(client, model, PARTS[:2])  # so that neither way pays for a cold start
        whole, slow = await timed(review(client, model, PARTS))
        joined, fast = await timed(review_in_parallel(client, model))
    print(joined, end="\n\n")
    print(f"One call: {len(whole.split())} words in {slow:.2f}s")
    print(f"{len(PARTS)} calls at once: {len(joined.split())} words in {fast:.2f}s")
    print(f"Wall-clock gain: {slow / fast:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compare one long call with its parts in parallel.")
    parser.add_argument("--url", default="http://127.0.0.1:8787/v1", help="the gateway's")
    parser.add_argument("--model", required=True, help="a route, or provider/model")
    asyncio.run(main(**vars(parser.parse_args())))
