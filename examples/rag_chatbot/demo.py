"""Starting a real gateway in front of the simulated world, and timing a chatbot's first words."""

import asyncio
import os
import re
import sys
import tempfile
import time
import tomllib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from examples.rag_chatbot.chatbot import After, Before
from examples.rag_chatbot.world import Question, World, system_prompt

CONFIG = Path(__file__).with_name("headstart.toml")


@asynccontextmanager
async def gateway_for(world: World, more_routes: str = "") -> AsyncIterator[str]:
    """The example's configuration, at the ports that the world happened to get."""
    config = CONFIG.read_text().replace("http://127.0.0.1:9000", world.provider.url)
    config = config.replace("http://127.0.0.1:9001", world.sources_url) + more_routes
    prewarmed = any("prewarm" in route for route in tomllib.loads(config)["routes"].values())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "system.txt").write_text(system_prompt())
        async with serving(folder, config) as url:
            if prewarmed:  # the first customer comes after the warming calls have ended
                await world.provider.until(lambda: world.provider.received and not world.provider.open)
            yield url


@asynccontextmanager
async def serving(folder: Path, config: str) -> AsyncIterator[str]:
    """`headstart serve`, with its data in `folder` and none of your providers' keys. Gives its URL."""
    (folder / "headstart.toml").write_text(f'[server]\ndata_dir = "."\n\n{config}')
    env = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    command = [sys.executable, "-m", "headstart", "serve", "--port", "0"]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=env, stdout=asyncio.subprocess.PIPE
    )
    try:
        if not (listening := re.search(r"http://\S+", (await process.stdout.readline()).decode())):
            raise RuntimeError("the gateway did not start")
        yield listening[0]
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def first_words(chatbot: Before | After, questions: Sequence[Question], gap: float) -> list[float]:
    """Seconds from each question to its answer's first text. They are asked `gap` seconds apart."""

    async def ask(place: int, question: Question) -> float:
        await asyncio.sleep(place * gap)
        asked = time.perf_counter()
        arrivals = [time.perf_counter() async for _ in chatbot.answer(question.text)]
        return arrivals[0] - asked

    return await asyncio.gather(*(ask(place, question) for place, question in enumerate(questions)))
