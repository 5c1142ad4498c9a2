import asyncio

from tests.support.gateway import ask
from tests.support.keys import make_key


async def test_a_job_leaves_room_for_its_keys_other_calls(gateway, simulated, batches):
    provider = await simulated()
    gw = await gateway(provider.toml("sim"))
    key = await make_key(gw, "app", rpm=20)
    await batches(gw, key["authorization"].removeprefix("Bearer ")).begin([ask("sim/m")] * 100)
    await provider.until(lambda: len(provider.received) >= 10)
    await asyncio.sleep(0.5)  # in which the job could take the rest
    assert [(await gw.chat(ask("sim/m"), headers=key)).status for _ in range(9)] == [200] * 9
