import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter

from headstart.core.errors import UserError
from headstart.retrieval.chunk import Chunk
from headstart.retrieval.documents import MAX_CHARS, passages
from headstart.retrieval.ingest import ingest
from headstart.retrieval.versions import IndexVersions
from tests.context.prompts import filler
from tests.retrieval.corpus import chunks_in, hashed, indexed, pdf, write
from tests.support.gateway import headstart, write_config

PAGE = """<html><head><title>Shipping</title><style>p { color: red }</style></head><body><nav>Home</nav>
<h1>Shipping</h1><p>Parcels go out <b>dai</b>ly &amp;
arrive soon.</p><script>track()</script><table><tr><td>EU</td><td>3 days</td></tr></table></body></html>"""


def test_every_format_is_read(tmp_path):
    record = {"ID": 7, "Title": "Pets", "Text": "Dogs are welcome.", "metadata": {"floor": 2}}
    files = {
        "a.TXT": "\ufeffOffices open at nine.\r\n",
        "b/c.md": "# Refunds\n## Cards\nThey take five days.\n```sh\n# no heading\n```\n",
        "d.html": PAGE,
        "e.pdf": pdf("The warranty lasts two years."),
        "f.jsonl": f'\ufeff{json.dumps(record)}\r\n\r\n{{"content": "Cats too."}}',
        "g.png": b"\x89PNG",
        ".git/h.txt": "Hidden.",
    }
    report = indexed(tmp_path, files)
    assert (report.files, report.ignored, report.unreadable) == (5, ["g.png"], {})
    assert chunks_in(tmp_path) == [
        Chunk("a.TXT#1", "Offices open at nine."),
        Chunk("b/c.md#1", "They take five days.\n```sh\n# no heading\n```", "Refunds / Cards"),
        Chunk("d.html#1", "Parcels go out daily & arrive soon.\n\nEU 3 days", "Shipping"),
        Chunk("e.pdf#page=1", "The warranty lasts two years.", "page 1"),
        Chunk("7", "Dogs are welcome.", "Pets", '{"floor":2}'),
        Chunk("f.jsonl:3", "Cats too."),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "café".encode("latin-1"), "save the file as UTF-8"),
        ("a.md", "text".encode("utf-16-le"), "save the file as UTF-8"),
        ("a.html", "<p>café</p>".encode("latin-1"), "save the file as UTF-8"),
        ("a.pdf", b"%PDF-1.4 and no more", "not a readable PDF"),
        ("a.pdf", b"<html>Please sign in</html>", "another kind of file"),
        ("a.pdf", pdf(""), "OCR"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "line 2"),
        ("a.jsonl", '{"answer": "a"}', r"line 1: no text among its fields \(answer\)"),
        ("a.txt", " \n", "no text to index"),
        ("a.docx", "", "nothing to index"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        indexed(tmp_path, {name: content})


def test_a_locked_pdf_is_read_unless_it_needs_a_password(tmp_path):
    for name, password in (("open.pdf", ""), ("shut.pdf", "secret")):
        writer = PdfWriter(clone_from=io.BytesIO(pdf("Not for printing.")))
        writer.encrypt(password, "owner", algorithm="AES-128")
        writer.write(locked := io.BytesIO())
        write(tmp_path / "docs", {name: locked.getvalue()})
    assert "needs a password" in indexed(tmp_path, {}).unreadable["shut.pdf"]
    assert chunks_in(tmp_path) == [Chunk("open.pdf#page=1", "Not for printing.", "page 1")]


def test_only_what_changed_is_embedded_again(tmp_path):
    paragraphs = [filler(n, 8) for n in range(20)]
    first = indexed(tmp_path, {"long.txt": "\n\n".join(paragraphs), "old.txt": "Soon gone."})
    same = indexed(tmp_path, {}, embed=None)
    assert (first.embedded, same.embedded, same.version) == (21, 0, first.version)

    (tmp_path / "docs/old.txt").unlink()
    changed = indexed(tmp_path, {"long.txt": "\n\n".join([filler("new", 8), *paragraphs])})
    assert (changed.embedded, changed.reused, changed.removed) == (1, 20, 1)
    assert changed.version != first.version and "Soon gone." not in [
        chunk.text for chunk in chunks_in(tmp_path)
    ]


def test_a_file_that_has_become_unreadable_keeps_its_chunks(tmp_path):
    indexed(tmp_path, {"a.pdf": pdf("Kept."), "b.txt": "Before."})
    report = indexed(tmp_path, {"a.pdf": b"half a download", "b.txt": "After."})
    assert list(report.unreadable) == ["a.pdf"]
    assert [chunk.text for chunk in chunks_in(tmp_path)] == ["Kept.", "After."]


def test_an_interrupted_run_leaves_the_old_index_whole(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    indexed(tmp_path, {"a.txt": "Before."})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(IndexVersions, "publish", interrupt)
        indexed(tmp_path, {"a.txt": "After."})
    assert chunks_in(tmp_path) == [Chunk("a.txt#1", "Before.")]
    indexed(tmp_path, {})
    assert chunks_in(tmp_path) == [Chunk("a.txt#1", "After.")]
    assert len(list(tmp_path.rglob("vectors.npy"))) == 1


def test_a_damaged_index_is_built_anew(tmp_path):
    indexed(tmp_path, {"a.txt": "Text."})
    next(tmp_path.rglob("vectors.npy")).write_bytes(b"")
    assert indexed(tmp_path, {}).embedded == 1 and chunks_in(tmp_path) == [Chunk("a.txt#1", "Text.")]


def test_two_commands_cannot_write_one_index(tmp_path):
    with (
        IndexVersions(tmp_path / "data", "handbook").locked(),
        pytest.raises(UserError, match="another command"),
    ):
        indexed(tmp_path, {"a.txt": "Text."})


@pytest.mark.parametrize("name", ["..", "../out"])
def test_a_name_is_never_a_path(tmp_path, name):
    ingest(IndexVersions(tmp_path / "data", name), write(tmp_path / "docs", {"a.txt": "Text."}), hashed)
    [vectors] = tmp_path.rglob("vectors.npy")
    assert vectors.parents[2] == tmp_path / "data/indexes/v1"


@given(
    st.lists(
        st.sampled_from(["word ", "End. ", "\n", "\n\n", " " * 500, "x" * 700, filler(0, 9)]), max_size=40
    )
)
def test_passages_are_bounded_and_lose_nothing(fragments):
    found = passages("".join(fragments))
    assert all(0 < len(passage) <= MAX_CHARS for passage in found)
    assert "".join("".join(found).split()) == "".join("".join(fragments).split())


def test_the_command_reports_what_it_did(tmp_path):
    config = write_config(tmp_path, '[sources.handbook]\nkind = "index"')
    docs = write(tmp_path / "docs", {"a.md": "Refunds take five days.", "[red]b.pdf": b"broken"})
    done = headstart("index", "handbook", docs, "--config", config, "--json")
    assert json.loads(done.stdout)["embedded"] == 1
    assert "Embedding" in done.stderr and "Skipped [red]b.pdf: not a readable PDF" in done.stderr


LINKS = "- [Install](install.md)\n- [Use](use.md) | [More][more]\n\n1. **[Cache](#cache)**\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "---\ntitle: 'Cache'\nsection: 1\n---\nIt is kept.\n## Size\nSmall.",
            ["Cache|It is kept.", "Cache / Size|Small."],
        ),
        ("+++\r\ndraft = true\r\n+++\r\nIt is kept.", ["|It is kept."]),
        ("---\nA rule above.\n\n---\nAnd below.", ["|---\nA rule above.\n\n---\nAnd below."]),
        (f"Read on.\n\n{LINKS}\nThen stop.", ["|Read on.\n\nThen stop."]),
        ("Text.\n# See also\n* [npm](npm.md)\n* <https://example.com>\n", ["|Text."]),
        ("Get it here:\n\n[Download](x.zip)", ["|Get it here:\n\n[Download](x.zip)"]),
        ("- [a](a): the first\n- [b](b): the next\n- [c](c): the last", None),
        (f"```md\n{LINKS}```", None),
    ],
)
def test_front_matter_and_bare_link_lists_are_not_passages(tmp_path, text, expected):
    indexed(tmp_path, {"a.md": text})
    assert [f"{chunk.title}|{chunk.text}" for chunk in chunks_in(tmp_path)] == (expected or [f"|{text}"])


URLS = "".join(f"https://example.com/{name}\n" for name in "abc")
TOCTREE = "Guide\n=====\n\n.. toctree::\n   :maxdepth: 2\n\n   install\n   usage\n"


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.rst", TOCTREE, []),
        ("a.rst", f"{TOCTREE}\nRead on.", ["Guide\n=====\n\nRead on."]),
        ("a.rst", "* `Install <https://example.com>`_\n* :doc:`usage`\n#. :ref:`API <api>`\n", []),
        ("a.txt", f"Read on.\n{URLS}", ["Read on."]),
        ("a.md", f"# Links\n\n{URLS}", []),
        ("a.md", "# Index\n\n- [[One]]\n- [[Two|the second]]\n", []),
        ("a.md", "# Endpoint\n\nhttps://example.com/v1\n", ["https://example.com/v1"]),
        ("a.rst", "Allow::\n\n" + URLS.replace("https", "  https"), None),
        ("a.txt", URLS.replace("\n", " is a mirror\n"), None),
    ],
)
def test_link_lists_are_left_out_in_every_markup(tmp_path, name, text, expected):
    indexed(tmp_path, {name: text, "z.txt": "Other."})
    found = [chunk.text for chunk in chunks_in(tmp_path)[:-1]]
    assert found == expected if expected is not None else " ".join(found).split() == text.split()


def test_a_list_of_links_is_left_out_of_a_page(tmp_path):
    links = "".join(f'<li><a href="{name}">{name}</a></li>' for name in "abc")
    indexed(tmp_path, {"a.html": f"<ul>{links}</ul><p>Text.</p><ol>{links}<li>and more</li></ol>"})
    assert [chunk.text.split() for chunk in chunks_in(tmp_path)] == [["Text.", "a", "b", "c", "and", "more"]]


def test_a_pdf_chunk_is_named_by_its_page(tmp_path):
    writer = PdfWriter()
    for text in ("A cover.", "A long sentence of the second page. " * 40):
        writer.append(io.BytesIO(pdf(text)))
    writer.write(both := io.BytesIO())
    indexed(tmp_path, {"m.pdf": both.getvalue()})
    assert [chunk.id for chunk in chunks_in(tmp_path)] == [
        "m.pdf#page=1",
        "m.pdf#page=2",
        "m.pdf#page=2&part=2",
    ]


@pytest.mark.parametrize(
    ("typeset", "typed"),
    [
        (r"Con\256guration \257ow", "Configuration flow"),  # the font's ligatures
        (r"The war-\nranty", "The warranty"),
        (r"A work-\nflow, or work flow, or workflow", "A workflow, or work flow, or workflow"),
        (r"Opt-in, opt-\nin", "Opt-in, opt-in"),
        (r"Well known, well-\nknown", "Well known, well-known"),
        (r"ERR-\n42 in x-request-\nid", "ERR-42 in x-request-id"),
        (r"Pages 1-\n2 of 12", "Pages 1-2 of 12"),
        (r"Refunds . . . . . . . . 12", "Refunds ... 12"),
        (r"Five\000days", "Five days"),
    ],
)
def test_a_pdf_is_indexed_as_a_question_would_spell_it(tmp_path, typeset, typed):
    indexed(tmp_path, {"a.pdf": pdf(typeset)})
    assert [chunk.text for chunk in chunks_in(tmp_path)] == [typed]
