"""The real MiniLM."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest

from headstart.embedding.local import LocalEmbedder


@pytest.fixture(scope="module")
def embedder():
    return LocalEmbedder()


def test_nothing_is_loaded_until_it_is_used():
    code = "import sys, headstart.embedding.local as e; e.LocalEmbedder(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "onnxruntime", "huggingface_hub"} & set(modules)


async def test_like_meanings_lie_close(embedder):
    asked, alike, other = await embedder.embed(["Reset my password", "I forgot my login", "Pizza recipes"])
    assert asked @ alike > 0.5 > asked @ other


async def test_any_text_gives_a_unit_vector_whatever_its_neighbours(embedder):
    texts = ["", " ", "猫 🐈", "\x00", "half \ud83d a pair", "word " * 1_000_000, *map(str, range(20))]
    vectors = await embedder.embed(texts)
    assert vectors.dtype == np.float32 and np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert np.array_equal(vectors[-1:], embedder.embed_now(texts[-1:]))
    assert (await embedder.embed([])).shape == (0, 384)


async def test_a_query_does_not_wait_for_bulk_work(embedder):
    await embedder.ready()
    bulk = asyncio.create_task(embedder.embed(["one of very many passages"] * 100_000))
    await asyncio.sleep(0)
    await embedder.embed(["a query"])
    assert not bulk.done()
    bulk.cancel()
