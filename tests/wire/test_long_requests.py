"""What is done to a long request in slices gives what it gives for a short one."""

import base64
import json
import re
from random import Random

import pytest

from headstart.core import long_text
from headstart.core.errors import TooLarge
from headstart.core.events import Signature
from headstart.core.surrogates import without_lone_surrogates
from headstart.providers import causes
from headstart.wire import signatures
from headstart.wire.messages import encode


def test_only_lone_surrogates_are_replaced_however_long_the_text():
    rng = Random(0)
    pieces = ["\\ud83d", "\\uDE00", "\\\\", "ud83d", "\\n", "\\u0041", "a" * 700]
    for weights in ([1] * 7, [1, 1, *[300] * 5]):
        written = f'"{"".join(rng.choices(pieces, weights, k=5000))}"'
        wanted = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(written))
        assert json.loads(without_lone_surrogates(written.encode())) == wanted


@pytest.mark.parametrize("write", [base64.b64encode, base64.encodebytes])
def test_a_text_document_is_decoded_wherever_the_slices_end(monkeypatch, write):
    text = "Привет, мир 😀\n" * 20
    for size in range(1, 12):
        monkeypatch.setattr(long_text, "SLICE", size)
        url = f"data:text/plain;base64,{write(text.encode()).decode()}"
        assert encode._document_source(url)["data"] == text


def test_an_errors_words_are_found_in_a_request_wherever_the_slices_end(monkeypatch):
    monkeypatch.setattr(causes, "SLICE", 7)
    for before in range(20):
        assert causes._is_quoted("api key", b"x" * before + b"API_key")
        assert not causes._is_quoted("api key", b"x" * before + b"API_ke")


def test_a_signature_cannot_hide_values_from_their_limit():
    usual = Signature("messages", {"thinking": "Well, " * 100_000})
    assert signatures.unwrap(signatures.wrap(usual)) == usual
    with pytest.raises(TooLarge):
        signatures.unwrap(signatures.wrap(Signature("messages", {"a": [0] * 100_000})))
