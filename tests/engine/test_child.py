"""Why a child process is said to have ended."""

from subprocess import DEVNULL

from headstart.engine.child import run_child


async def test_the_first_reason_to_kill_a_child_stands():
    async with run_child(["sleep", "600"], stdout=DEVNULL) as child:
        child.kill("hung")
        child.kill("refused a connection")
        await child.ended()
        assert child.how_it_ended == "hung"


async def test_a_child_that_has_already_ended_keeps_its_own_cause():
    async with run_child(["sh", "-c", "exit 3"], stdout=DEVNULL) as child:
        await child.ended()
        child.kill("refused a connection")
        assert child.how_it_ended == "exited with status 3"
