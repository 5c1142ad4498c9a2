"""The manual's examples work, its links lead somewhere, and its reference is complete."""

import inspect
import json
import re
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from headstart.cli.main import application
from headstart.config.load import parse_config
from headstart.config.schema import Config
from headstart.config.values import Table
from tests.support.gateway import ask

ROOT = Path(__file__).parents[1]
ORIGIN = "http://127.0.0.1:8787"
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def keys_of(kind):
    if isinstance(kind, type) and issubclass(kind, Table):
        for field in msgspec.structs.fields(kind):
            yield field.name
            yield from keys_of(field.type)
    for inner in get_args(kind):
        yield from keys_of(inner)


@each_page
def test_configurations_load(page, monkeypatch):
    monkeypatch.setenv("TEAM", "search")
    for block in blocks(page, "toml"):
        if "model_providers" not in tomllib.loads(block):  # Codex's own file
            assert isinstance(parse_config(block), Config)


@each_page
def test_commands_parse(page):
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    for line in re.findall(r"^(?:\w+=\S+ )*headstart ([^|>&\n]*)", text, re.MULTILINE):
        command, *_ = application().parse_args(shlex.split(line, comments=True), exit_on_error=False)
        assert command.__module__.startswith("headstart.cli")


def test_the_sdk_examples_get_their_answers(serve, simulated_in_thread, tmp_path, monkeypatch, capsys):
    """Those for agents and LangChain need those packages, and run in `tests/clients`."""
    served = serve(
        simulated_in_thread(reply="It works.").toml("sim")
        + '[routes.support]\ntargets = ["sim/m"]\nprepare = {}'
    )
    (tmp_path / "requests.jsonl").write_text(json.dumps({"custom_id": "1", "body": ask("support")}))
    monkeypatch.chdir(tmp_path)
    examples = [code for page in PAGES for code in blocks(page, "python") if f'base_url="{ORIGIN}' in code]
    for code in examples:
        exec(code.replace(ORIGIN, served.url), {})
    assert capsys.readouterr().out.count("It works.") == len(examples) > 0


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        headings = re.findall(r"^#+ \[?([^\]\n]*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def test_the_reference_names_every_key():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/configuration.md").read_text()))
    assert set(keys_of(Config)) - set(re.findall(r"\w+", quoted)) - {"file"} == set()


def commands(app, prefix=""):
    for name in (name for name in app if not name.startswith("-")):
        if command := app[name].default_command:
            parameters = inspect.signature(command).parameters.values()
            positional = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
            flags = {each.name for each in app[name].assemble_argument_collection()}
            yield prefix + name, {flag for flag in flags if flag[:2] == "--" and flag[2:] not in positional}
        yield from commands(app[name], f"{name} ")


def test_the_reference_has_every_command_with_just_its_flags():
    rows = re.findall(r"^\| `([a-z ]+?)[A-Z ]*` \|.*\|(.*)\|$", (ROOT / "docs/commands.md").read_text(), re.M)
    assert {name: set(re.findall(r"--[\w-]+", flags)) for name, flags in rows} == dict(
        commands(application())
    )


def test_every_key_in_the_reference_exists():
    cells = re.findall(r"^\| (`[^|]+)\|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(cells))) - set(keys_of(Config)) == {"NAME"}


def test_the_flags_in_running_text_exist():
    flags = dict(commands(application()))
    text = " ".join(" ".join(page.read_text().split()) for page in PAGES)
    found = re.findall(r"(?:`|\$ )headstart ((?:keys )?[a-z]+)([^`$#]*)", text)
    assert found
    for name, rest in found:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags[name], name


def test_the_reference_has_just_the_gateways_headers():
    header = re.compile(r"x-headstart-[a-z]+")
    source = " ".join(file.read_text() for file in ROOT.glob("src/**/*.py"))
    used = set(header.findall(source)) - {"x-headstart-dashboard"}  # the page's own
    assert set(header.findall((ROOT / "docs/reference.md").read_text())) == used
    assert {name for page in PAGES for name in header.findall(page.read_text())} == used
