import pytest

from headstart.config.load import load_config, parse_config
from headstart.core.errors import UserError

ROUTE = '[routes.a]\ntargets = ["local"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sever]", "sever: unknown key; did you mean 'server'"),
        (ROUTE + "buget = {}", "routes.a.buget: unknown key; did you mean 'budget'"),
        (ROUTE + "budget = { ttft_p95 = 500 }", "routes.a.budget.ttft_p95: write a duration with its unit"),
        (ROUTE + 'pick = "fast"', "routes.a.pick: 'fast' is not a choice; did you mean 'fastest'"),
        (ROUTE + 'race = { head_start = "soon" }', "routes.a.race.head_start: "),
        (ROUTE + "race = { max_extra = 10 }", "routes.a.race.max_extra: "),
        (ROUTE + "race = 5", "routes.a.race: write a table"),
        (ROUTE + 'retrieve = { sources = ["x"] }', "routes.a.retrieve.sources: add a [sources.x] table"),
        ("[routes.a]", "routes.a.targets: missing"),
        ("[routes.a]\ntargets = []", "routes.a.targets: "),
        ('[providers.b]\nbase_url = "localhost:1"', "providers.b.base_url: write a URL"),
        ('[providers.b]\nbase_url = "http://localhost:x/v1"', "providers.b.base_url: write a URL"),
        ("[providers.b.models.m]\nwindow = 0", "providers.b.models.m.window: "),
        ("[server]\nworkers = 0", "server.workers: "),
        ('[server]\nallowed_origins = ["*"]', "server: allowed_origins takes no wildcard"),
        ('[server]\nallowed_origins = ["a.example"]', "server: allowed_origins needs the scheme"),
        (
            '[server]\nallowed_origins = ["https://a.example/chat"]',
            "server: allowed_origins takes one address",
        ),
        ('[server]\nallowed_hosts = ["*.example"]', "server: allowed_hosts takes no wildcard"),
        ('[server]\nallowed_hosts = [".example"]', "server: allowed_hosts takes no wildcard"),
        ('[server]\nallowed_hosts = ["a.example, b.example"]', "server: allowed_hosts takes one address"),
        ("[server", "not valid TOML"),
        ('file = "a"', "file: unknown key"),
        ('routes.a.targets = "b/m"', "routes.a.targets: write a list, as in ['b/m']"),
        ("[[routes]]", "routes: write a table"),
        (
            "[routes.gpt-6.1]",
            'routes.gpt-6.1: unknown key; put a name that has a dot in quotes, as in "gpt-6.1"',
        ),
        ('server.port = "1"', "server.port: Expected int, got str (it is '1'); write a whole number"),
    ],
)
def test_an_error_gives_the_keys_path_and_the_mend(text, message):
    with pytest.raises(UserError) as refusal:
        parse_config(text)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize(
    ("key", "written", "sent"),
    [
        ("allowed_hosts", "https://GW.example:8443/", "gw.example"),
        ("allowed_hosts", "[fd00::1]:8443", "fd00::1"),
        ("allowed_hosts", "fd00::1", "fd00::1"),
        ("allowed_origins", "https://app.example:443", "https://app.example"),
        ("allowed_origins", "http://[::1]:3000/", "http://[::1]:3000"),
        ("allowed_origins", "https://bücher.example", "https://xn--bcher-kva.example"),
        ("allowed_origins", "chrome-extension://abc", "chrome-extension://abc"),
        ("allowed_origins", "null", "null"),
    ],
)
def test_hosts_and_origins_are_kept_as_clients_send_them(key, written, sent):
    assert getattr(parse_config(f'[server]\n{key} = ["{written}"]').server, key) == (sent,)


@pytest.mark.parametrize(
    "key",
    [
        "budget.max_extra_cost",
        "budget.max_fallback_share",
        "race.max_extra",
        "cache.similar.max_wrong",
        "cache.similar.audit",
        'easy.targets = ["local"]\neasy.keep_quality',
    ],
)
@pytest.mark.parametrize(
    ("written", "fix"),
    [
        ('"20%"', "for 20%, write 0.2$"),
        ('"0.5 %"', "for 0.5%, write 0.005$"),
        ('"20"', "for 20%, write 0.2$"),
        ("20%\n", "0.2 for 20%$"),
        ('"0.2"', "a plain number, without quotes"),
    ],
)
def test_a_percentage_is_refused_with_the_share_to_write(key, written, fix):
    with pytest.raises(UserError, match=fix):
        parse_config(f"{ROUTE}{key} = {written}")


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("race.max_extra = 2", "for 2%, write 0.02"),
        ("budget.max_extra_cost = 150", "for 150%, write 1.5"),
        ("race.max_extra = 500", "<= 1.0 (it is 500)"),
        ("cache.similar.audit = 0", "> 0.0 (it is 0)"),
        ("retries = 50", "<= 20 (it is 50)"),
    ],
)
def test_a_number_out_of_range_is_taken_for_a_percentage_only_where_that_would_fit(line, ending):
    with pytest.raises(UserError) as refusal:
        parse_config(ROUTE + line)
    assert str(refusal.value).endswith(ending)


def test_units():
    config = parse_config(
        '[server]\nmax_body = "1.5 MB"\ndrain = "2m"\n' + ROUTE + 'timeouts = { stall = "250ms" }'
    )
    assert (config.server.max_body, config.server.drain) == (1.5 * 2**20, 120)
    assert config.routes["a"].timeouts.stall == 0.25


def test_a_file_saved_on_windows_with_paths_beside_it(tmp_path):
    file = tmp_path / "headstart.toml"
    file.write_bytes(b'\xef\xbb\xbf[server]\r\ndata_dir = "data"\r\n')
    assert load_config(file).data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("[server]".encode("utf-16"), "UTF-8")]
)
def test_a_file_that_cannot_be_read(tmp_path, content, cause):
    file = tmp_path / "headstart.toml"
    if content:
        file.write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load_config(file)


def test_variables_fill_addresses_and_secrets_but_never_prompts(monkeypatch):
    monkeypatch.setenv("HOST", "db.example")
    monkeypatch.setenv("HOOK", "https://hooks.example/T0/secret")
    config = parse_config("""
        server.database_url = "postgresql://app:${PASSWORD:-none}@${HOST}/app"
        server.allowed_hosts = ["${HOST}"]
        server.data_dir = "$${HOST}"
        alerts.webhook = "${HOOK}"
        routes.r = { targets = ["a/m"], prewarm = { system = "Write ${HOST} or ${ it }." } }
        routes.p = { targets = ["$${ x }"], precompute = { questions = "q", headers.x-at = "${HOST}" } }
        providers.headers.base_url = "http://${HOST}"
    """)
    assert config.server.database_url == "postgresql://app:none@db.example/app"
    assert (config.server.allowed_hosts, config.server.data_dir) == (("db.example",), "${HOST}")
    assert config.alerts.webhook == "https://hooks.example/T0/secret"
    assert config.routes["r"].prewarm.system == "Write ${HOST} or ${ it }."
    assert config.routes["p"].targets == ("${ x }",)
    assert config.routes["p"].precompute.headers == {"x-at": "db.example"}
    assert config.providers["headers"].base_url == "http://db.example"


@pytest.mark.parametrize("text", ["${A-b}", "${A:?needed}", "${env:A}", "${ A }", "${A", "${A:-${B:-c}}"])
def test_a_variable_in_another_syntax_does_not_pass_for_text(text):
    with pytest.raises(UserError, match=r"headers\.x-key: write a variable as \$\{NAME\}"):
        parse_config(f'providers.a.headers.x-key = "{text}"')


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('alerts.webhook = "${UNSET_HOOK}"', "alerts.webhook: UNSET_HOOK is not set"),
        ('alerts.webhook = "${SECRET}"', "alerts.webhook: write a URL"),
        ('providers.a.api_key_env = "${SECRET}"', 'the name of a variable, not its value; write "SECRET"'),
        ('server.database_url = "postgressql://a:${SECRET}@b/c"', "must begin with postgresql://"),
        ('server.database_url = "postgresql://a:${SECRET}/@b:x/c"', "its port"),
        ('server.database_url = "postgresql://[::1]:99999/c"', "its port"),
        ('server.database_url = "sqlite://"', "must name SQLite's file"),
        ('server.database_url = "sqlite:///:memory:"', "must name SQLite's file"),
        ('providers.a.base_url = "http://127.0.0.1:99999/v1"', "providers.a.base_url: its port"),
        ('providers.a.base_url = "https://a..example/v1"', "providers.a.base_url: its host"),
        ('providers.a.base_url = "http://[:::]/v1"', "providers.a.base_url: its host"),
    ],
)
def test_a_bad_address_is_refused_without_showing_a_secret(toml, message, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(UserError, match=message) as raised:
        parse_config(toml)
    assert "hunter2" not in str(raised.value)


WITH_SECRETS = """
server = { redis_url = "${UNSET}", allowed_hosts = ["${UNSET}"], drain = "${UNSET}" }
alerts.webhook = "${UNSET}"
providers.box = { base_url = "https://${UNSET}/v1", models.m.base_model = "${UNSET}" }
sources.wiki = { kind = "http", url = "${UNSET}" }

[routes.r]
targets = ["box/${UNSET}"]
fallbacks = ["spare/${UNSET}"]
retrieve.sources = ["wiki"]
budget = { ttft_p95 = "1s", max_fallback_share = 0.1 }
"""


def test_a_command_needs_only_the_variables_of_the_settings_that_it_uses():
    assert parse_config(WITH_SECRETS, uses=["routes.*.budget*"]).routes["r"].budget.ttft_p95 == 1
    late = WITH_SECRETS.replace('"1s"', '"${UNSET}"')
    assert parse_config(late, uses=[]).routes["r"].budget is None
    for text, uses, path in [
        (WITH_SECRETS, ["*"], "server.redis_url"),
        (WITH_SECRETS, ["sources.wiki.*"], "sources.wiki.url"),
        (late, ["routes.*.budget*"], "routes.r.budget.ttft_p95"),
        ('server.database_url = "${UNSET}"', [], "server.database_url"),  # or it would open the wrong one
    ]:
        with pytest.raises(UserError, match=f"{path}: UNSET is not set"):
            parse_config(text, uses=uses)


def test_every_unset_variable_is_named_at_once():
    source = 'sources.s = { kind = "http", url = "http://a", headers.x = "${UNSET_D}" }'
    with pytest.raises(
        UserError, match=r"redis_url: UNSET_A is not set.*, and also UNSET_C, UNSET_B, UNSET_D$"
    ):
        parse_config(
            'server.redis_url = "${UNSET_A}${UNSET_C}"\nproviders.a.headers.x = "${UNSET_B}"\n' + source
        )
    assert parse_config(source).sources["s"].headers == {"x": "${UNSET_D}"}  # no route uses it


def test_an_empty_default_leaves_out_a_setting_a_header_or_an_entry_of_a_list():
    assert parse_config("""
        server = { host = "${UNSET:-}", drain = "${UNSET:-}", allowed_hosts = ["${UNSET:-}", "a"] }
        alerts.webhook = "${UNSET:-}"
        providers.a.headers.x-team = "${UNSET:-}"
    """) == parse_config('server.allowed_hosts = ["a"]\n[providers.a]')


def test_a_home_folder_that_does_not_exist():
    with pytest.raises(UserError, match="no such home folder"):
        parse_config('server.data_dir = "~no-such-user/data"').data_dir.mkdir()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[server]\nport =\u00a01", "no-break space"),
        ("[server]\nhost = \u201cx\u201d", "curly quotes"),
        ("```toml\n[server]\n```", "remove the ``` lines"),
    ],
)
def test_a_syntax_error_names_what_pasting_left(text, cause):
    with pytest.raises(UserError, match=cause):
        parse_config(text)
