import re

from examples import parallel_calls
from examples.parallel_calls import PARTS


async def test_the_example_asks_for_its_parts_at_once_and_joins_them_in_order(simulated, gateway, capsys):
    def write(call):
        return " ".join(f"{part} " * 40 for part in PARTS if part in call.question)

    provider = await simulated(reply=write, speed=200)
    gw = await gateway(provider.toml())
    await parallel_calls.main(f"{gw.url}/v1", "sim/writer")
    printed, parts = capsys.readouterr().out, provider.received[-len(PARTS) :]
    assert max(call.arrived for call in parts) < min(call.ended for call in parts)
    assert tuple(dict.fromkeys(printed.split()))[: len(PARTS)] == PARTS
    assert re.findall(r"(\d+) words", printed) == ["160", "160"] and "Wall-clock gain" in printed
    print(*printed.splitlines()[-3:], sep="\n")  # pytest -rP shows the gain
