"""SmolLM2-135M, from its download to the official SDK."""

import openai
import psutil

from tests.engine.probes import children, gone, say, text_of
from tests.support.models import TINY_ENGINE, TINY_MODEL
from tests.support.waiting import wait_until

BRIEFING = "You are a geography teacher. Answer every question in one short sentence, and name the city."
COPYING = "Repeat this: The quick brown fox jumps over the lazy dog near the old stone bridge."


def capital_of(country, served):
    messages = [
        {"role": "system", "content": BRIEFING},
        {"role": "user", "content": f"What is the capital of {country}?"},
    ]
    with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
        stream = client.chat.completions.create(
            model="local", messages=messages, max_tokens=10, temperature=0, stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def test_the_local_model_answers_remembers_its_prefix_and_dies_with_the_gateway(serve):
    toml = TINY_ENGINE + 'prefix_cache = "disk"'
    first = serve(toml)
    assert "Paris" in capital_of("France", first)
    [cold] = first.calls()
    assert (cold["outcome"], cold["target"], cold["cached_tokens"]) == ("ok", "local", 0)
    timings = cold["attempts"][0]["engine"]
    assert timings["prefill_tokens"] == cold["input_tokens"] and timings["prefill_ms"] > 0
    first.process.terminate()
    first.process.wait()

    second = serve(toml, environ={"HF_HUB_OFFLINE": "1"})
    assert "Rome" in capital_of("Italy", second)
    assert second.calls()[0]["cached_tokens"] > cold["input_tokens"] / 2

    assert len(children(second.process.pid)) == 1
    family = psutil.Process(second.process.pid).children(recursive=True)
    second.process.kill()
    wait_until(lambda: all(map(gone, family)))


async def test_speculation_is_accepted_and_changes_nothing(engines):
    answers = []
    for settings in ({}, {"speculation": "ngram"}, {"speculation": "draft", "draft_model": TINY_MODEL}):
        local = engines(model=TINY_MODEL, slots=1, window=256, **settings)
        answers.append(await say(await local.endpoint("default"), COPYING, max_tokens=18))
        await local.close()
    plain, *speculative = answers
    assert "quick brown fox" in text_of(plain)
    for answer in speculative:
        assert text_of(answer) == text_of(plain)
        assert answer["timings"]["draft_n_accepted"] > 0
