"""The real hub client against a stand-in for the hub, on loopback."""

import asyncio
import hashlib
import json
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from headstart.core.errors import UserError
from headstart.engine.launch import EngineFailed
from headstart.engine.weights.convert import bits_of
from headstart.engine.weights.hub import choose_gguf
from headstart.engine.weights.source import ModelSource, obtain
from tests.support.models import write_toy_checkpoint

MODEL = ModelSource("hub", "owner/model")


class Hub:
    def __init__(self, folder):
        self.folder, self.fetched = folder, []
        self.stalls, self.stalled = False, asyncio.Event()

    async def listing(self, request):
        entries = [
            {"type": "file", "path": file.name, "size": 1, "oid": "0"} for file in self.folder.iterdir()
        ]
        return web.json_response(entries)

    async def file(self, request):
        name = request.match_info["name"]
        data = (self.folder / name).read_bytes()
        headers = {"etag": hashlib.sha1(data).hexdigest(), "x-repo-commit": "1" * 40}
        if request.method == "GET":
            self.fetched.append(name)
        if not (self.stalls and request.method == "GET" and name.endswith(".safetensors")):
            return web.Response(body=data, headers=headers)
        response = web.StreamResponse(headers={**headers, "content-length": str(len(data))})
        await response.prepare(request)
        await response.write(data[:1000])
        self.stalled.set()
        return await asyncio.Future()


@pytest.fixture
async def hub(tmp_path, cache, monkeypatch):
    hub, app = Hub(write_toy_checkpoint(tmp_path / "repository")), web.Application()
    app.router.add_get("/api/models/owner/model/tree/main", hub.listing)
    app.router.add_get("/owner/model/resolve/{revision}/{name}", hub.file)
    async with TestServer(app, handler_cancellation=True) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.host}:{server.port}")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub


async def test_an_interrupted_download_leaves_nothing_and_the_next_completes(hub, cache, monkeypatch, capfd):
    hub.stalls = True
    download = asyncio.create_task(obtain(MODEL, None))
    await hub.stalled.wait()
    download.cancel()
    await asyncio.wait([download])
    assert not [file for file in cache.rglob("*") if file.suffix in (".incomplete", ".part", ".gguf")]

    hub.stalls = False
    assert bits_of(await obtain(MODEL, None)) == 8
    assert "model.safetensors: 100%" in capfd.readouterr().err
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert bits_of(await obtain(MODEL, 4)) == 4


async def test_progress_can_go_to_the_log_instead(hub, capfd, caplog):
    caplog.set_level("INFO", "headstart")
    await obtain(MODEL, None, to_log=True)
    assert not capfd.readouterr().err and "Fetching owner/model" in caplog.messages
    for step in "model.safetensors: 100% ", "Converting to Q8_0: 100% ":
        assert sum(step in line for line in caplog.messages) == 1
    assert all(line.isprintable() and "|" not in line for line in caplog.messages)


async def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    write_toy_checkpoint(hub.folder, architectures=["MambaForCausalLM"])
    with pytest.raises(EngineFailed, match=r"owner/model: we convert .* not MambaForCausalLM"):
        await obtain(MODEL, None)
    assert "model.safetensors" not in hub.fetched


@pytest.mark.parametrize("splitter", [{"type": "Metaspace"}, None], ids=["SentencePiece", "no file"])
async def test_an_unknown_tokenizer_is_refused_before_its_weights_are_fetched(hub, splitter):
    file = hub.folder / "tokenizer.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "pre_tokenizer": splitter}))
    if splitter is None:
        file.unlink()
    with pytest.raises(EngineFailed, match=r"owner/model: .*tokenizer"):
        await obtain(MODEL, None)
    assert "model.safetensors" not in hub.fetched


async def test_a_gguf_repository_gives_every_part_of_the_right_file(hub, toy):
    shutil.rmtree(hub.folder)
    hub.folder.mkdir()
    parts = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]
    for name in (*parts, "m-Q4_0.gguf"):
        (hub.folder / name).write_bytes(toy.read_bytes() + name.encode())
    file = await obtain(MODEL, None)
    assert file.name == parts[0] and sorted(each.name for each in file.parent.iterdir()) == parts


async def test_a_missing_repository_is_named(hub):
    with pytest.raises(EngineFailed, match=r"owner/typo: could not be fetched.*404"):
        await obtain(ModelSource("hub", "owner/typo"), None)


def test_a_gguf_file_is_chosen_by_its_bits():
    files = [
        "README.md",
        "mmproj-F16.gguf",
        "m.BF16.gguf",
        "m-IQ4_0.gguf",
        "m-Q4_K_M.gguf",
        "m-Q4_0_4_4.gguf",
    ]
    assert [choose_gguf(files, bits) for bits in (16, 4)] == ["m.BF16.gguf", "m-Q4_K_M.gguf"]
    with pytest.raises(UserError, match=r"no 8-bit file.*m-Q4_K_M\.gguf"):
        choose_gguf(files, 8)
