"""`mailbus mcp`, driven by the SDK's own client."""

import asyncio
import json
import re

from mcp import Client, StdioServerParameters

from mailbus import Mailbox
from mailbus.session.frames import AGAIN
from tests.rig.world import BIN, until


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


class ByHand:
    """A client that speaks the protocol itself, and so can give up at any instant."""

    def __init__(self, world):
        self.server, self.count = world.start("mailbus", "mcp", "--as", "client"), 0
        client = {"name": "test", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        self.write(id=0, method="initialize", params=hello)
        self.read()
        self.write(method="notifications/initialized")

    def write(self, **message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def read(self):
        self.server.stdin.flush()
        return json.loads(self.server.stdout.readline())

    def start(self, tool="mailbus_wait", meta=None, **arguments):
        self.count += 1
        params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
        self.write(id=self.count, method="tools/call", params=params)

    def text(self):
        return self.read()["result"]["content"][0]["text"]

    def call(self, tool="mailbus_wait", **arguments):
        self.start(tool, **arguments)
        return self.text()

    def cancel(self):
        self.write(method="notifications/cancelled", params={"requestId": self.count})

    def ask(self, peer):
        self.start("session_mail_ask", to=peer.address, message="well?")
        self.server.stdin.flush()
        return until(lambda: [mail.envelope for mail in peer.receive()])[0]

    def leave(self):
        self.server.communicate()


def test_a_cancellation_that_crosses_a_return_loses_nothing(world, held):
    client, peer = ByHand(world), Mailbox("peer")
    client.call("delegate", agent="held", task="the task")
    held.started().finish("the finding")
    assert AGAIN not in (first := client.call())
    client.cancel()
    assert client.call(seconds=0) == AGAIN + first

    for number in range(20):
        peer.send("client", f"number {number}", kind="message")
        assert AGAIN not in (first := client.call())
        client.cancel()
        assert client.call(seconds=0) == AGAIN + first

    peer.reply(client.ask(peer), "the answer")
    assert "the answer" in (first := client.text())
    client.cancel()
    assert client.call(seconds=0) == AGAIN + first
    assert "Nothing has come" in client.call(seconds=0)


def test_calls_that_were_given_up_in_silence_get_no_mail(world):
    client, peer = ByHand(world), Mailbox("peer")
    peer.create()
    ask = client.ask(peer)
    client.start(meta={"progressToken": "p"})
    assert "No answer to ask" in client.text()
    assert client.read()["params"]["progressToken"] == "p"
    client.start()
    assert "A later mailbus_wait" in client.text()
    peer.reply(ask, "the answer")
    assert client.text().startswith("[mailbox] From peer")


def test_what_a_client_exits_on_comes_once_more(world, held):
    def next_client():
        until(lambda: not (world.root / "running/client.json").exists())
        return ByHand(world)

    client = ByHand(world)
    client.call("delegate", agent="held", task="the task")
    held.started().finish("the finding")
    first = client.call()
    client.server.kill()
    client = next_client()
    assert client.call() == AGAIN + first
    client.leave()

    client = next_client()
    Mailbox("peer").send("client", "the news", kind="message")
    assert client.call().startswith("[mailbox] From peer")
    until(lambda: not list(Mailbox("client").peek()), "a client that stays has read it")
