"""Reads a part of a LiteLLM file key by key, so that whatever was not read can be listed at the end."""

import os
import re
from typing import Any, TypeVar

T = TypeVar("T")

_VARIABLE = re.compile(r"os\.environ/(\w+)|\$\{(\w+)(?::?-[^}]*)?\}")
_SETTING = re.compile(r"[\w.-]+")
_OPAQUE = re.compile(r"(?=.*[a-z])(?=.*\d).{24,}|sk-.*")  # a key that was pasted in place of a name


class Section:
    """One mapping of the file. Notes name keys and never values, since any value may be a secret."""

    def __init__(self, written: object, path: str, notes: list[str]) -> None:
        self.path, self.notes = path, notes
        self._unread: dict[str, Any] = {}
        if isinstance(written, dict):
            for key, value in written.items():
                if not _SETTING.fullmatch(str(key)) or _OPAQUE.fullmatch(str(key)):
                    notes.append(f"{path or 'the file'}: a key is not a setting's name; is a space missing?")
                elif value is not None:
                    self._unread[str(key)] = value
        elif written is not None:
            notes.append(f"{path}: not a mapping, so it is left out")

    def section(self, key: str) -> "Section":
        return Section(self._unread.pop(key, None), self._path_of(key), self.notes)

    def take(self, key: str, kind: type[T]) -> T | None:
        value = self._unread.pop(key, None)
        if value is None or isinstance(value, kind):
            return value
        self.note(key, "not of the usual type, so it is left out")
        return None

    def text(self, *keys: str) -> str | None:
        """The first of these that is written, with `os.environ/NAME` as `${NAME}`."""
        found = []
        for key in keys:
            if isinstance(value := self._unread.pop(key, ""), dict | list | set):
                self.note(key, "not of the usual type, so it is left out")
            elif text := str(value).strip():
                found.append(text)
        name = variable_in(found[0]) if found and found[0].startswith("os.environ/") else None
        return f"${{{name}}}" if name else next(iter(found), None)

    def name(self, key: str) -> str | None:
        """A text that the import itself must know, so a variable is read now."""
        written = self.text(key)
        if not (variable := variable_in(written or "")):
            return written
        if not (found := os.environ.get(variable, "").strip()):
            self.note(key, f"left out, since it is read from {variable}; set that, and import again")
        return found

    def number(self, key: str) -> float | None:
        """YAML reads `1e-6`, and a number in quotes, as text."""
        if (text := self.text(key)) is None:
            return None
        if re.fullmatch(r"\d{1,12}(\.\d*)?([eE]-?\d{1,2})?", text):
            return float(text)
        self.note(key, "not a plain number, so it is left out")
        return None

    def unread(self) -> list[str]:
        return list(self._unread)

    def explain(self, reasons: dict[str, str]) -> None:
        for key, reason in reasons.items():
            if self._unread.pop(key, None) is not None:
                self.note(key, reason)

    def inherit(self, values: "Section") -> None:
        self._unread = values._unread | self._unread

    def note(self, key: str, text: str) -> None:
        self.notes.append(f"{self._path_of(key)}: {text}")

    def close(self) -> None:
        for key in self._unread:
            self.note(key, "no equivalent")

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def variable_in(text: str) -> str | None:
    """The environment variable's name, if that is all the text is."""
    name = (found[1] or found[2]) if (found := _VARIABLE.fullmatch(text)) else None
    return None if name is None or _OPAQUE.fullmatch(name) else name


def variable_for(*words: str) -> str:
    name = re.sub(r"\W+", "_", "_".join(words), flags=re.ASCII).strip("_").upper()
    return name if name[:1].isalpha() else f"LLM_{name}"
