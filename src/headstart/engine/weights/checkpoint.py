"""Reading a folder of safetensors and the JSON files that describe it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from headstart.core.errors import UserError

T = TypeVar("T")

ALTERNATIVES = (
    "Name a GGUF build of it instead (llama.cpp's convert_hf_to_gguf.py makes one), "
    'or set backend = "vllm" or "sglang"'
)


def read_json(file: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=kind)
    except FileNotFoundError as error:
        raise UserError(f"it has no {file.name}. {ALTERNATIVES}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{file.name}: {error}. {ALTERNATIVES}") from error


def weight_files(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if re.fullmatch(r"model[^/]*\.safetensors", name))


def read_tensors(folder: Path) -> dict[str, LocalTensor]:
    files = weight_files(file.name for file in folder.iterdir())
    if not files:
        raise UserError(f"it has no model.safetensors. {ALTERNATIVES}")
    if (split := re.search(r"-of-(\d+)", files[0])) and len(files) < int(split[1]):
        raise UserError(f"it has only {len(files)} of its {int(split[1])} safetensors files; fetch the rest")
    return {name: tensor for file in files for name, tensor in _tensors_in(folder / file).items()}


def values(tensor: LocalTensor) -> NDArray[np.float32]:
    raw = np.asarray(tensor.mmap_bytes())
    if tensor.dtype == "BF16":  # the upper half of a float32
        return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    return raw.view("<f2" if tensor.dtype == "F16" else "<f4").astype(np.float32).reshape(tensor.shape)


def _tensors_in(file: Path) -> dict[str, LocalTensor]:
    try:
        tensors: dict[str, LocalTensor] = SafetensorsLocal(file).tensors
    except ValueError as error:
        raise UserError(f"{file.name} is not a safetensors file; fetch it again") from error
    size = file.stat().st_size
    for name, tensor in tensors.items():
        if tensor.dtype not in ("BF16", "F16", "F32"):
            raise UserError(f"{name} is already quantized ({tensor.dtype}). {ALTERNATIVES}")
        if tensor.data_range.offset + tensor.data_range.size > size:
            raise UserError(f"{file.name} is cut short; fetch it again")
    return tensors
