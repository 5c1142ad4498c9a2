"""Looking at engines from outside."""

import contextlib

import aiohttp
import psutil


async def say(endpoint, text="Hello", **fields):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 4, "temperature": 0, **fields}
    async with (
        aiohttp.ClientSession(headers={"authorization": f"Bearer {endpoint.key}"}) as http,
        http.post(f"{endpoint.base_url}/chat/completions", json=body) as response,
    ):
        response.raise_for_status()
        return await response.json()


def text_of(answer):
    return answer["choices"][0]["message"]["content"]


def children(pid=None, having="--port"):
    """The living descendants of a process that have this word on their command line."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if having in child.cmdline():
                found.append(child)
    return found


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
