import csv
import json
import subprocess

import pytest

from headstart.batch.reading import RowReader
from headstart.config.server import ServerConfig
from headstart.core.errors import UserError
from headstart.testing import Fault, Model
from tests.support.gateway import HEADSTART, ask, headstart, write_config
from tests.support.waiting import wait_until

KIND = ask("m") | {"messages": [{"role": "system", "content": "Be kind."}, *ask("m")["messages"]]}


def test_after_kill_9_a_job_resumes_and_each_line_has_one_result(simulated_in_thread, tmp_path):
    model = Model(reply=lambda call: f"Re: {call.question}", script=[None] * 1200, faults=[Fault("stall")])
    provider, source, out = simulated_in_thread(model), tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(
        "\n".join(json.dumps({"custom_id": f"c{n}", "body": ask("sim/m", f"{n}")}) for n in range(1500))
    )
    config = write_config(tmp_path, provider.toml("sim"))
    command = ["batch", source, "--out", out, "--json", "--config", config]
    with subprocess.Popen([*HEADSTART, *command], stderr=subprocess.DEVNULL) as first:
        wait_until(lambda: len(provider.received) > 1300)
        first.kill()
    model.faults, before = (), len(provider.received)
    assert not out.exists()

    assert json.loads(headstart(*command).stdout)["completed"] == 1500
    results = [json.loads(line) for line in out.read_text().splitlines()]
    answers = [
        (each["custom_id"], each["response"]["body"]["choices"][0]["message"]["content"]) for each in results
    ]
    assert answers == [(f"c{n}", f"Re: {n}") for n in range(1500)]
    assert len(provider.received) - before < 1500
    assert not list(tmp_path.rglob("locks/batch_*"))


def test_a_table_through_a_running_gateway_and_a_second_run_for_what_failed(
    serve, simulated_in_thread, tmp_path
):
    provider = simulated_in_thread(reply=lambda call: f"={call.question}", script=[Fault(status=400)])
    served, source, out = serve(provider.toml("sim")), tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_bytes("\ufeffOrders\r\n\r\nID;Product Name\r\n7;tea\r\n8;{id}\r\n".encode())
    command = ["batch", source, "--out", out, "--model", "sim/m", "--template", "Sell {product_name}"]
    assert "1 answered, 1 failed" in headstart(*command, "--config", served.config).stdout
    assert "2 answered, 0 failed" in headstart(*command, "--config", served.config).stdout
    assert len(provider.received) == 3
    assert list(csv.reader(out.read_text("utf-8-sig").splitlines())) == [
        ["line", "custom_id", "answer", "error", "cut", "ID", "Product Name"],
        ["4", "7", "'=Sell tea", "", "", "7", "tea"],
        ["5", "8", "'=Sell {id}", "", "", "8", "{id}"],
    ]


def test_no_row_vanishes_for_looking_like_the_header(simulated_in_thread, tmp_path):
    config = write_config(tmp_path, simulated_in_thread(reply=lambda call: call.question).toml("sim"))
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("text\nSave\nText\nCancel\nText:\ntext\n")
    command = ["batch", source, "--out", out, "--model", "sim/m", "--template", "{text}", "--config", config]
    assert "5 answered, 0 failed, cost unknown" in headstart(*command).stdout
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [row["answer"] for row in rows] == ["Save", "Text", "Cancel", "Text:", "text"]

    source.write_text("text,answer\nText,Answer\ntext,answer\nSave,-1\n")
    done = headstart(*command, "--json")
    assert (json.loads(done.stdout)["total"], json.loads(done.stdout)["cost_usd"]) == (2, None)
    assert done.stderr.count("line 3 is the header again") == 1
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [(row["answer"], row["input_answer"]) for row in rows] == [("Text", "Answer"), ("Save", "-1")]


def test_columns_named_like_a_requests_envelope_are_kept(simulated_in_thread, tmp_path):
    config = write_config(tmp_path, simulated_in_thread().toml("sim"))
    (source := tmp_path / "in.csv").write_text("url,method,body\nhere,post,Hello\n")
    options = ["--model", "sim/m", "--template", "Sum up {body}", "--config", config]
    headstart("batch", source, "--out", tmp_path / "out.csv", *options)
    [row] = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row[name] for name in ("url", "method", "body")] == ["here", "post", "Hello"]


def test_columns_with_no_letter_in_their_heading_are_kept_unless_empty(simulated_in_thread, tmp_path):
    config = write_config(tmp_path, simulated_in_thread().toml("sim"))
    (source := tmp_path / "in.csv").write_text(",#,prompt,%,,\n0,7,Hello,12,,\n")
    headstart("batch", source, "--out", tmp_path / "out.csv", "--model", "sim/m", "--config", config)
    header, row = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert (header[5:], row[5:]) == (["", "#", "prompt", "%"], ["0", "7", "Hello", "12"])


def test_each_line_that_an_unclosed_quote_swallows_has_a_result(tmp_path):
    (source := tmp_path / "in.csv").write_text('id,prompt\n0,ok\n1,"Save\n2,Open\n3,Close\n')
    lines = list(RowReader(model="m").lines(source, ServerConfig()))
    assert ["lines 3 to 5" in (line.fault or "") for line in lines] == [False, True, True, True]


def test_a_table_marks_the_answers_that_were_cut(simulated_in_thread, tmp_path):
    config = write_config(tmp_path, simulated_in_thread(reply=10).toml("sim"))
    source, out = tmp_path / "in.jsonl", tmp_path / "out.csv"
    lines = [
        {"body": ask("sim/m")},
        {"body": ask("sim/m", max_tokens=2)},
        {"url": "/v1/messages", "body": ask("sim/m", max_tokens=2)},
        {"url": "/v1/responses", "body": {"model": "sim/m", "input": "Hello", "max_output_tokens": 2}},
    ]
    source.write_text("\n".join(map(json.dumps, lines)))
    headstart("batch", source, "--out", out, "--config", config)
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    assert [row["cut"] for row in rows] == ["", "length", "length", "length"]


@pytest.mark.parametrize(
    ("reading", "row", "expected"),
    [
        (RowReader(model="m"), {"prompt": "Hello"}, ask("m")),
        (RowReader(), ask("m", max_tokens=5), ask("m", max_tokens=5)),
        (RowReader(model="m"), {"body": ask("theirs", stream=True)}, ask("m")),
        (RowReader(model="m", template='As {"a": 1}: {{ N }}'), {"n": 5}, ask("m", 'As {"a": 1}: 5')),
        (
            RowReader(model="m", template='{text} as {"a": {"b": 1}}'),
            {"text": "x"},
            ask("m", 'x as {"a": {"b": 1}}'),
        ),
        (RowReader(), ask("m", reasoning_effort="low", stop="."), ask("m", reasoning_effort="low", stop=".")),
        (RowReader(model="m", template="Read {url}"), {"url": "a.example"}, ask("m", "Read a.example")),
        (RowReader(model="m", template="{temperature} C"), {"temperature": 25}, ask("m", "25 C")),
        (RowReader(model="m", system="Be kind."), {"prompt": "Hello", "system": "Be curt."}, KIND),
        (RowReader(system="Be kind."), {"body": ask("m")}, KIND),
        (RowReader(), {"prompt": "Hello"}, "the request names no model; pass --model"),
        (RowReader(model="m", template="{text}"), {"txt": "x"}, "no column named text, only txt"),
        (RowReader(), {"body": ask("m", json.loads("[" * 200 + "]" * 200))}, "the body is nested too deeply"),
        (RowReader(model="m", template="{a} {b}"), {"id": "Total", "a": "", "b": ""}, "a is empty"),
        (RowReader(), {"url": "/v1/images", "body": ask("m")}, "url must be"),
    ],
)
def test_the_forms_of_a_row(tmp_path, reading, row, expected):
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    [line] = reading.lines(tmp_path / "in.jsonl", ServerConfig())
    assert line.fault.startswith(expected) if isinstance(expected, str) else line.body == expected


@pytest.mark.parametrize(
    ("endpoint", "body", "limit"),
    [
        ("/v1/responses", {"input": [{"role": "user", "content": "Hi"}] * 3}, "max_messages"),
        ("/v1/messages", {"messages": [], "tools": [{"name": "f"}] * 3}, "max_tools"),
        ("/v1/embeddings", {"input": [1] * 60}, "max_values"),
    ],
)
def test_a_commands_lines_have_a_requests_limits(endpoint, body, limit, tmp_path):
    (source := tmp_path / "in.jsonl").write_text(json.dumps({"url": endpoint, "body": body}))
    [line] = RowReader(model="m").lines(source, ServerConfig(max_messages=2, max_tools=2, max_values=50))
    assert f"server.{limit}" in line.fault


def test_an_upload_that_is_one_long_list_is_refused_unparsed(tmp_path):
    (source := tmp_path / "in.jsonl").write_text(json.dumps([{"body": ask("m")}] * 20, indent=1))
    with pytest.raises(UserError, match="write one JSON object a line; as one list"):
        next(RowReader("/v1/chat/completions").lines(source, ServerConfig(max_values=50)))


@pytest.mark.parametrize("text", [r'{"prompt": "cut \ud83d"}', r'[{"prompt": "cut \uD83D"}]'])
def test_half_a_character_from_javascript_spoils_no_line(text, tmp_path):
    (source := tmp_path / "in.json").write_text(text)
    [line] = RowReader(model="m").lines(source, ServerConfig())
    assert line.body == ask("m", "cut \ufffd")


@pytest.mark.parametrize("text", ["word\nSave\nText\nCancel\n", "Name,Notes\nA,text\nB,other\n"])
def test_a_row_that_holds_a_columns_name_is_not_taken_for_the_header(text, tmp_path):
    (source := tmp_path / "in.csv").write_text(text)
    with pytest.raises(UserError, match="line 1: no column named"):
        next(RowReader(model="m").lines(source, ServerConfig()))
