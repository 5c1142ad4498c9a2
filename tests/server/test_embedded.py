"""`headstart.serve` runs the gateway inside the caller's program."""

import asyncio
import socket
import threading
from urllib.parse import urlsplit

import openai
import pytest

import headstart
from headstart.core.errors import UserError
from tests.support.gateway import ask, write_config


def answer(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        return client.chat.completions.create(**ask("sim/m")).choices[0].message.content


def test_it_serves_inside_the_block_and_leaves_nothing(simulated_in_thread, tmp_path):
    file = write_config(tmp_path, simulated_in_thread(reply="Hello.").toml("sim"))
    with headstart.serve(str(file)) as gateway, headstart.serve(file, port=0) as other:
        assert answer(gateway.url) == answer(other.url) == "Hello."
    assert "headstart" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port))


@pytest.mark.parametrize("awaited", [True, False])
async def test_a_blocking_client_works_beside_a_running_loop(simulated_in_thread, tmp_path, awaited):
    serving = headstart.serve(write_config(tmp_path, simulated_in_thread(reply="Hello.").toml("sim")))
    if awaited:
        async with serving as gateway:
            assert answer(gateway.url) == "Hello."
    else:
        with serving as gateway:  # as in a notebook
            assert answer(gateway.url) == "Hello."


def test_a_bad_file_or_a_taken_port_is_raised_in_the_caller(tmp_path):
    with pytest.raises(UserError, match="did you mean 'routes'"):
        headstart.serve(write_config(tmp_path, "[route.a]")).__enter__()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="cannot listen"):
        headstart.serve(write_config(tmp_path, ""), port=taken.getsockname()[1]).__enter__()


def test_misuse_is_explained_and_a_stopped_gateway_starts_again(tmp_path):
    gateway = headstart.serve(write_config(tmp_path, ""))
    with pytest.raises(AttributeError, match="has not started"):
        answer(gateway.url)
    for _ in range(2):
        with gateway, pytest.raises(RuntimeError, match="is running"):
            gateway.__enter__()
    assert "headstart" not in [thread.name for thread in threading.enumerate()]


async def test_a_start_that_is_cancelled_leaves_nothing(tmp_path):
    starting = asyncio.create_task(headstart.serve(write_config(tmp_path, "")).__aenter__())
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert "headstart" not in [thread.name for thread in threading.enumerate()]
