"""Reads text, Markdown, HTML, PDF and JSONL files into chunks small enough for the embedding model."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from headstart.core.errors import UserError
from headstart.datasets import Row, read_rows, read_text
from headstart.retrieval.chunk import Chunk

MAX_FILE_BYTES = 256 << 20
MAX_CHARS = 1200  # of a passage: about what the embedding model reads
MIN_LINKS = 3  # lines of links in a row that make a list, where there is other text around them
ENOUGH_CHARS = 400  # a shorter passage takes in the next paragraph

_TEXT_FIELDS = ("text", "content", "page_content", "contents", "body")
_HEADING_OR_FENCE = re.compile(r"^(```|~~~).*?^\1|^#{1,6}[ \t]+([^\n]+)", re.M | re.S)
_FRONT_MATTER = re.compile(
    r"\s*(---|\+\+\+)[ \t]*\n(?:#[^\n]*\n|\s)*[\w\"'-]+ *[:=].*?^(?:\1|\.\.\.)[ \t]*$", re.M | re.S
)
_TITLE = re.compile(r"""^title *[:=] *["']?(\w[^\n]*?)["']? *$""", re.M | re.I)
_LINKS = (
    r"!?\[(?:[^\[\]\n]|\[[^\[\]\n]*\])*\](?:\([^)\n]*\)|\[[^\]\n]*\])",  # Markdown
    r"!?\[\[[^\[\]\n]+\]\]",  # a wiki's
    r"`[^`\n]+`_|:(?:doc|ref):`[^`\n]+`",  # reStructuredText
    r"<?https?://\S+",
)
# A line of nothing but links, in a list or not, or a reference's definition.
_LINK_LINE = re.compile(
    r"(?![ \t]+<?http)"  # an indented URL is a code block
    rf"\s*(?:(?:[-*+\u2022]|(?:\d+|#)[.)]) +)?[*_]*(?>(?:{'|'.join(_LINKS)})[\s*_|,.]*)+"
    r"|(?:\[[^\]]+\]|\.\. _[^:]+): *\S+\s*"
)
_TOCTREE = re.compile(r"^( *)\.\. toctree::.*\n?(?:\1[ \t].*\n?|[ \t]*\n)*", re.M)
_UNDERLINED = re.compile(r"^(?:[=~^*#+-]{3,}\n)?\S.*\n[=~^*#+-]{3,}[ \t]*$", re.M)
_NOT_CONTENT = ["script", "style", "noscript", "template", "svg", "nav", "head"]
_BLOCKS = "p, div, section, article, blockquote, pre, table, ul, ol, dl, header, footer, figure"
# Line breaks in HTML's source mean nothing, so the layout's own are marked with a private-use character.
_BREAK = "\ue000"
_LAYOUT = (  # elements, and what goes before and after each
    ("h1, h2, h3", f"{_BREAK * 2}# ", _BREAK * 2),
    (f"{_BLOCKS}, h4, h5, h6", _BREAK * 2, _BREAK * 2),
    ("br, li, tr, dt, dd", _BREAK, ""),
    ("td, th", " ", ""),
)
# Kangxi radicals, ligatures and Arabic letter forms. NFKC on a whole text would also turn 10² into 102.
_GLYPHS = re.compile(r"[\u2f00-\u2fdf\ufb00-\ufdff\ufe70-\ufefc]+")
_NO_LETTER = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f]+"
)  # what a glyph with no Unicode meaning comes out as
_DOT_LEADER = re.compile(r"(?: ?\.){5,} ?")
_WORD = re.compile(r"\w+(?:-\w+)*")
_BROKEN_WORD = re.compile(r"(?<![\w-])(\w++(?:-\w++)*+)[-\u2010] ?\n(\w+)")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
# Tried in turn, each for the longest stretch that it can end.
_STRETCHES = tuple(
    re.compile(rf".{{{ENOUGH_CHARS},{MAX_CHARS - 2}}}{ending}", re.S)
    for ending in (r"(?:[.!?]\s|[\u3002\uff01\uff1f])", r"\n", r"\s", "")
)


def files_under(path: Path) -> tuple[list[Path], list[Path]]:
    """The files that can be indexed, and those of other kinds. Hidden ones are in neither list."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    below = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [
        file
        for file in below
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    readable = [file for file in files if file.suffix.lower() in _READERS]
    if not readable:
        raise UserError(f"{path}: nothing to index; these kinds of file can be: {', '.join(_READERS)}")
    return readable, [file for file in files if file.suffix.lower() not in _READERS]


def read_chunks(file: Path, name: str) -> list[Chunk]:
    """A file's chunks, with ids that begin with `name`. A `UserError` gives the cause but not the file."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"over the limit of {MAX_FILE_BYTES >> 20} MB; split it")
        return list(_READERS[file.suffix.lower()](file, name))
    except OSError as error:
        raise UserError(error.strerror) from error
    except UserError as error:
        raise UserError(str(error).removeprefix(str(file)).lstrip(":, ")) from error


def _text_of(file: Path) -> str:
    text = read_text(file)
    if "\0" in text:
        raise UserError("not UTF-8 text (it holds NUL bytes); save the file as UTF-8")
    return text


def _plain(file: Path, name: str) -> Iterator[Chunk]:
    text = _text_of(file)
    rest = _without_link_lists(_TOCTREE.sub("", text))
    only_titles = rest.strip() != text.strip() and not _UNDERLINED.sub("", rest).strip()
    return _numbered(name, [] if only_titles else [("", rest)])


def _markdown(file: Path, name: str) -> Iterator[Chunk]:
    text, subject = _text_of(file), ""
    if matter := _FRONT_MATTER.match(text):  # of which only the title is kept, on every section
        title = _TITLE.search(matter[0])
        text, subject = text[matter.end() :], title[1] if title else ""
    sections = [(_under(subject, heading), _without_link_lists(body)) for heading, body in _sections(text)]
    return _numbered(name, sections)


def _html(file: Path, name: str) -> Iterator[Chunk]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(file.read_bytes(), encoding=True)
    title = page.css_first("title")
    heading = f"# {' '.join(title.text().split())}\n\n" if title else ""
    page.strip_tags(_NOT_CONTENT)
    for listing in reversed(page.css("ul, ol")):  # the innermost first
        linked = [link.text() for link in listing.css("a")]
        if len(linked) >= MIN_LINKS and _same_words(linked, listing.text()):
            listing.decompose()
    for selector, before, after in _LAYOUT:
        for node in page.css(selector):
            node.insert_before(before)
            node.insert_after(after)
    lines = (page.body.text() if page.body else "").split(_BREAK)
    text = "\n".join(" ".join(line.split()) for line in lines)
    if "\ufffd" in text and "\ufffd".encode() not in file.read_bytes():
        raise UserError("not UTF-8, and it declares no other charset; save the file as UTF-8")
    return _numbered(name, _sections(heading + text))


def _pdf(file: Path, name: str) -> Iterator[Chunk]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    logging.getLogger("pypdf").setLevel(logging.ERROR)  # it warns of every flaw that it fixes
    with file.open("rb") as opened:
        if b"%PDF-" not in opened.read(1024):  # such as an error page, saved by a download that failed
            raise UserError("not a readable PDF (it is empty, or another kind of file)")
    try:
        pages = [page.extract_text() for page in PdfReader(file).pages]
    except FileNotDecryptedError as error:
        raise UserError("the PDF needs a password; save a copy without one") from error
    except Exception as error:  # a damaged file raises almost anything
        raise UserError(f"not a readable PDF ({error})") from error
    if not any(page.strip() for page in pages):
        raise UserError("the PDF holds no text; if it is a scan, run OCR on it first")
    for page, text in enumerate(_as_typed(pages), 1):
        for number, passage in enumerate(passages(text), 1):  # a browser opens the PDF at `#page=`
            yield Chunk(
                f"{name}#page={page}" + (f"&part={number}" if number > 1 else ""), passage, f"page {page}"
            )


def _as_typed(pages: list[str]) -> list[str]:
    """Undo typesetting. A question does not find a word that has a ligature or is split across two lines."""
    pages = [_plain_letters(page) for page in pages]
    words = {word for page in pages for word in _WORD.findall(_BROKEN_WORD.sub(" ", page).lower())}

    def mended(match: re.Match[str]) -> str:
        """The hyphen stays in a compound or an identifier. The rest of the document shows which is which."""
        start, end = match.groups()
        whole, hyphenated = start + end, f"{start}-{end}"
        compound = hyphenated.lower() in words or {start.lower(), end.lower()} <= words
        syllables = whole.isalpha() and end.islower() and not compound
        return whole if syllables or (whole.isalpha() and whole.lower() in words) else hyphenated

    return [_BROKEN_WORD.sub(mended, page) for page in pages]


def _plain_letters(page: str) -> str:
    text = page.encode(errors="replace").decode()  # without lone surrogates
    text = _GLYPHS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _NO_LETTER.sub(" ", text).replace("\xad\n", "").replace("\xad", "")  # soft hyphens
    return _DOT_LEADER.sub(" ... ", text)  # each dot would be one of the few tokens that are embedded


def _jsonl(file: Path, name: str) -> Iterator[Chunk]:
    for row in read_rows(file, _TEXT_FIELDS):
        yield from _record(row, f"{name}:{row.line}")


def _record(row: Row, default_id: str) -> Iterator[Chunk]:
    text = row.get(*_TEXT_FIELDS)
    if not isinstance(text, str | None) or row.fields.keys().isdisjoint(_TEXT_FIELDS):
        raise row.fault(f'no text among its fields ({", ".join(row.fields)}); each line needs a "text"')
    own_id, metadata = row.get("id"), row.get("metadata")
    name = default_id if own_id is None else str(own_id).strip()
    title = str(row.get("title") or "").strip()
    shown = msgspec.json.encode(metadata).decode() if metadata else ""
    parts = passages(text or "")
    for number, part in enumerate(parts, 1):
        yield Chunk(name if len(parts) == 1 else f"{name}#{number}", part, title, shown)


def _sections(markdown: str) -> list[tuple[str, str]]:
    """Each title and its text. Headings with no text between them make one title."""
    sections, titles, done = [], [""], 0
    for match in _HEADING_OR_FENCE.finditer(markdown):
        if match[2]:
            if (text := markdown[done : match.start()]).strip():
                sections.append((" / ".join(filter(None, titles)), text))
                titles = []
            titles = list(dict.fromkeys([*titles, match[2].strip(" #\t")]))
            done = match.end()
    title = " / ".join(filter(None, titles))
    return [*sections, (title, markdown[done:]) if markdown[done:].strip() else ("", title)]


def _under(subject: str, heading: str) -> str:
    return heading if subject in heading else " / ".join(filter(None, [subject, heading]))


def _without_link_lists(section: str) -> str:
    """A table of contents or a "See also" list matches every question on its subject, and answers none."""
    lines, fenced = list[tuple[str, bool]](), False
    for line in section.splitlines(keepends=True):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if lines and not line.strip():  # a blank line does not end a list
            lines[-1] = lines[-1][0] + line, lines[-1][1]
        elif line.strip():
            lines.append((line, not fenced and len(line) < MAX_CHARS and bool(_LINK_LINE.fullmatch(line))))
    runs = [
        (links, [line for line, _ in run]) for links, run in itertools.groupby(lines, lambda pair: pair[1])
    ]
    address = section.lstrip().startswith(("http", "<http"))  # one alone under "Endpoint" is an answer
    least = MIN_LINKS if len(runs) > 1 or address else 1
    return "".join(line for links, run in runs if not (links and len(run) >= least) for line in run)


def _same_words(texts: list[str], whole: str) -> bool:
    return "".join("".join(texts).split()) == "".join(whole.split())


def _numbered(name: str, sections: list[tuple[str, str]]) -> Iterator[Chunk]:
    parts = [(title, passage) for title, text in sections for passage in passages(text)]
    return (Chunk(f"{name}#{number}", text, title) for number, (title, text) in enumerate(parts, 1))


def passages(text: str) -> list[str]:
    """Split text between paragraphs, then sentences.

    A paragraph that is long enough ends its passage, so an edit changes few passages besides its own.
    """
    found: list[str] = []
    for paragraph in _PARAGRAPH_BREAK.split(text):
        for part in _parts(paragraph.strip()):
            short = found and len(found[-1]) < ENOUGH_CHARS
            if short and len(found[-1]) + 2 + len(part) <= MAX_CHARS:
                found[-1] += f"\n\n{part}"
            elif part:
                found.append(part)
    return found


def _parts(paragraph: str) -> Iterator[str]:
    start = 0
    while (left := len(paragraph) - start) > 0:
        if left <= MAX_CHARS:
            end = len(paragraph)
        else:
            limit = len(paragraph) - ENOUGH_CHARS  # so that the last part is no scrap
            end = next(match.end() for way in _STRETCHES if (match := way.match(paragraph, start, limit)))
        if part := paragraph[start:end].strip():
            yield part
        start = end


_READERS: dict[str, Callable[[Path, str], Iterator[Chunk]]] = {
    **dict.fromkeys((".txt", ".text", ".rst"), _plain),
    **dict.fromkeys((".md", ".markdown", ".mdx"), _markdown),
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
    **dict.fromkeys((".jsonl", ".ndjson"), _jsonl),
}
