import json

import pytest

from headstart.cli.main import application
from tests.support.gateway import write_config


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs `bench` or `check` in this process, from `tmp_path`, and keeps what it printed."""
    monkeypatch.chdir(tmp_path)
    app = application()

    class Command:
        def configure(self, toml):
            write_config(tmp_path, toml)

        def __call__(self, line):
            """The exit code."""
            function, bound, _ = app.parse_args(line, exit_on_error=False)
            try:
                function(*bound.args, **bound.kwargs)
            except SystemExit as ending:
                return ending.code
            finally:
                self.out, self.err = capsys.readouterr()
            return 0

        def results(self, line):
            assert self(f"bench {line} --json") == 0
            return json.loads(self.out)["results"]

    command = Command()
    command.configure("")
    return command
