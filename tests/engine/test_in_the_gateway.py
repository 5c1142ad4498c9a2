import openai

from tests.engine.probes import children
from tests.support.gateway import ask
from tests.support.models import TINY_ENGINE


def test_workers_share_one_engine(serve, toy):
    served = serve(f'[server]\nworkers = 2\n[engines.toy]\nmodel = "{toy}"\nthreads = 1')
    for _ in range(8):  # a new connection each time, so that both workers get some
        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
            answer = client.chat.completions.create(**ask("local/toy", max_tokens=3, temperature=0))
            assert answer.usage.completion_tokens == 3
    assert len(children(served.process.pid, having="--model")) == 1


async def test_a_route_refuses_tools_that_the_engine_would_drop(gateway):
    tool = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}
    served = await gateway(TINY_ENGINE + '[routes.agent]\ntargets = ["local"]')
    response = await served.chat(ask("agent", tools=[tool]))
    assert response.status == 400 and "tools" in await response.text()
    assert not children()
