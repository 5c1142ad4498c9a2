"""Recognising source code that has no fence around it, and the places where it can be parted."""

import re
from collections.abc import Iterable, Iterator

_DEFINITION = re.compile(
    r"@\w|(?:export |pub |async |default )*(?:def|class|function|func|fn|impl|struct|interface) [\w(]"
)
_SIGNS = (
    _DEFINITION.pattern,
    r"(?:import|package|return|const|let|var) \S|from \S+ import |#include|#!",
    r"(?:if|elif|else|for|while|with|try|except)\b.*:$",
    r"(?:SELECT|FROM|WHERE|INSERT|UPDATE|CREATE) ",
    r"[\w.\[\]]+(?:: \S+)? [-+*/|]?= ",  # an assignment
    r"[\w.]+\(.*\)$",  # a call
    r'"""|/[/*]|[\])}]',
    r".*(?:[{(\[]|[)\]];)$",
)
_CODE_LINE = re.compile("|".join(_SIGNS))
_LONGEST_LINE = 300


def is_code(paragraph: str) -> bool:
    lines = [line for line in paragraph.splitlines() if line.strip()]
    signs = [len(line) < _LONGEST_LINE and bool(_CODE_LINE.match(line.strip())) for line in lines]
    nested = sum(not sign and line[0] in " \t#" for sign, line in zip(signs, lines, strict=True))
    return any(signs) and 2 * sum(signs) + nested >= len(lines)


def definitions(paragraphs: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each stretch and whether it is code. Prose passes through; code is joined into whole definitions."""
    held: list[str] = []
    brackets = quotes = 0
    for paragraph in paragraphs:
        in_string = quotes % 2 == 1
        continues = bool(held) and (in_string or paragraph[0] in " \t")
        code = continues or is_code(paragraph)
        if held and (not code or (brackets <= 0 and not in_string and _DEFINITION.match(paragraph))):
            yield "".join(held), True
            held, brackets, quotes = [], 0, 0
        if code:
            held.append(paragraph)
            brackets += sum(map(paragraph.count, "{[(")) - sum(map(paragraph.count, ")]}"))
            quotes += paragraph.count('"""') + paragraph.count("'''")
        else:
            yield paragraph, False
    if held:
        yield "".join(held), True


def comment_mark(code: str) -> str:
    return "//" if re.search(r"(?:;|\) \{)\r?$", code, re.M) else "#"
