import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [f"tests.support.{name}" for name in ("gateway", "http2", "servers", "simulated")]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_configure():
    """No test may reach a real provider, through the gateway or through an SDK."""
    for name in list(os.environ):
        if name.endswith(
            ("_API_KEY", "_BASE_URL", "_API_BASE", "_AUTH_TOKEN", "OPENAI_ENDPOINT", "OLLAMA_HOST")
        ) or name.startswith("OTEL_"):
            del os.environ[name]


@pytest.fixture(scope="session")
def shared():
    """The folder of public recordings and data sets, which is not part of the project."""
    folder = Path(os.environ.get("HEADSTART_SHARED") or Path(__file__).parents[2] / "shared")
    if not (folder / "recordings").is_dir():
        (pytest.fail if os.environ.get("HEADSTART_REQUIRE_ALL") else pytest.skip)(
            f"the public data is not in {folder}; set HEADSTART_SHARED"
        )
    return folder
