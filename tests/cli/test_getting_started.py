"""`init`, `doctor` and `demo`: a newcomer's first three commands."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import redis

from headstart.cli.doctor import doctor
from headstart.cli.init import init
from headstart.config.load import load_config
from headstart.core.errors import UserError
from headstart.providers.auth.aws import AwsIdentity
from headstart.testing import Fault, Model
from tests.support.gateway import HEADSTART, headstart, write_config
from tests.support.servers import free_port
from tests.support.waiting import wait_until


@pytest.fixture
def examined(tmp_path, capsys, caplog):
    caplog.set_level("INFO", "headstart")  # so that the level which the command sets is undone

    def run(toml, **options):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            doctor(config=write_config(tmp_path, toml), json=True, **options)
        checks = json.loads(capsys.readouterr().out)["checks"]
        return ended.value.code, {(each["subject"], each["check"]): each for each in checks}

    return run


@pytest.fixture
def canned():
    """`canned(status, body)` is an address that gives this reply to every request."""
    replies = []

    class Replying(BaseHTTPRequestHandler):
        def reply(self):
            status, body = replies[int(self.path.split("/")[1])]
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_POST = reply

    def address(status, body):
        replies.append((status, body))
        return f"http://127.0.0.1:{server.server_port}/{len(replies) - 1}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Replying) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield address
        server.shutdown()


def test_init_routes_over_the_keys_that_are_set_and_writes_none_of_them(tmp_path, monkeypatch, examined):
    for name in ("OPENAI", "ANTHROPIC", "OPENROUTER"):
        monkeypatch.setenv(f"{name}_API_KEY", "sk-secret")
    init(config=(file := tmp_path / "first.toml"))
    route = load_config(file).routes["chat"]
    assert [target.partition("/")[0] for target in route.targets] == ["openai", "anthropic"]
    assert route.budget.max_extra_cost and "openrouter/MODEL" in file.read_text()
    assert "sk-secret" not in file.read_text()
    status, checks = examined(file.read_text(), no_calls=True)
    assert (status, {each["status"] for each in checks.values()}) == (0, {"ok"})


def test_init_falls_back_on_the_local_model_and_replaces_no_file_unasked(tmp_path):
    (file := tmp_path / "headstart.toml").write_text("# mine")
    with pytest.raises(UserError, match="--force"):
        init(config=file)
    assert file.read_text() == "# mine"
    init(config=file, force=True)
    uncommented = re.sub(r"^# (\w+ = )", r"\1", file.read_text(), flags=re.MULTILINE)
    route = load_config(write_config(tmp_path, uncommented)).routes["chat"]
    assert (route.targets, route.retries) == (("local",), 1)


def test_init_offers_the_clouds_that_have_credentials_and_names_its_file_in_the_next_step(
    tmp_path, monkeypatch, capsys
):
    for name in ("AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(name, "unused")
    init(config=(file := tmp_path / "first.toml"))
    assert load_config(file).routes["chat"].targets == ("local",)
    assert re.findall(r'# "(\w+)/', file.read_text()) == ["azure", "bedrock", "vertex"]
    said = capsys.readouterr().out
    assert "Found azure, bedrock, vertex." in said and f"headstart doctor --config {file}" in said


def test_doctor_names_every_fault_with_its_status_and_fix(simulated_in_thread, examined):
    models = {"good": Model(), "locked": Model(faults=[Fault(status=401)]), "hung": Model(ttft=60)}
    provider = simulated_in_thread(models)
    targets = ["sim/good", "sim/locked", "sim/hung", "sim/missing", "off/m", "keyless/m", "typo/m"]
    status, checks = examined(
        f"""{provider.toml("sim")}
        [providers.off]
        base_url = "http://127.0.0.1:{free_port()}/v1"
        {provider.toml("keyless")}api_key_env = "UNSET_KEY"
        [routes.r]
        targets = {targets}
        [server]
        redis_url = "redis://127.0.0.1:{free_port()}"
        """,
        timeout="2s",
    )
    faults = {subject: each for (subject, _), each in checks.items() if each["status"] == "fault"}
    assert (status, set(faults)) == (1, {*targets[1:5], "keyless", "typo/m", "Redis"})
    assert "HTTP 401" in faults["sim/locked"]["message"] and "api_key_env" in faults["sim/locked"]["fix"]
    assert "HTTP 404" in faults["sim/missing"]["message"] and "name" in faults["sim/missing"]["fix"]
    assert "base_url" in faults["off/m"]["fix"] and "--timeout" in faults["sim/hung"]["fix"]
    assert "UNSET_KEY" in faults["keyless"]["message"]
    assert [call.model for call in provider.received].count("good") == 1


def test_doctor_asks_each_model_what_it_serves_and_foresees_a_refusal_to_listen(
    simulated_in_thread, examined
):
    provider = simulated_in_thread()
    status, checks = examined(
        f"""{provider.toml("sim")}
        [routes.vectors]
        targets = ["sim/text-embedding"]
        [routes.r]
        targets = ["sim/m"]
        context = {{ max_tokens = 1000, history = "summarize", summarizer = "sim/small" }}
        [server]
        host = "0.0.0.0"
        """
    )
    asked = {call.model: call.api for call in provider.received}
    assert asked == {"text-embedding": "embeddings", "m": "chat", "small": "chat"}
    faults = [subject for (subject, _), each in checks.items() if each["status"] == "fault"]
    assert (status, faults) == (1, ["gateway keys"])


def test_doctor_holds_targets_to_the_budget_unless_told_to_make_no_calls(simulated_in_thread, examined):
    provider = simulated_in_thread(ttft=0.2)
    toml = provider.toml("sim") + '[routes.r]\ntargets = ["sim/m"]\nbudget = { ttft_p95 = "LIMIT" }'
    assert examined(toml.replace("LIMIT", "50ms"), no_calls=True)[0] == 0
    assert not provider.received
    status, checks = examined(toml.replace("LIMIT", "50ms"))
    assert (status, checks["route r", "budget"]["status"], len(provider.received)) == (1, "fault", 3)
    status, checks = examined(toml.replace("LIMIT", "15s"))
    assert (status, checks["sim/m", "price"]["status"], len(provider.received)) == (0, "warning", 4)


@pytest.mark.parametrize(("second", "verdict"), [(None, "ok"), (Fault(status=429), "warning")])
def test_one_late_call_is_no_fault(simulated_in_thread, examined, second, verdict):
    waits = [0.6]
    provider = simulated_in_thread(ttft=lambda *_: waits.pop() if waits else 0, script=[None, second])
    status, checks = examined(
        provider.toml("sim") + '[routes.r]\ntargets = ["sim/m"]\nbudget.ttft_p95 = "500ms"'
    )
    assert (status, checks["route r", "budget"]["status"], len(provider.received)) == (0, verdict, 2)


def test_doctor_warns_of_a_percentage_for_a_share(examined):
    toml = '[routes.r]\ntargets = ["local"]\nbudget = { ttft_p95 = "1s", max_extra_cost = 20 }'
    status, checks = examined(toml, no_calls=True)
    assert (status, checks["headstart.toml", "share"]["fix"]) == (0, "for 20%, write 0.2")


def test_doctor_reports_a_bad_file_and_a_retired_model(examined, monkeypatch):
    status, checks = examined("[route.r]")
    assert (status, len(checks)) == (1, 1)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    status, checks = examined('[routes.r]\ntargets = ["openai/o4-mini"]', no_calls=True)
    assert (status, checks["openai/o4-mini", "retirement"]["status"]) == (1, "fault")


def test_doctor_checks_a_provider_that_no_route_names(simulated_in_thread, canned, examined):
    provider = simulated_in_thread()
    replies = {"locked": (401, "{}"), "unlisted": (404, "{}"), "site": (200, "<html>"), "open": (200, "{}")}
    tables = {name: f'base_url = "{canned(*reply)}"' for name, reply in replies.items()}
    tables |= {
        "off": f'base_url = "http://127.0.0.1:{free_port()}"',
        "bedrock": f'base_url = "{provider.url}"',
    }
    toml = "".join(f"[providers.{name}]\n{table}\n" for name, table in tables.items())
    toml += provider.toml("sim") + 'models = { spare = {}, base = {}, m.base_model = "sim/base" }'
    status, checks = examined(toml + '\n[routes.r]\ntargets = ["sim/m"]')
    assert {name: checks[name, "provider"]["status"] for name in tables} == {
        **dict.fromkeys(["locked", "site", "off"], "fault"),
        **dict.fromkeys(["unlisted", "bedrock"], "warning"),
        "open": "ok",
    }
    assert status == 1 and "HTTP 401" in checks["locked", "provider"]["message"]
    assert "not checked" in checks["unlisted", "provider"]["message"]
    assert sorted(call.model for call in provider.received) == ["m", "spare"]


def test_doctor_does_not_count_the_wait_for_credentials_as_ttft(simulated_in_thread, examined, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    fetch = AwsIdentity.fetch
    monkeypatch.setattr(AwsIdentity, "fetch", lambda identity: time.sleep(1) or fetch(identity))
    _, checks = examined(f"""
        providers.bedrock.base_url = "{simulated_in_thread().url}"
        routes.r = {{ targets = ["bedrock/m"], budget.ttft_p95 = "1s" }}
    """)
    assert checks["route r", "budget"]["status"] == "ok"


def test_doctor_takes_prices_and_retirements_from_the_providers_list(canned, examined):
    model = {"id": "m", "expiration_date": "2999-01-01", "pricing": {"prompt": "1e-6", "completion": "2e-6"}}
    answer = {"choices": [{"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}]}
    url = canned(200, json.dumps({"data": [model], **answer}))
    status, checks = examined(f'providers.openrouter.base_url = "{url}"\nroutes.r.targets = ["openrouter/m"]')
    assert (status, checks["openrouter/m", "retirement"]["status"]) == (0, "warning")
    assert checks["openrouter/m", "price"]["message"].startswith("$1 in and $2 out")


def test_doctor_fits_its_words_to_the_refusal_and_to_the_credentials_sent(canned, examined, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "made-up")
    page = "<!DOCTYPE html>\n<style>p {}</style><title>Just a\n moment</title>"
    _, checks = examined(f"""
        providers.bedrock.base_url = "{canned(403, "{}")}"
        providers.openai.base_url = "{canned(402, "{}")}"
        providers.walled.base_url = "{canned(403, page)}"
        providers.groq = {{}}
        routes.r.targets = ["bedrock/m", "openai/m", "walled/m", "groq/a", "groq/b"]
    """)
    assert "AWS credentials" in checks["bedrock/m", "call"]["fix"]
    assert checks["openai/m", "call"]["fix"] == "add credit to the account behind the key in OPENAI_API_KEY"
    assert checks["walled/m", "call"]["message"] == 'HTTP 403: a web page titled "Just a moment"'
    assert "base_url" in checks["walled/m", "call"]["fix"]
    assert (checks["groq", "key"]["status"], checks["groq", "key"]["fix"]) == ("fault", "set GROQ_API_KEY")


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('prewarm.system_file = "missing.txt"', "missing.txt"),
        ('precompute.questions = "missing.txt"', "missing.txt"),
        ("[providers.sim.models.m]\nmax_concurrency = 1\n[server]\nworkers = 2", "each worker needs a slot"),
        ('retrieve.sources = ["s"]\n[sources.s]\nkind = "index"', "nothing is indexed"),
        ('prewarm.system = "Hello"\nprecompute.questions = "questions.txt"', None),
    ],
)
def test_doctor_finds_what_would_stop_a_route_and_still_makes_one_call(
    simulated_in_thread, examined, tmp_path, rest, cause
):
    provider = simulated_in_thread()
    (tmp_path / "questions.txt").write_text("Why?")
    _, checks = examined(provider.toml("sim") + f'[routes.r]\ntargets = ["sim/m"]\n{rest}')
    faults = [each["message"] for each in checks.values() if each["status"] == "fault"]
    assert [cause in fault for fault in faults] == ([True] if cause else [])
    assert len(provider.received) == 1


def test_doctor_blames_only_what_is_at_fault(examined, monkeypatch):
    box = '[providers.box]\nbase_url = "http://127.0.0.1:1"\n'
    _, checks = examined(
        box + 'api_key_env = "UNSET"\nmodels.m = {}\n[routes.r]\ntargets = ["m"]', no_calls=True
    )
    assert [subject for (subject, _), each in checks.items() if each["status"] == "fault"] == ["box"]
    monkeypatch.setenv("OLLAMA_BASE_URL", "localhost:11434")
    _, checks = examined(box + '[routes.r]\ntargets = ["ollama/m"]', no_calls=True)
    assert [subject for (subject, _), each in checks.items() if each["status"] == "fault"] == ["providers"]


def test_doctor_finds_a_redis_that_answers_but_takes_no_writes(redis_server, examined):
    with redis.Redis.from_url(redis_server.url) as client:
        client.config_set("maxmemory", 1)
    status, checks = examined(f'[server]\nredis_url = "{redis_server.url}"')
    assert (status, checks["Redis", "store"]["status"]) == (1, "fault")


def test_the_demo_leaves_no_folder_when_its_terminal_closes(tmp_path):
    environ = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*HEADSTART, "demo"], stdout=subprocess.PIPE, env=environ) as demo:
        assert demo.stdout.readline() and list(tmp_path.iterdir())
        demo.send_signal(signal.SIGHUP)
        demo.communicate()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("doctor", signal.SIGTERM),
        ("bench", signal.SIGHUP),
        ("rightsize cases.jsonl --route r", signal.SIGTERM),
    ],
)
def test_a_command_that_is_stopped_leaves_no_folder(simulated_in_thread, tmp_path, command, number):
    provider = simulated_in_thread(ttft=60)
    write_config(tmp_path, provider.toml("sim") + '[routes.r]\ntargets = ["sim/m"]')
    (tmp_path / "cases.jsonl").write_text('{"input": "Why?", "expected": "So."}')
    (scratch := tmp_path / "scratch").mkdir()
    environ = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen([*HEADSTART, *command.split()], cwd=tmp_path, env=environ) as running:
        wait_until(lambda: provider.received or running.poll())
        assert list(scratch.iterdir())
        running.send_signal(number)
    assert (running.returncode, list(scratch.iterdir())) == (-number, [])


def test_the_demo_says_that_it_is_simulated_and_spends_only_in_its_second_part():
    said = headstart("demo", "--each", "2s").stdout
    before, after = map(int, re.findall(r"(\d+)% more spend", said))
    assert "simulated" in said.splitlines()[0]
    assert before < 5 and 0 < after <= 50


def test_a_keys_bad_limit_is_explained_and_no_providers_variable_is_needed(tmp_path):
    config = write_config(tmp_path, 'providers.box.base_url = "${UNSET_URL}"')
    refused = headstart("keys", "create", "a", "--daily-limit", "$5", "--config", config, check=False)
    assert "daily_limit: write dollars as a plain number" in refused.stderr
