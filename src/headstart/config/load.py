"""Reads `headstart.toml`. Every error names the key's full path and how to fix it."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from headstart.config.percentages import share_meant
from headstart.config.schema import Config
from headstart.config.syntax import hidden_fault
from headstart.config.values import (
    Table,
    UnsetVariable,
    Url,
    check_address,
    expand_variables,
    has_malformed_variable,
    is_left_out,
    unset_variables,
)
from headstart.core.errors import UserError

DEFAULT_FILE = "headstart.toml"
_PROMPT = re.compile(r"routes\..+\.(prewarm\.system|precompute\.template|output\.brevity)$")  # never expanded
_HEADER = re.compile(r"(providers|sources)\..+\.headers\.")  # expanded by its sender, which may redact it

_ALWAYS_USED = ("server.data_dir", "server.database_url")
_EVERYTHING = ("*",)

T = TypeVar("T", bound=Table)


class _Unneeded(UserError):
    """A variable is not set, in a setting that this command does not use."""


def load_config(
    file: Path | None = None, *, may_be_empty: bool = True, uses: Sequence[str] = _EVERYTHING
) -> Config:
    """Read `file`, or else `headstart.toml` if there is one. No file at all is a valid configuration.

    A command that calls no provider names the settings that it `uses`, as in `routes.*.budget*`.
    Only their variables, and those that say where the data is, have to be set.
    """
    if file is None and not Path(DEFAULT_FILE).exists():
        return Config()
    file = file or Path(DEFAULT_FILE)
    try:
        config = parse_config(file.read_text(encoding="utf-8-sig"), may_be_empty=may_be_empty, uses=uses)
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    return msgspec.structs.replace(config, file=str(file.absolute()))


def parse_config(text: str, *, may_be_empty: bool = True, uses: Sequence[str] = _EVERYTHING) -> Config:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"not valid TOML: {error}{_syntax_advice(text, str(error))}") from error
    if not document and not may_be_empty:
        raise UserError("the file is empty; to go back to the defaults, write only [server] in it")
    _check_variables(document, (*uses, *_ALWAYS_USED))
    config = _table(Config, _without_left_out(document, ""), "")
    for name, route in config.routes.items():
        for source in route.retrieve.sources if route.retrieve else ():
            if source not in config.sources:
                raise UserError(f"routes.{name}.retrieve.sources: add a [sources.{source}] table")
    return config


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {near[0]!r}?" if near else f"use one of: {', '.join(known)}"


def _syntax_advice(text: str, error: str) -> str:
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    line, column = map(int, place.groups())
    if re.search(r"\d\s*%$", text.split("\n")[line - 1][:column]):
        return "; write a share with no % sign, as in 0.2 for 20%"
    return hidden_fault(text, line)


def _check_variables(document: dict[str, Any], uses: Sequence[str]) -> None:
    """Names all that are unset at once, or each would take another try."""
    unset: list[tuple[str, str]] = []
    for path, text in _strings(document, ""):
        if not any(fnmatchcase(path, pattern) for pattern in uses):
            continue
        if has_malformed_variable(text):
            raise UserError(
                f"{path}: write a variable as ${{NAME}} or ${{NAME:-default}}, and a plain ${{ as $${{"
            )
        if path.endswith(".api_key_env") and (key := re.fullmatch(r"\$\{(\w+)\}", text)):
            raise UserError(f'{path}: this takes the name of a variable, not its value; write "{key[1]}"')
        unset += [(path, name) for name in unset_variables(text, os.environ)]
    # A source's headers alone stop nothing here: it may be one that no route uses.
    if any(not (path.startswith("sources.") and _HEADER.match(path)) for path, _ in unset):
        first, *others = dict.fromkeys(name for _, name in unset)
        rest = f", and also {', '.join(others)}" if others else ""
        raise UserError(f"{unset[0][0]}: {first} is not set in the environment; set it{rest}")


def _strings(written: object, path: str) -> Iterator[tuple[str, str]]:
    """Those that may hold variables, each with the path of its setting."""
    if _PROMPT.match(path):
        return
    if isinstance(written, dict):
        for key, value in written.items():
            yield from _strings(value, f"{path}.{key}" if path else key)
    elif isinstance(written, list):
        for value in written:
            yield from _strings(value, path)
    elif isinstance(written, str):
        yield path, written


def _without_left_out(written: Any, path: str) -> Any:
    """As if each `${NAME:-}` that has no value had not been written."""
    if isinstance(written, list):
        return [value for value in written if not is_left_out(value, os.environ)]
    if not isinstance(written, dict):
        return written
    kept = {}
    for key, value in written.items():
        inner = f"{path}.{key}" if path else key
        if _PROMPT.match(inner):
            kept[key] = value
        elif not is_left_out(value, os.environ):
            kept[key] = _without_left_out(value, inner)
    return kept


def _table(kind: type[T], written: dict[str, Any], path: str) -> T:
    # Key by key, because msgspec's own paths leave out the names of routes and providers.
    fields = {field.name: field for field in msgspec.structs.fields(kind) if path or field.name != "file"}
    prefix = f"{path}." if path else ""
    for key, value in written.items():
        if key not in fields:
            raise UserError(f"{prefix}{key}: unknown key; {_instead_of(key, value, path, fields)}")
    for key, field in fields.items():
        if field.required and key not in written:
            raise UserError(f"{prefix}{key}: missing; this table needs it")
    values, unset = {}, None
    for key, value in written.items():
        try:
            values[key] = _value(fields[key].type, value, prefix + key)
        except _Unneeded as error:
            if not path:
                raise
            unset = error
            names = isinstance(value, list) and path != "server"
            if names or fields[key].required or Url in get_args(fields[key].type):
                values[key] = _stand_in(value)
    try:
        return kind(**values)
    except ValueError as error:
        raise unset or UserError(f"{path}: {error}") from error


def _instead_of(key: str, value: object, path: str, known: Iterable[str]) -> str:
    if path and key[:1].isdigit() and isinstance(value, dict):  # TOML splits gpt-6.1 into gpt-6 and 1
        return f'put a name that has a dot in quotes, as in "{path.rpartition(".")[2]}.{key}"'
    return suggestion(key, known)


def _stand_in(written: Any) -> Any:
    """For a setting that its table cannot do without: its names as they are written, or a dead address."""
    return tuple(written) if isinstance(written, list) else "http://unset.invalid"


def _value(kind: Any, written: Any, path: str) -> Any:
    options = (kind, *get_args(kind))
    if isinstance(written, dict) and get_origin(kind) is dict:
        return {name: _value(options[2], value, f"{path}.{name}") for name, value in written.items()}
    table = next(
        (option for option in options if isinstance(option, type) and issubclass(option, Table)), None
    )
    if table and get_origin(kind) not in (dict, tuple):
        # A table may have a short form, as a budget has its presets.
        if not isinstance(written, dict) and hasattr(table, "expand"):
            written = table.expand(written)
        if isinstance(written, dict):
            return _table(table, written, path)
        raise UserError(f"{path}: write a table, such as {{ {table.__struct_fields__[0]} = ... }}")
    try:
        filled = written if _PROMPT.match(path) or _HEADER.match(path) else _expanded(written)
        value = msgspec.convert(filled, kind, dec_hook=lambda custom, value: custom.parse(value))
        if Url in options:
            check_address(value)
    except UnsetVariable as error:
        raise _Unneeded(f"{path}: {error}") from error
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {_explain(kind, written, error)}") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error
    return value


def _expanded(written: object) -> object:
    if isinstance(written, list):
        return list(map(_expanded, written))
    return expand_variables(written, os.environ) if isinstance(written, str) else written


def _explain(kind: Any, written: Any, error: msgspec.ValidationError) -> str:
    problem = str(error).replace(" | null", "").replace("`", "")
    if unknown := re.match(r"Invalid enum value '(.*)'", problem):
        return f"{unknown[1]!r} is not a choice; {suggestion(unknown[1], _choices(kind))}"
    if "https?://" in problem:
        return "write a URL such as http://127.0.0.1:8000/v1, with no user name or password in it"
    if share := share_meant(kind, written):
        return f"this is a share, not a percentage; {share}"
    if wanted := re.match(r"Expected (int|float|bool), got str", problem):
        plain = {"int": "a whole number", "float": "a plain number", "bool": "true or false"}[wanted[1]]
        return f"{problem} (it is {written!r}); write {plain}, without quotes and not as a variable"
    if problem.startswith("Expected array, got str"):
        return f"write a list, as in [{written!r}]"
    if problem.startswith("Expected object"):  # what it is may hold secrets
        return "write a table with a name for each entry, not a list or a single value"
    return problem if problem.startswith("write") else f"{problem} (it is {written!r})"


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [str(choice) for choice in get_args(kind)]
    return [choice for option in get_args(kind) for choice in _choices(option)]
