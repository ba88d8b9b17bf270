"""`mailbus mcp`, driven by the SDK's own client."""

import asyncio
import re

from mcp import Client, StdioServerParameters

from mailbus import Mailbox
from tests.rig.world import BIN


def drive(world, scenario, *args):
    async def connected():
        server = StdioServerParameters(
            command=str(BIN / "mailbus"), args=["mcp", *args], env=world.env, cwd=world.project
        )
        async with Client(server) as client:

            async def call(tool, *, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            await scenario(call, (await client.list_tools()).tools)

    asyncio.run(connected())


def test_any_client_can_delegate_and_wait(world, held):
    async def scenario(call, tools):
        assert "mailbus_wait" in [tool.name for tool in tools]
        assert "Did you mean held?" in await call("delegate", agent="hled", task="x", fails=True)
        assert "task is missing" in await call("delegate", agent="held", fails=True)
        await call("delegate", agent="held", task="the task", model=None, auto_exit="null")
        run = held.started()
        assert "Nothing has come" in await call("mailbus_wait", seconds=0)
        world.kill_broker("client")
        run.finish("the finding")
        assert re.fullmatch(
            r"(?s)\[delegate\] Result from held.*the finding", await call("mailbus_wait")
        )
        assert "Nothing has come" in await call("mailbus_wait", seconds=0)

    drive(world, scenario, "--as", "client")


def test_mail_waits_for_it_and_it_can_answer(world):
    request = Mailbox("peer").send("client", "the question", create=True)

    async def scenario(call, _tools):
        assert request.id in await call("mailbus_wait")
        await call("session_mail_reply", ask=request.id, message="the answer")
        await call("session_mail_reply", ask=request.id, message="again", fails=True)

    drive(world, scenario, "--as", "client")
    assert [mail["body"] for mail in world.json("scan", "--as", "peer")] == ["the answer"]


def test_it_has_the_declarations_that_pi_gets(world, model, pi):
    session = pi.rpc()
    session.run("hello")
    in_pi = {tool["function"]["name"]: tool["function"] for tool in model.requests[0].raw["tools"]}

    async def scenario(_call, tools):
        assert len(tools) == 8
        for tool in tools:
            assert tool.description == in_pi[tool.name]["description"]
            assert tool.input_schema == in_pi[tool.name]["parameters"]

    drive(world, scenario, "--as", session.address)
