"""`headstart tune`: the fastest settings for a local model, on this machine and these prompts."""

import asyncio
import tempfile
from pathlib import Path
from time import monotonic
from typing import Annotated

from cyclopts import Parameter, validators
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from headstart.cli.options import print_json, seconds
from headstart.cli.signals import until_stopped
from headstart.config.engine import Engine
from headstart.config.load import load_config, suggestion
from headstart.config.schema import Config
from headstart.core.errors import UserError
from headstart.datasets import read_conversations
from headstart.engine.engines import declared
from headstart.engine.tune.findings import Findings, show
from headstart.engine.tune.search import Goal, Search
from headstart.engine.tune.trials import Trials
from headstart.engine.tune.workload import Workload, sample_prompts
from headstart.engine.weights.source import DEFAULT_BITS, find_source, obtain
from headstart.render.terminal import Terminal


def tune(
    model: str,
    *,
    prompts: Path | None = None,
    time: str = "5m",
    min_quality: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=1))] = 0.95,
    concurrency: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=64))] = 1,
    max_tokens: Annotated[int, Parameter(validator=validators.Number(gte=2))] = 48,
    draft_model: str | None = None,
    config: Path | None = None,
    json: bool = False,
) -> None:
    """Find the fastest settings for a local model.

    Parameters
    ----------
    model
        `local`, an engine in the configuration, a GGUF file, a folder of safetensors or a hub repository.
    prompts
        Your own prompts: JSONL, CSV, or text with one a line.
    time
        The time limit, counted once the model is fetched.
    min_quality
        Reject a quantization whose predictions share less than this with those at 16 bit.
    concurrency
        How many calls arrive at once.
    max_tokens
        Where each answer is cut.
    draft_model
        A smaller model with the same vocabulary, to try as the drafter.
    config
        The configuration file.
    json
        Print the findings as JSON.
    """
    loaded = load_config(config, uses=["engines.*"])
    name, settings = _engine(model, loaded)
    workload = Workload(read_conversations(prompts) if prompts else sample_prompts(), concurrency, max_tokens)
    bits = settings.bits or (16 if find_source(settings.model, loaded).is_gguf else DEFAULT_BITS)
    draft = draft_model and _as_given(draft_model)
    goal = Goal(name, settings, bits, seconds("--time", time), min_quality, draft)
    findings = asyncio.run(until_stopped(_search(goal, workload, loaded)))
    if json:
        print_json(findings)
    else:
        show(findings, Terminal())


def _engine(model: str, config: Config) -> tuple[str, Engine]:
    engines = declared(config)
    name = "default" if model == "local" else model.removeprefix("local/")
    if name not in engines:
        if not Path(model).exists() and (model.startswith("local/") or not {"/", "."} & set(model)):
            raise UserError(f"there is no engine or file {model!r}; {suggestion(name, ['local', *engines])}")
        return "default", Engine(model=_as_given(model))
    if engines[name].backend != "llamacpp":
        raise UserError(
            f"tune drives llama.cpp only; compare {engines[name].backend} settings with `headstart bench`"
        )
    return name, engines[name]


def _as_given(model: str) -> str:
    """A path on the command line is relative to here; in the configuration, to that file."""
    return str(Path(model).absolute()) if Path(model).exists() else model


async def _search(goal: Goal, workload: Workload, config: Config) -> Findings:
    await obtain(find_source(goal.settings.model, config), goal.settings.bits)
    console = Terminal(stderr=True)
    console.print(f"Tuning {goal.settings.model} for at most {goal.seconds:g}s", markup=False)
    columns = TimeElapsedColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
    with (
        tempfile.TemporaryDirectory() as folder,
        Progress(*columns, console=console, transient=True) as progress,
    ):
        task, began = progress.add_task("", total=goal.seconds), monotonic()

        def announce(step: str) -> None:
            progress.update(task, description=step, completed=monotonic() - began)
            if not console.is_terminal:
                console.print(f"{monotonic() - began:4.0f}s  {step}", markup=False)

        return await Search(goal, Trials(workload, config, Path(folder, "engine.log")), announce).run()
