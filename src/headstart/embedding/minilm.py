"""Runs the quantized MiniLM sentence embedding model on onnxruntime."""

import logging
from collections.abc import Sequence

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from headstart.core.errors import ConnectFailed

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MAX_TOKENS = 256  # the length that it was trained on
_MAX_CHARACTERS = MAX_TOKENS * 16  # so that a huge text is not tokenized only to be cut


class MiniLM:
    """Turns texts into unit vectors. Safe to use from several threads at once."""

    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(_fetch("tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        # A second thread gains a quarter on idle cores, and loses more on busy ones.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            _fetch("onnx/model_quantized.onnx"), options, providers=["CPUExecutionProvider"]
        )

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # One text a run: a batch needs padding, and shares quantization ranges, so that
        # a text's vector would depend on its neighbours.
        vectors = np.empty((len(texts), DIMENSIONS), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            valid = text[:_MAX_CHARACTERS].encode(errors="replace").decode()  # it refuses lone surrogates
            ids = np.array([self._tokenizer.encode(valid).ids], np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            pooled = self._session.run(None, inputs)[0][0].mean(axis=0)
            vector[:] = pooled / np.linalg.norm(pooled)
        return vectors


def _fetch(file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    logging.getLogger("huggingface_hub").handlers.clear()  # or its warnings bypass the gateway's log
    if isinstance(cached := try_to_load_from_cache(REPOSITORY, file), str):
        return cached
    try:
        return hf_hub_download(REPOSITORY, file)
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise ConnectFailed(f"could not fetch the embedding model {REPOSITORY}: {error}") from error
