"""A stand-in for the `llama-server` command, on the xllamacpp binding. It has only the flags we use."""

import argparse
import os
import signal
import sys
from functools import reduce

try:
    import xllamacpp
except ImportError as error:
    sys.exit(f"{error}. Install OpenMP's runtime (libgomp1 on Debian), or put llama-server on PATH.")

_SPECULATION = {
    "ngram-simple": xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE,
    "draft-simple": xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_DRAFT_SIMPLE,
}
_FLASH_ATTENTION = {
    "on": xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_ENABLED,
    "off": xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED,
}


def _parser() -> argparse.ArgumentParser:
    """Each flag's destination is the path of its parameter."""
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    flag = parser.add_argument
    flag("--host", dest="hostnames", type=lambda host: [host])
    flag("--port", dest="port", type=int)
    flag("--model", dest="model.path")
    flag("--alias", dest="model_alias", type=lambda name: {name})
    flag("--no-webui", dest="ui", action="store_false")
    flag("--parallel", dest="n_parallel", type=int, default=-1)
    flag("--ctx-size", dest="n_ctx", type=int)
    flag("--batch-size", dest="n_batch", type=int)
    flag("--threads", dest="cpuparams.n_threads", type=int, required=True)
    flag("--flash-attn", dest="flash_attn_type", type=_FLASH_ATTENTION.__getitem__)
    flag("--cache-ram", dest="cache_ram_mib", type=int)
    flag("--no-cache-prompt", dest="cache_prompt", action="store_false")
    flag("--slot-save-path", dest="slot_save_path")
    flag("--spec-type", dest="speculative.types", type=lambda kind: [_SPECULATION[kind]])
    flag("--model-draft", dest="speculative.draft.mparams.path")
    flag("--spec-draft-n-max", dest="speculative.draft.n_max", type=int)
    flag("--spec-ngram-simple-size-n", dest="speculative.ngram_simple.size_n", type=int)
    flag("--spec-ngram-simple-size-m", dest="speculative.ngram_simple.size_m", type=int)
    return parser


def main() -> None:
    params = xllamacpp.CommonParams()
    for path, value in vars(_parser().parse_args()).items():
        *parents, name = path.split(".")
        setattr(reduce(getattr, parents, params), name, value)
    draft = params.speculative.draft
    for pool in (params.cpuparams_batch, draft.cpuparams, draft.cpuparams_batch):
        pool.n_threads = params.cpuparams.n_threads
    params.api_keys = [os.environ["LLAMA_API_KEY"]]

    try:
        _serving = xllamacpp.Server(params)
    except RuntimeError:
        sys.exit(1)  # it has logged the cause, which a traceback would bury
    # The binding's own handlers stop the server but leave this process, which would then pass for alive.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_DFL)
    while True:
        signal.pause()


if __name__ == "__main__":
    main()
