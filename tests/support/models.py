"""Models for tests. The real one is fetched and converted once, into the user's cache folder."""

import json

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Add this to a test's configuration, and ask for model = "local". Further keys of the table may follow it.
TINY_ENGINE = f"""
[engines.default]
model = "{TINY_MODEL}"
threads = 1
slots = 2
window = 2048
"""


def write_toy_checkpoint(folder, *, seed=0, layers=1, **config):
    """A Llama with random weights. It babbles in ASCII, and the real engine starts on it in a moment."""
    width, size = 64, 258
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer(models.BPE({**_byte_tokens(), "th": 256}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    special = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    shape = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2, "vocab_size": size}
    rest = {"num_hidden_layers": layers, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
    described = {"architectures": ["LlamaForCausalLM"], **shape, **rest, **config}
    (folder / "config.json").write_text(json.dumps(described))

    random = np.random.default_rng(seed)
    tensors = {name: random.normal(0, 0.5, (size, width)) for name in ("model.embed_tokens", "lm_head")}
    tensors["lm_head"][94:] = 0  # only the printable characters are ever likeliest
    tensors["model.norm"] = np.ones(width)
    for layer in range(layers):
        for part in (*(f"self_attn.{each}" for each in "qkvo"), "mlp.up", "mlp.gate", "mlp.down"):
            tensors[f"model.layers.{layer}.{part}_proj"] = random.normal(0, 0.1, (width, width))
        for part in ("input", "post_attention"):
            tensors[f"model.layers.{layer}.{part}_layernorm"] = np.ones(width)
    write_safetensors(
        folder / "model.safetensors", {f"{name}.weight": each for name, each in tensors.items()}
    )
    return folder


def write_safetensors(file, tensors):
    header, data = {}, bytearray()
    for name, values in tensors.items():
        raw = values.astype("<f2").tobytes()
        header[name] = {
            "dtype": "F16",
            "shape": values.shape,
            "data_offsets": [len(data), len(data) + len(raw)],
        }
        data += raw
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)


def _byte_tokens():
    return {text: number for number, text in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
