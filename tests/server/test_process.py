"""The real `headstart serve`, with the official SDKs and real signals."""

import json
import signal
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import psutil
import pytest

from headstart.config.load import load_config
from headstart.ledger.queries import open_history
from headstart.testing import Fault, Model
from tests.support.gateway import ask, headstart, write_config
from tests.support.posting import post
from tests.support.waiting import wait_until

ANSWER = "One two three four five six seven eight."


def sdk(served, key="any"):
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key=key, max_retries=0)


def text_of(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def outcomes(stopped):
    with open_history(load_config(stopped.config)) as history:
        return [call.outcome for call in history.calls(limit=100)]


def test_the_official_sdks(serve, simulated_in_thread):
    provider = simulated_in_thread({"m": Model(reply=ANSWER), "cut": Model(faults=[Fault("reset", after=1)])})
    served = serve("".join(provider.toml(api, api=api) for api in ("chat", "responses", "messages")))
    ours, theirs = sdk(served), anthropic.Anthropic(base_url=served.url, api_key="any", max_retries=0)

    assert ours.chat.completions.create(**ask("chat/m")).choices[0].message.content == ANSWER
    assert text_of(ours.chat.completions.create(**ask("chat/m", stream=True))) == ANSWER
    assert ours.responses.create(model="responses/m", input="Hi").output_text == ANSWER
    with ours.responses.stream(model="responses/m", input="Hi") as stream:
        assert stream.get_final_response().output_text == ANSWER
    assert theirs.messages.create(**ask("messages/m", max_tokens=50)).content[0].text == ANSWER
    with theirs.messages.stream(**ask("messages/m", max_tokens=50)) as stream:
        assert stream.get_final_text() == ANSWER
    assert "local" in {model.id for model in ours.models.list()} & {
        model.id for model in theirs.models.list()
    }

    with pytest.raises(openai.NotFoundError):
        ours.chat.completions.create(**ask("nothing"))
    with pytest.raises(openai.APIError):
        list(ours.chat.completions.create(**ask("chat/cut", stream=True)))
    with pytest.raises(openai.APIError):
        list(ours.responses.create(model="responses/cut", input="Hi", stream=True))
    with pytest.raises(anthropic.APIError):
        list(theirs.messages.create(**ask("messages/cut", max_tokens=50, stream=True)))
    assert [call["outcome"] for call in served.calls()] == ["error"] * 4 + ["ok"] * 6


def test_a_reload_drops_no_stream_and_a_bad_file_changes_nothing(serve, simulated_in_thread):
    provider = simulated_in_thread({"old": Model(reply=ANSWER, speed=4), "new": Model(reply="New.")})
    config = provider.toml("sim") + '[routes.r]\ntargets = ["sim/{}"]\n'
    served = serve(config.format("old"))
    running = sdk(served).chat.completions.create(**ask("r", stream=True))
    assert "reloaded" not in served.log.read_text()

    write_config(served.config.parent, config.format("new"))
    wait_until(lambda: "reloaded" in served.log.read_text())
    for bad, cause in [
        ("[routes.r", "not valid TOML"),
        ('[routes.r]\ntargets = ["gone/m"]', "routes.r.targets"),
    ]:
        write_config(served.config.parent, bad)
        served.process.send_signal(signal.SIGHUP)
        wait_until(lambda: cause in served.log.read_text())  # noqa: B023
        assert sdk(served).chat.completions.create(**ask("r")).choices[0].message.content == "New."
    assert text_of(running) == ANSWER


def test_a_file_written_after_the_start_is_taken_up_and_outlasts_being_emptied(
    serve, simulated_in_thread, tmp_path
):
    provider = simulated_in_thread()  # named in the environment too, or the local model would be fetched
    served = serve(None, environ={"XDG_DATA_HOME": str(tmp_path), "VLLM_BASE_URL": provider.base_url})
    served.config.write_text(provider.toml("sim"))
    wait_until(lambda: post(served, ask("sim/m")).status == 200)
    for count, nothing in enumerate(["", "# Generated.\n"], 1):
        served.config.write_text(nothing)
        wait_until(lambda: served.log.read_text().count("the file is empty") >= count)  # noqa: B023
        assert post(served, ask("sim/m")).status == 200


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_drains_streams_and_writes_their_records(serve, simulated_in_thread, workers):
    config = f"[server]\nworkers = {workers}\n" + simulated_in_thread(reply=ANSWER, speed=8).toml("sim")
    served = serve(config)
    running = [sdk(served).chat.completions.create(**ask("sim/m", stream=True)) for _ in range(4)]
    served.process.terminate()
    assert [text_of(stream) for stream in running] == [ANSWER] * 4
    assert served.process.wait() == 0
    assert outcomes(served) == ["ok"] * 4


def test_calls_get_the_whole_drain_and_then_an_error(serve, simulated_in_thread):
    provider = simulated_in_thread(faults=[Fault("stall", after=1)])
    served = serve('[server]\ndrain = "1s"\n' + provider.toml("sim"))
    with ThreadPoolExecutor(1) as threads:
        whole = threads.submit(post, served, ask("sim/m"))
        stream = sdk(served).chat.completions.create(**ask("sim/m", stream=True))
        wait_until(lambda: len(provider.received) == 2)
        told = time.monotonic()
        served.process.terminate()
        with pytest.raises(openai.APIError, match="the gateway is stopping"):
            text_of(stream)
        assert time.monotonic() - told >= 1
    assert (whole.result().status, served.process.wait()) == (503, 0)
    assert len(outcomes(served)) == 2


def test_workers_share_limits_are_replaced_and_die_with_the_supervisor(serve, simulated_in_thread, tmp_path):
    provider = simulated_in_thread()
    config = "[server]\nworkers = 2\n" + provider.toml("sim")
    created = headstart(
        "keys", "create", "app", "--rpm", 1, "--json", "--config", write_config(tmp_path, config)
    )
    served, key = serve(config), json.loads(created.stdout)["key"]

    def passes(_):
        try:
            return bool(sdk(served, key).chat.completions.create(**ask("sim/m")))
        except openai.RateLimitError:
            return False

    def workers():
        children = psutil.Process(served.process.pid).children()
        return [c for c in children if c.status() != "zombie" and "spawn_main" in " ".join(c.cmdline())]

    with ThreadPoolExecutor(12) as threads:
        assert sum(threads.map(passes, range(12))) == 1
    victim, _ = workers()
    write_config(tmp_path, config + '[routes.r]\ntargets = ["gone/m"]')  # which must not stop its successor
    victim.kill()
    assert all(urllib.request.urlopen(f"{served.url}/health").status == 200 for _ in range(10))
    wait_until(lambda: served.log.read_text().count("stays in force") >= 2)
    survivors = wait_until(lambda: victim not in (now := workers()) and len(now) == 2 and now)
    [sockets] = wait_until(
        lambda: {Path(each.laddr).parent for each in survivors[0].net_connections("unix") if each.laddr}
    )
    served.process.kill()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in survivors))
    assert not sockets.exists()


@pytest.mark.parametrize(
    ("toml", "flags", "cause"),
    [
        ("", ["--host", "0.0.0.0"], "headstart keys create"),
        (
            '[routes.r]\ntargets = ["groq/m"]',
            [],
            "routes.r.targets: unknown model 'groq/m': to use groq, set",
        ),
    ],
)
def test_what_stops_start_up(tmp_path, toml, flags, cause):
    done = headstart("serve", "--port", 0, "--config", write_config(tmp_path, toml), *flags, check=False)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_starting_imports_nothing_heavy():
    heavy = "numpy", "sqlalchemy", "alembic", "genai_prices", "onnxruntime", "redis", "opentelemetry", "rich"
    check = (
        f"import sys, headstart.cli.main, headstart.cli.serve; print(sorted(set(sys.modules) & set({heavy})))"
    )
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "[]\n"
