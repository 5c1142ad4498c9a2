"""The real model that tests run. It is fetched and converted once, into the user's cache folder."""

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Add this to a test's configuration, and ask for model = "local". Further keys of the table may follow it.
TINY_ENGINE = f"""
[engines.default]
model = "{TINY_MODEL}"
threads = 1
slots = 2
window = 2048
"""
