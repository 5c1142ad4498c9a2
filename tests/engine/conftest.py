import asyncio
import os

import pytest

from headstart.config.engine import Engine
from headstart.config.schema import Config
from headstart.config.server import ServerConfig
from headstart.engine.engines import Engines
from headstart.engine.weights.convert import convert
from tests.support.models import write_toy_checkpoint


@pytest.fixture(scope="session")
def toy_folder(tmp_path_factory):
    return write_toy_checkpoint(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy(toy_folder, tmp_path_factory):
    """The toy as a 16-bit GGUF file."""
    file = tmp_path_factory.mktemp("gguf") / "toy.gguf"
    convert(toy_folder, 16, file)
    return file


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder, in place of the user's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache" / "huggingface"))
    return tmp_path / "cache"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, script)` puts a shell script first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return write


@pytest.fixture
async def engines(tmp_path):
    """`engines(**settings)` is the `Engines` of one more process on the test's data folder."""
    opened = []

    def open_engines(**settings):
        engine = Engine(
            **{"threads": 1, "slots": 2, "window": 1024, **settings, "model": str(settings["model"])}
        )
        config = Config(server=ServerConfig(data_dir=str(tmp_path / "data")), engines={"default": engine})
        opened.append(Engines(config))
        return opened[-1]

    yield open_engines
    await asyncio.gather(*(each.close() for each in opened))
